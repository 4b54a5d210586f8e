//! `deckhand`: a gRPC client of the agent service, which can also host either service.

mod args;
mod batch;
mod commands;
mod connection;
mod files;
mod follow;
mod progress;
mod result;
mod text;
mod usage;

use std::{env, ffi::OsString, process, thread};

use clap::{FromArgMatches, error::ErrorKind};
use deckhand_proto::{listen, telemetry};
use tokio::runtime::{Builder, Runtime};
use tracing::Instrument;

use self::{
    args::{Command, Service},
    connection::{Connection, ServerLost},
};

/// The server or a run's files were lost on the way, through no fault of the command.
const LOST_TRACK: i32 = 1;
const USAGE_ERROR: i32 = 2;

fn main() {
    let code = match args::command()
        .try_get_matches()
        .and_then(|matches| Command::from_arg_matches(&matches))
    {
        Ok(command) => runtime()
            .and_then(|runtime| runtime.block_on(run(command)))
            .unwrap_or_else(|error| {
                text::print_error(&error);
                if error.is::<ServerLost>() {
                    LOST_TRACK
                } else {
                    USAGE_ERROR
                }
            }),
        Err(help)
            if !help.use_stderr()
                || help.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand =>
        {
            help.exit()
        }
        Err(error) => {
            text::print_error(&anyhow::anyhow!(args::error_message(&error)));
            USAGE_ERROR
        }
    };
    process::exit(code)
}

/// The agent and the executor share the machine, and a thread each without a core only costs wake-ups. It is
/// never dropped, which would wait for a read of standard input that may never end.
fn runtime() -> anyhow::Result<&'static Runtime> {
    let threads = thread::available_parallelism().map_or(1, |cores| cores.get().div_ceil(2));
    Ok(Box::leak(Box::new(
        Builder::new_multi_thread()
            .worker_threads(threads)
            .enable_all()
            .build()?,
    )))
}

/// How this program is run as an executor.
fn executor_command() -> anyhow::Result<Vec<OsString>> {
    Ok(vec![
        env::current_exe()?.into(),
        "serve".into(),
        "executor".into(),
    ])
}

async fn run(command: Command) -> anyhow::Result<i32> {
    match command {
        Command::Serve(Service::Agent(args)) => args.run(executor_command()?).await.map(|()| 0),
        Command::Serve(Service::Executor(args)) => args.run().await.map(|()| 0),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut args::command(), "deckhand", &mut script);
            text::print(&script).map(|()| 0)
        }
        Command::Client(call) => {
            let telemetry = telemetry::init("deckhand", Default::default(), "warn")?;
            listen::raise_descriptor_limit();
            let connection = Connection::open(call.client().clone(), executor_command()?).await?;
            let code = commands::call(&connection, *call)
                .instrument(tracing::info_span!("deckhand"))
                .await;
            connection.close().await;
            telemetry.flush().await;
            code
        }
    }
}
