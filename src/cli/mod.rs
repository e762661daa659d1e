//! The command line.

mod credentials;

mod clients;

mod operator;

mod acl;

mod console;

mod servers;

mod controller;

mod store;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use tokio::runtime;
use tracing_subscriber::EnvFilter;

/// A broker and nameserver for Apache RocketMQ clients
#[derive(Debug, Parser)]
#[command(name = "boostermq", version, arg_required_else_help = true)]
#[command(
    after_help = "New here? Run `boostermq standalone`, then `boostermq send Hello world` in another terminal."
)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// How log lines are written to standard error. BOOSTERMQ_LOG chooses which
    #[arg(
        long,
        env = "BOOSTERMQ_LOG_FORMAT",
        value_name = "FORMAT",
        default_value = "text",
        ignore_case = true
    )]
    log_format: LogFormat,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Run a nameserver and a broker in one process, with no set-up
    Standalone(servers::Standalone),
    /// Run a nameserver, in place of mqnamesrv
    Namesrv(servers::NamesrvCommand),
    /// Run a broker, in place of mqbroker
    Broker(servers::BrokerCommand),
    /// Run a controller, in place of mqcontroller, or manage a quorum of them
    Controller(controller::ControllerCommand),
    /// Serve the web console for any RocketMQ cluster
    Console(servers::ConsoleCommand),
    /// Check, repair or print a broker's store
    #[command(subcommand)]
    Store(store::StoreCommand),
    /// Carry users over from a Java broker
    #[command(subcommand)]
    Acl(acl::AclCommand),
    #[command(flatten)]
    Operator(operator::OperatorCommand),
    /// Send one message
    Send(clients::Send),
    /// Print a topic's messages as they arrive
    Tail(clients::Tail),
    /// Put load on any RocketMQ broker, and measure it
    Bench(Box<clients::Bench>),
    /// Succeed if a server answers
    Health(clients::Health),
    /// Print a script that completes these commands in a shell
    #[command(after_help = "Example:\n  source <(boostermq completions bash)")]
    Completions { shell: clap_complete::Shell },
}

pub fn main() -> ExitCode {
    let Arguments { command, log_format } = Arguments::parse();
    start_logging(log_format);
    match run(command) {
        Ok(()) => ExitCode::SUCCESS,
        // Whoever reads our output, such as `head`, has seen enough.
        Err(error)
            if error
                .downcast_ref::<io::Error>()
                .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(ref error) if let Some(exit) = error.downcast_ref::<operator::Exit>() => {
            ExitCode::from(*exit as u8)
        }
        Err(error) if log_format == LogFormat::Json => {
            tracing::error!("{error:#}");
            ExitCode::FAILURE
        }
        Err(error) => {
            eprintln!("boostermq: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn start_logging(format: LogFormat) {
    // openraft logs each retry as an error, so it speaks only if it is named.
    let quieted = |choice: &str| EnvFilter::try_new(format!("openraft=off,{choice}")).ok();
    let chosen = std::env::var("BOOSTERMQ_LOG").ok().and_then(|choice| quieted(&choice));
    let filter = chosen.or_else(|| quieted("info")).unwrap_or_default();
    let lines = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_target(false)
        .with_writer(io::stderr);
    match format {
        LogFormat::Text => lines.with_ansi(io::stderr().is_terminal()).init(),
        LogFormat::Json => lines.json().flatten_event(true).init(),
    }
}

fn run(command: Command) -> anyhow::Result<()> {
    let is_server =
        matches!(command, Command::Standalone(_) | Command::Namesrv(_) | Command::Broker(_));
    let has_cores = std::thread::available_parallelism().is_ok_and(|cores| cores.get() > 1);
    let mut builder = if is_server && has_cores {
        runtime::Builder::new_multi_thread()
    } else {
        runtime::Builder::new_current_thread()
    };
    crate::disk::raise_descriptor_limit();
    let runtime = builder.enable_all().max_blocking_threads(64).build()?;
    let outcome = runtime.block_on(async {
        match command {
            Command::Standalone(command) => command.run().await,
            Command::Namesrv(command) => command.run().await,
            Command::Broker(command) => command.run().await,
            Command::Controller(command) => command.run().await,
            Command::Console(command) => command.run().await,
            Command::Store(command) => command.run(),
            Command::Acl(command) => command.run().await,
            Command::Operator(command) => command.run().await,
            Command::Completions { shell } => {
                // The generator would panic on a closed pipe.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Arguments::command(), "boostermq", &mut script);
                Ok(io::stdout().write_all(&script)?)
            }
            Command::Send(command) => command.run().await,
            Command::Tail(command) => command.run().await,
            Command::Bench(command) => command.run().await,
            Command::Health(command) => command.run().await,
        }
    });
    // After a failure, a thread may be waiting for a task that is gone.
    runtime.shutdown_background();
    outcome
}
