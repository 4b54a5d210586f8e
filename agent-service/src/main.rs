use std::process::ExitCode;

use clap::Parser;
use deckhand_agent::ServeArgs;

/// Deckhand's agent service: the loop, its budgets and its journal, over gRPC.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Listen for connections.
    Serve(ServeArgs),
}

#[tokio::main]
async fn main() -> ExitCode {
    let Command::Serve(args) = Command::parse();
    let executor = std::env::current_exe()
        .unwrap_or_default()
        .with_file_name("deckhand-executor");
    match args.run(vec![executor.into(), "serve".into()]).await {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
