//! gpuwhy tells why a GPU job is slow or stuck, who caused it, and what to do.

mod capture;
mod checkup;
mod commands;
mod discovery;
mod history;
mod identity;
mod kernel;
mod logging;
mod meters;
mod pipeline;
mod placement;
mod procfs;
mod signals;
mod sources;
mod stacks;
mod stamp;
mod tracer;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::{CommandFactory, Parser, Subcommand};
use tracing::level_filters::LevelFilter;

/// Tells why a GPU job is slow or stuck, who caused it, and what to do.
#[derive(Parser)]
#[command(
    version,
    after_help = "Exit status: 0 success, 1 failure at run time, 2 bad usage or config."
)]
struct Cli {
    /// How much to log, to standard error: off, error, warn, info or debug
    #[arg(long, global = true, value_name = "LEVEL", default_value = "info")]
    log_level: LevelFilter,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Trace this host's CUDA jobs (needs root)
    Run {
        /// A file, or a directory of .toml files. Without one: every source, and chains on the console
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
        /// Stop after this long, such as 30s or 1m30s
        #[arg(long, value_parser = gpuwhy_config::parse_duration)]
        duration: Option<Duration>,
        /// Also write a capture, for `gpuwhy replay`
        #[arg(long, value_name = "FILE")]
        record: Option<PathBuf>,
    },
    /// Show incidents, ranked by time lost, each with its cause and advice
    Explain(commands::Explain),
    /// Watch the CUDA processes that the running daemon traces
    Top(commands::Top),
    /// Write a timeline, a profile or a flame graph
    Export(commands::Export),
    /// Run read-only SQL on the history
    Query(commands::Query),
    /// Serve the history to an assistant: MCP on standard input and output, read-only
    Mcp {
        /// A store, JSON Lines of records, or a capture [default: /var/lib/gpuwhy/history.db]
        #[arg(long, value_name = "PATH")]
        store: Option<PathBuf>,
    },
    /// Check a config file or directory, without privileges or network
    Validate { file: PathBuf },
    /// Say whether this host and its CUDA processes can be traced, and how to fix what cannot
    Check {
        /// Print one JSON object
        #[arg(long)]
        json: bool,
        /// Check with these settings, and ask whether each sink answers. No record is sent
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
    },
    /// Run a capture through the transforms and sinks, without privileges
    Replay {
        /// From `gpuwhy run --record`
        capture: PathBuf,
        /// Its sources are fed from the capture. Without one: chains on the console
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
    },
    /// Give a process a step, a phase or labels, which its CUDA processes' chains then show
    Annotate {
        /// One of your own. Without it, the process that runs this command, such as a job's script
        #[arg(long)]
        pid: Option<u32>,
        /// Without it, $GPUWHY_SOCKET or /run/gpuwhy/annotations.sock
        #[arg(long, value_name = "PATH")]
        socket: Option<PathBuf>,
        /// step=N, phase=NAME, or any other as a label. An empty value takes a phase or a label away
        #[arg(required = true, value_name = "KEY=VALUE", value_parser = commands::Setting::parse)]
        settings: Vec<commands::Setting>,
    },
    /// Print completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Print the manual page, in roff
    Manual,
    /// The daemon runs this itself
    #[command(hide = true)]
    NameAddresses { debug_dirs: Vec<PathBuf> },
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    let log = logging::start(cli.log_level);
    let result = match cli.command {
        Command::Run {
            config,
            duration,
            record,
        } => commands::run(config.as_deref(), duration, record.as_deref()),
        Command::Explain(command) => command.run(),
        Command::Top(command) => command.run(),
        Command::Export(command) => command.run(),
        Command::Query(command) => command.run(),
        Command::Mcp { store } => commands::mcp(store.as_deref()),
        Command::Validate { file } => commands::validate(&file),
        Command::Check { json, config } => commands::check(config.as_deref(), json),
        Command::Completions { shell } => commands::completions(Cli::command(), shell),
        Command::Annotate {
            pid,
            socket,
            settings,
        } => commands::annotate(pid, socket, settings),
        Command::Manual => commands::manual(Cli::command()),
        Command::Replay { capture, config } => commands::replay(&capture, config.as_deref()),
        Command::NameAddresses { debug_dirs } => stacks::worker::serve(&debug_dirs),
    };
    drop(log);
    let Err(error) = result else {
        return ExitCode::SUCCESS;
    };
    if error.is::<gpuwhy_config::Error>() {
        logging::last_words(&error.to_string());
        ExitCode::from(2)
    } else {
        logging::last_words(&format!("gpuwhy: {error:#}"));
        ExitCode::from(if error.is::<commands::Misuse>() { 2 } else { 1 })
    }
}
