//! The commands and their flags. A run's settings are declared in `agent.proto`.

use std::{path::PathBuf, time::Duration};

use clap::{Args, CommandFactory, Parser, Subcommand, builder::BoolishValueParser};
use deckhand_agent::{BucketUrl, ExecutorAccess};
use deckhand_proto::{address::Address, flags, v1};

use crate::{
    batch::BatchArgs,
    changes::{ApplyArgs, DiffArgs},
    doctor::DoctorArgs,
};

/// The fields of `RunSettings` whose variables apply to a stored run too.
const CHANGEABLE_BY_VARIABLE: [&str; 6] = [
    "max_steps",
    "max_total_tokens",
    "max_cost",
    "max_time_seconds",
    "max_command_time_seconds",
    "raw_content",
];

/// A model, a task and a real tmux terminal.
#[derive(Parser)]
#[command(
    name = "deckhand",
    version,
    max_term_width = 110,
    after_help = "\
Exit codes: 0 completed, 1 failed, 2 usage error, 3 incomplete, 4 awaiting approval, 130 cancelled.

Examples:
  deckhand run 'Make the tests pass.' --model anthropic/claude-opus-5-5 --sandbox
  deckhand apply RUN
  deckhand list --outcome incomplete
  deckhand resume RUN --max-steps 800"
)]
pub enum Command {
    #[command(flatten)]
    Client(Box<ClientCommand>),
    /// Serve the agent service, an executor or a sandbox.
    #[command(subcommand)]
    Serve(Service),
    /// Check this machine and a model, and say how to cure each fault.
    #[command(after_help = "\
The model is asked for a few tokens. The exit code is 1 if there is a fault.

Example:
  deckhand doctor --model anthropic/claude-opus-5-5")]
    Doctor(Box<DoctorArgs>),
    /// Print, as JSON, the provider, protocol, URL and variables that a model's name stands for.
    #[command(after_help = "Example:\n  deckhand resolve together_ai/Qwen/Qwen3-32B")]
    Resolve { model: String },
    /// Print a shell's completion script.
    #[command(after_help = "Example:\n  source <(deckhand completions bash)")]
    Completions { shell: clap_complete::Shell },
}

#[derive(Subcommand)]
pub enum Service {
    /// The loop, its budgets and its journal.
    Agent(Box<deckhand_agent::ServeArgs>),
    /// The terminals.
    Executor(Box<deckhand_executor::ServeArgs>),
    /// An executor inside one sandbox, which all its terminals share.
    Sandbox(Box<deckhand_executor::SandboxArgs>),
}

#[derive(Subcommand)]
pub enum ClientCommand {
    /// Do a task.
    #[command(after_help = "\
Examples:
  deckhand run 'Make the tests pass.' --model openai/gpt-6.2-sol --max-cost 2
  deckhand run 'Free some disk.' --model openai/qwen3 --base-url http://localhost:8000/v1 --confirm always
  deckhand run 'Renew the certificate.' --model openai/gpt-6.2-sol --executor 'exec:ssh web deckhand-executor stdio'")]
    Run {
        /// What is to be done.
        task: String,
        #[command(flatten)]
        start: StartArgs,
    },
    /// Let a stopped run go on.
    #[command(after_help = "\
Examples:
  deckhand resume RUN --max-steps 800
  deckhand resume RUN --message 'Now add a test.' --model openai/gpt-6.2-sol")]
    Resume(ContinueArgs),
    /// Type the batch that awaits approval, and go on.
    #[command(after_help = "Example:\n  deckhand approve RUN --step 3")]
    Approve(DecideArgs),
    /// Type none of that batch, tell the model, and go on.
    #[command(after_help = "Example:\n  deckhand deny RUN --step 3 --message 'Keep that folder.'")]
    Deny(DecideArgs),
    /// Start a new run from a run's first steps, in a new terminal. With checkpoints it has that step's files.
    #[command(
        after_help = "Example:\n  deckhand fork RUN --at-step 12 --message 'Try a virtual environment.'"
    )]
    Fork {
        /// How many replies to keep. Default: all.
        #[arg(long, env = "DECKHAND_AT_STEP", value_name = "N")]
        at_step: Option<u32>,
        #[command(flatten)]
        args: ContinueArgs,
    },
    /// Show what a run with checkpoints has changed, as a unified diff.
    #[command(
        after_help = "Examples:\n  deckhand diff RUN --step 3\n  deckhand diff RUN | git apply"
    )]
    Diff(DiffArgs),
    /// Write a sandboxed run's changes to the real workdir: all of them, or none.
    #[command(after_help = "\
The exit code is 1 if you have changed the same files since, and 4 if git's hooks or configuration await approval.")]
    Apply(ApplyArgs),
    /// Type a recorded run again, with no model and no key.
    #[command(
        after_help = "Example:\n  deckhand replay trajectory.json --workdir \"$(mktemp -d)\""
    )]
    Replay {
        /// An ATIF trajectory, v1.0 to v1.8. Its commands really run.
        #[arg(value_name = "TRAJECTORY")]
        recording: String,
        #[command(flatten)]
        start: StartArgs,
    },
    /// Do every task in a JSON Lines file. Run again, it goes on and repeats nothing.
    #[command(after_help = "\
A line has \"task\", and may have \"id\", \"workdir\", \"labels\", \"image\", \"setup\" and \"check\".

Example:
  deckhand batch tasks.jsonl --model openai/gpt-6.2-sol --concurrency 32 --attempts 4 --confirm never")]
    Batch(BatchArgs),
    /// List runs, newest first.
    List {
        /// Only runs with this outcome.
        #[arg(long, env = "DECKHAND_OUTCOME", value_parser = flags::choice(v1::RunOutcome::as_str_name))]
        outcome: Option<i32>,
        /// The most runs to list, up to 1000.
        #[arg(
            long,
            env = "DECKHAND_PAGE_SIZE",
            value_name = "N",
            default_value_t = 50
        )]
        page_size: u32,
        /// Go on where the last page ended.
        #[arg(long, env = "DECKHAND_PAGE_TOKEN", value_name = "TOKEN")]
        page_token: Option<String>,
        #[command(flatten)]
        client: ClientArgs,
    },
    /// Show a run as it stands.
    Show(RunArgs),
    /// Follow a run until it stops.
    Watch {
        /// Show its raw terminal, escape sequences and all.
        #[arg(long, env = "DECKHAND_TERMINAL", value_parser = BoolishValueParser::new())]
        terminal: bool,
        /// Begin after this event.
        #[arg(long, env = "DECKHAND_CURSOR", value_name = "N", default_value_t = 0)]
        cursor: u64,
        #[command(flatten)]
        target: RunArgs,
    },
    /// Stop a run, interrupt its foreground command, and wait until it has stopped.
    Cancel(RunArgs),
    /// Write a run out as a trajectory, a recording or a page.
    #[command(after_help = "\
Examples:
  deckhand export RUN > trajectory.json
  deckhand export RUN --format html --output report.html
  deckhand export RUN --format linear --output histories/")]
    Export {
        /// linear gives a trajectory for each history between compactions, exactly as the model saw it.
        #[arg(long, env = "DECKHAND_FORMAT", default_value = "atif", value_parser = flags::choice(v1::ExportFormat::as_str_name))]
        format: i32,
        /// A file, or for linear and images a folder. A trajectory's images go beside it. Default: standard output.
        #[arg(long, env = "DECKHAND_OUTPUT", value_name = "PATH")]
        output: Option<PathBuf>,
        /// Give each reply as the model wrote it, with no tool calls. Default: as the run was started.
        #[arg(long, env = "DECKHAND_RAW_CONTENT", value_name = "BOOL", num_args = 0..=1, require_equals = true)]
        #[arg(default_missing_value = "true", value_parser = BoolishValueParser::new(), hide_possible_values = true)]
        raw_content: Option<bool>,
        #[command(flatten)]
        target: RunArgs,
    },
    /// Remove stopped runs, and close their terminals.
    Delete {
        /// The run's id.
        #[arg(required_unless_present = "older_than")]
        run: Option<String>,
        /// Without RUN, all that stopped at least this long ago, such as 30d.
        #[arg(long, env = "DECKHAND_OLDER_THAN", value_name = "TIME", value_parser = flags::duration)]
        older_than: Option<Duration>,
        #[command(flatten)]
        client: ClientArgs,
    },
}

#[derive(Args)]
#[command(about = None, long_about = None)]
pub struct RunArgs {
    /// The run's id.
    pub run: String,
    #[command(flatten)]
    pub client: ClientArgs,
}

#[derive(Args)]
#[command(about = None, long_about = None)]
pub struct StartArgs {
    /// Copy a file or folder in before the first step, to the working folder or FOLDER.
    #[arg(long, env = "DECKHAND_COPY_IN", value_name = "LOCAL[:FOLDER]")]
    pub copy_in: Vec<String>,
    /// A label to keep with the run.
    #[arg(long, env = "DECKHAND_LABEL", value_name = "NAME=VALUE", value_parser = label)]
    pub label: Vec<(String, String)>,
    #[command(flatten)]
    pub launch: LaunchArgs,
}

#[derive(Args)]
#[command(about = None, long_about = None)]
pub struct ContinueArgs {
    /// The run's id.
    pub run: String,
    /// A message for the model. A completed run needs one: it is its next instruction.
    #[arg(long, env = "DECKHAND_MESSAGE", value_name = "TEXT")]
    pub message: Option<String>,
    #[command(flatten)]
    pub launch: LaunchArgs,
}

#[derive(Args)]
#[command(about = None, long_about = None)]
pub struct DecideArgs {
    /// The step whose batch you read. Any other is refused. Default: whichever is pending now.
    #[arg(long, env = "DECKHAND_STEP", value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub step: Option<u32>,
    #[command(flatten)]
    pub args: ContinueArgs,
}

/// What every command that starts, resumes or forks a run takes.
#[derive(Args)]
#[command(about = None, long_about = None)]
pub struct LaunchArgs {
    /// Keep an ATIF trajectory in this file, at most a second behind.
    #[arg(long, env = "DECKHAND_TRAJECTORY", value_name = "FILE")]
    pub trajectory: Option<PathBuf>,
    /// Copy a file or folder out when the run stops, to this folder or LOCAL_FOLDER.
    #[arg(long, env = "DECKHAND_COPY_OUT", value_name = "PATH[:LOCAL_FOLDER]")]
    pub copy_out: Vec<String>,
    /// The same id again joins the same run instead of starting another.
    #[arg(long, env = "DECKHAND_REQUEST_ID", value_name = "ID")]
    pub request_id: Option<String>,
    /// Return at once, and leave the run to the server.
    #[arg(long, env = "DECKHAND_DETACH", value_parser = BoolishValueParser::new())]
    pub detach: bool,
    #[command(flatten)]
    pub settings: v1::RunSettings,
    #[command(flatten)]
    pub client: ClientArgs,
}

#[derive(Clone, Args)]
#[command(about = None, long_about = None)]
pub struct ClientArgs {
    /// Print the result as one JSON object.
    #[arg(long, env = "DECKHAND_JSON", value_parser = BoolishValueParser::new(), help_heading = "Output")]
    pub json: bool,
    /// The journal's folder, without --server. Default: ~/.local/state/deckhand.
    #[arg(
        long,
        env = "DECKHAND_STATE",
        value_name = "DIR",
        help_heading = "Service"
    )]
    pub state: Option<PathBuf>,
    /// Without --server, keep checkpoints, copied files and recordings in this bucket.
    #[arg(
        long,
        env = "DECKHAND_BLOBS",
        value_name = "s3://BUCKET/PREFIX",
        help_heading = "Service"
    )]
    pub blobs: Option<BucketUrl>,
    /// Use this agent service instead of hosting one: unix:PATH or HOST:PORT.
    #[arg(
        long,
        env = "DECKHAND_SERVER",
        value_name = "ADDRESS",
        help_heading = "Service"
    )]
    pub server: Option<Address>,
    /// The token for the server.
    #[arg(
        long,
        env = "DECKHAND_TOKEN",
        hide_env_values = true,
        help_heading = "Service"
    )]
    pub token: Option<String>,
    /// Use TLS, trusting the system's authorities.
    #[arg(long, env = "DECKHAND_TLS", value_parser = BoolishValueParser::new(), help_heading = "Service")]
    pub tls: bool,
    /// Use TLS, trusting this PEM authority.
    #[arg(long, env = "DECKHAND_TLS_CA", value_name = "FILE", value_parser = flags::text_file, help_heading = "Service")]
    pub tls_ca: Option<String>,
    /// Present this PEM certificate (mutual TLS).
    #[arg(long, env = "DECKHAND_TLS_CERT", value_name = "FILE", value_parser = flags::text_file, help_heading = "Service")]
    #[arg(requires = "tls_key")]
    pub tls_cert: Option<String>,
    /// The certificate's PEM key.
    #[arg(long, env = "DECKHAND_TLS_KEY", value_name = "FILE", value_parser = flags::secret_file, help_heading = "Service")]
    #[arg(requires = "tls_cert")]
    pub tls_key: Option<String>,
    /// Use TLS, and expect this name in the server's certificate instead of its host's.
    #[arg(
        long,
        env = "DECKHAND_TLS_NAME",
        value_name = "NAME",
        help_heading = "Service"
    )]
    pub tls_name: Option<String>,
    #[command(flatten)]
    pub executors: ExecutorAccess,
}

impl ClientCommand {
    pub fn client(&self) -> &ClientArgs {
        match self {
            Self::Run { start, .. } | Self::Replay { start, .. } => &start.launch.client,
            Self::Resume(args)
            | Self::Approve(DecideArgs { args, .. })
            | Self::Deny(DecideArgs { args, .. })
            | Self::Fork { args, .. } => &args.launch.client,
            Self::Show(target)
            | Self::Cancel(target)
            | Self::Watch { target, .. }
            | Self::Diff(DiffArgs { target, .. })
            | Self::Apply(ApplyArgs { target, .. })
            | Self::Export { target, .. } => &target.client,
            Self::List { client, .. }
            | Self::Delete { client, .. }
            | Self::Batch(BatchArgs { client, .. }) => client,
        }
    }
}

fn label(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.to_owned(), value.to_owned()))
}

/// The parser, in which each command reads only the variables that apply to it.
pub fn command() -> clap::Command {
    let mut command = Command::command()
        .mut_subcommand("replay", |replay| replay.mut_args(hide_model_flag))
        .mut_subcommand("doctor", |doctor| doctor.mut_args(hide_all_but_model_flags));
    for name in ["resume", "approve", "deny", "fork"] {
        command = command.mut_subcommand(name, ignore_defaults_for_new_runs);
    }
    command
}

/// A replay asks no model, so its help leaves out that section, and the section's variables are not read.
fn hide_model_flag(flag: clap::Arg) -> clap::Arg {
    if flag.get_help_heading() == Some("Model") && flag.get_id() != "profile" {
        return flag.env(None).hide(true);
    }
    flag
}

/// The doctor starts no run, so only a model's settings matter to it.
fn hide_all_but_model_flags(flag: clap::Arg) -> clap::Arg {
    if flag
        .get_help_heading()
        .is_some_and(|heading| heading != "Model")
    {
        return flag.env(None).hide(true);
    }
    flag
}

/// A variable is a default for new runs. It must not quietly change the model or the policy of a stored one.
fn ignore_defaults_for_new_runs(command: clap::Command) -> clap::Command {
    let settings = v1::RunSettings::augment_args(clap::Command::new("settings"));
    command.mut_args(|flag| {
        let id = flag.get_id();
        let is_setting = settings.get_arguments().any(|known| known.get_id() == id);
        if is_setting && !CHANGEABLE_BY_VARIABLE.contains(&id.as_str()) {
            return flag.env(None);
        }
        flag
    })
}

/// clap's error as one line, without the usage that follows it.
pub fn error_message(error: &clap::Error) -> String {
    let text = error.render().to_string();
    let lines: Vec<_> = text
        .lines()
        .map(str::trim)
        .take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"))
        .filter(|line| !line.is_empty())
        .collect();
    lines.join(" ").trim_start_matches("error: ").to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reads_variable(subcommand: &str, flag: &str) -> bool {
        let command = command();
        let mut flags = command.find_subcommand(subcommand).unwrap().get_arguments();
        let flag = flags.find(|known| known.get_id() == flag).unwrap();
        flag.get_env().is_some()
    }

    #[test]
    fn the_flags_are_consistent() {
        command().debug_assert();
    }

    #[test]
    fn variables_change_the_budgets_of_a_stored_run_but_not_its_model_policy_or_terminal() {
        for subcommand in ["resume", "approve", "deny", "fork"] {
            for flag in CHANGEABLE_BY_VARIABLE {
                assert!(reads_variable(subcommand, flag), "{subcommand} {flag}");
            }
            for flag in ["model", "confirm", "policy", "executor"] {
                assert!(!reads_variable(subcommand, flag), "{subcommand} {flag}");
            }
            assert!(reads_variable(subcommand, "server"));
        }
    }

    #[test]
    fn a_replay_reads_no_model_from_the_environment() {
        assert!(reads_variable("run", "model"));
        assert!(!reads_variable("replay", "model"));
    }
}
