use std::process::ExitCode;

use clap::Parser;
use deckhand_executor::{ServeArgs, relay};

/// Deckhand's executor: real tmux terminals over gRPC.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Listen for connections.
    Serve(Box<ServeArgs>),
    /// Speak gRPC on standard input and output, for `--executor 'exec:ssh HOST deckhand-executor stdio'`.
    Stdio,
    /// Make one call and print its answer, where only one-shot commands can be run.
    Call(relay::CallArgs),
}

fn main() -> ExitCode {
    deckhand_executor::run_helper_if_asked();
    run()
}

#[tokio::main]
async fn run() -> ExitCode {
    let result = match Command::parse() {
        Command::Serve(args) => args.run().await,
        Command::Stdio => relay::stdio().await,
        Command::Call(args) => relay::call(args).await,
    };
    if let Err(error) = &result {
        eprintln!("error: {error:#}");
    }
    // Returning would wait for a read of standard input that may never end.
    std::process::exit(result.is_err().into())
}
