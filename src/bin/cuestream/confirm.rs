//! The confirmation prompt before a change.

use std::io::{self, IsTerminal, Write};

use crate::Context;
use crate::error::{CliResult, ExitStatus};

#[derive(clap::Args)]
pub struct Confirmation {
    /// Show what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask for confirmation
    #[arg(short, long)]
    yes: bool,
}

impl Confirmation {
    /// Whether to apply the printed plan: `false` in a dry run. Any answer but yes is an error.
    pub fn confirm(&self, context: &Context, question: &str) -> CliResult<bool> {
        if self.dry_run {
            context.output.print_message("This is a dry run, so nothing has changed.");
            return Ok(false);
        }
        if self.yes {
            return Ok(true);
        }
        if !(io::stdin().is_terminal() && io::stderr().is_terminal()) {
            return Err(ExitStatus::Refused.with_message(
                "there is no terminal for confirmation, so nothing has changed; add --yes or --dry-run",
            ));
        }
        let mut answer = String::new();
        let asked = write!(io::stderr(), "{question} [y/N] ");
        let answered = asked.and_then(|()| io::stdin().read_line(&mut answer)).is_ok();
        match answer.trim().to_lowercase().as_str() {
            "y" | "yes" if answered => Ok(true),
            _ => {
                Err(ExitStatus::Refused
                    .with_message("the answer was not yes, so nothing has changed"))
            }
        }
    }
}
