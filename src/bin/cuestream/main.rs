//! The operator's command-line tool: inspects groups, seeks them, and redrives their dead letters.
//!
//! Each command is a file in [`commands`]. They share the other modules: [`connect`] builds the
//! broker, [`catalog`] looks up streams and groups, [`position`] and [`jsonl`] parse input, and
//! [`output`] does all printing.

mod catalog;
mod commands;
mod confirm;
mod connect;
mod display;
mod error;
mod jsonl;
mod output;
mod position;
mod throughput;
mod wait;

use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use commands::{
    dead_letters, delete, groups, history, pause, pending, publish, read, seek, snapshots, top,
    trim,
};
use cuestream::RedisBroker;
use error::{CliError, CliResult, ExitStatus};
use output::Output;

/// Inspect Redis Streams consumer groups, and seek them safely while they run.
#[derive(Parser)]
#[command(name = "cuestream", version, after_help = error::EXIT_CODES, max_term_width = 100)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print JSON, one object per line
    #[arg(long, global = true, display_order = 100)]
    json: bool,
    #[command(flatten)]
    connection: connect::Connection,
}

#[derive(Subcommand)]
enum Command {
    /// List groups, with their lag
    Groups(groups::Groups),
    /// Show one group's position, lag and members
    Info(groups::Info),
    /// Watch groups live, with their rates and lag
    Top(top::Top),
    /// Seek a group backward to replay, or forward to skip
    Seek(seek::SeekCommand),
    /// Revert a seek
    Undo(seek::Undo),
    /// Stop every instance from starting deliveries
    Pause(pause::Pause),
    /// Resume a paused group
    Resume(pause::Resume),
    /// List a group's seeks, pauses and resumes
    History(history::History),
    /// List a group's pending entries: read, and not yet acked
    Pending(pending::Pending),
    /// List, show, redrive or delete dead letters
    #[command(subcommand)]
    Dead(dead_letters::DeadLetterCommand),
    /// List, show or delete a view's snapshots
    #[command(subcommand)]
    Snapshots(snapshots::SnapshotCommand),
    /// Delete a group with its retries and dead letters, or a view with its snapshots
    Delete(delete::Delete),
    /// Print new entries as JSON Lines, as they arrive
    Tail(read::Tail),
    /// Print a range of entries as JSON Lines
    Export(read::Export),
    /// Add entries, from arguments or JSON Lines
    Publish(publish::Publish),
    /// Remove old entries that no group needs
    Trim(trim::Trim),
    /// Print a shell's completion script
    Completions {
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

/// The state that all commands share.
struct Context {
    broker: RedisBroker,
    output: Output,
}

fn main() -> ExitCode {
    let result = match Cli::try_parse() {
        Ok(cli) => run_cli(cli),
        Err(error) if error.use_stderr() => {
            // The message quotes arguments, which may contain a password.
            error.to_string().lines().for_each(output::print_diagnostic);
            return ExitStatus::Usage.into();
        }
        Err(help) => help.print().map_err(CliError::from_output_error),
    };
    result.map_or_else(report_failure, |()| ExitCode::SUCCESS)
}

fn report_failure(error: CliError) -> ExitCode {
    if error.status != ExitStatus::PipeClosed {
        output::print_diagnostic(format!("error: {}", error.message));
    }
    error.status.into()
}

fn run_cli(cli: Cli) -> CliResult {
    let context =
        Context { broker: cli.connection.build_broker()?, output: Output { json: cli.json } };
    // Commands block this thread on the terminal and on pipes, so signals and `top`'s sampler run on another.
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build();
    let runtime = runtime
        .map_err(|error| ExitStatus::Failed.caused_by("cannot start the runtime", &error))?;
    runtime.block_on(run_command(cli.command, &context))
}

async fn run_command(command: Command, context: &Context) -> CliResult {
    match command {
        Command::Groups(command) => command.run(context).await,
        Command::Info(command) => command.run(context).await,
        Command::Top(command) => command.run(context).await,
        Command::Seek(command) => command.run(context).await,
        Command::Undo(command) => command.run(context).await,
        Command::Pause(command) => command.run(context).await,
        Command::Resume(command) => command.run(context).await,
        Command::History(command) => command.run(context).await,
        Command::Pending(command) => command.run(context).await,
        Command::Dead(command) => command.run(context).await,
        Command::Snapshots(command) => command.run(context).await,
        Command::Delete(command) => command.run(context).await,
        Command::Tail(command) => command.run(context).await,
        Command::Export(command) => command.run(context).await,
        Command::Publish(command) => command.run(context).await,
        Command::Trim(command) => command.run(context).await,
        Command::Completions { shell } => {
            // The generator panics if a write fails.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "cuestream", &mut script);
            output::write_stdout(&script)
        }
    }
}

#[test]
fn the_arguments_are_declared_consistently() {
    Cli::command().debug_assert();
}
