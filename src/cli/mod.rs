//! Parses the command line, runs one command, and reports its outcome.

mod commands;
mod common_options;
mod context;
mod file_output;
mod input_file;
mod interrupt;
mod logging;
mod output;
mod output_file;
mod patch;
mod spelling;
mod style;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{CommandFactory, FromArgMatches, Parser};
use ferryline::{Error, Result};

use commands::Command;
use context::Context;

/// A write coordinator for Lance tables on object storage
#[derive(Parser)]
#[command(name = "ferryline", version)]
struct Cli {
    #[command(flatten)]
    context: Context,
    #[command(subcommand)]
    command: Command,
}

/// Runs the `ferryline` command, as the whole of a process. The first argument is the program's name.
pub fn run_command(arguments: Vec<OsString>) -> ExitCode {
    return_freed_memory_soon();
    let cli = match parse(&arguments) {
        Ok(cli) => cli,
        Err(fault) => return refuse_arguments(&fault, &arguments),
    };
    logging::start(cli.context.log_format, cli.command.default_log());
    run(&cli).unwrap_or_else(|error| output::fail(&spelling::spell(error), cli.context.json))
}

/// By default mimalloc keeps freed memory for a second, which under load is hundreds of MiB.
#[allow(unsafe_code)]
fn return_freed_memory_soon() {
    /// `mi_option_purge_delay`, which the pinned binding does not name.
    const PURGE_DELAY: libmimalloc_sys::mi_option_t = 15;
    const MILLISECONDS: std::ffi::c_long = 10;
    // SAFETY: the option exists, and no other thread is running yet.
    unsafe { libmimalloc_sys::mi_option_set(PURGE_DELAY, MILLISECONDS) }
}

fn parse(arguments: &[OsString]) -> Result<Cli, clap::Error> {
    let mut command = common_options::hide_unused(Cli::command());
    let matches = command.try_get_matches_from_mut(arguments)?;
    common_options::refuse_unused(&mut command, &matches)?;
    let mut cli = Cli::from_arg_matches(&matches)?;
    // A load test goes to real storage only when the command itself says so.
    if matches!(cli.command, Command::Sim(_))
        && matches.value_source("store") == Some(ValueSource::EnvVariable)
    {
        cli.context.store = None;
    }
    Ok(cli)
}

fn run(cli: &Cli) -> Result<ExitCode> {
    if let Err(fault) = rlimit::increase_nofile_limit(u64::MAX) {
        tracing::debug!(%fault, "the limit on open files stays as it is");
    }
    let runtime = tokio::runtime::Runtime::new().map_err(Error::internal)?;
    let running = cli.command.run(&cli.context);
    let outcome = match cli.command {
        // It drains on a signal.
        Command::Serve(_) => runtime.block_on(running),
        _ => runtime.block_on(interrupt::unless_interrupted(running)),
    };
    // After an error, a thread may still be waiting for standard input.
    runtime.shutdown_background();
    outcome
}

fn refuse_arguments(fault: &clap::Error, arguments: &[OsString]) -> ExitCode {
    let wants_json = arguments.iter().any(|argument| argument == "--json");
    if !wants_json
        || matches!(
            fault.kind(),
            ErrorKind::DisplayHelp | ErrorKind::DisplayVersion
        )
    {
        fault.exit();
    }
    let text = fault.to_string();
    let cause = text.split("\n\n").next().unwrap_or_default();
    let cause: Vec<&str> = cause
        .trim_start_matches("error:")
        .split_whitespace()
        .collect();
    let error = Error::invalid(cause.join(" ")).with_hint("see `ferryline --help`");
    output::fail(&error, true)
}
