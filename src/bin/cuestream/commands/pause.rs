//! `pause` and `resume`. They lose no data, so they need no confirmation.

use std::time::Duration;

use super::history::Receipt;
use crate::Context;
use crate::catalog::{self, GroupName};
use crate::error::{CliError, CliResult, ExitStatus};
use crate::position;
use crate::wait::Wait;

#[derive(clap::Args)]
pub struct Pause {
    #[command(flatten)]
    name: GroupName,
    /// Also wait until running deliveries have ended and are settled; --wait=5m sets a timeout
    #[arg(long, value_name = "TIMEOUT", require_equals = true, value_parser = position::parse_duration)]
    wait: Option<Option<Duration>>,
}

impl Pause {
    pub async fn run(self, context: &Context) -> CliResult {
        let (group, info) = self.name.find(&context.broker).await?;
        catalog::warn_about_foreign_consumers(&info);
        let receipt = Receipt::report(context, &self.name, "Paused", group.pause().await?);
        let wait = async {
            let Some(limit) = self.wait else { return Ok(()) };
            let result =
                tokio::time::timeout(limit.unwrap_or(Duration::MAX), group.wait_until_idle()).await;
            let timed_out = |_| {
                ExitStatus::Unfinished
                    .with_message("it is paused, but a delivery is still running or unsettled")
            };
            result.map_err(timed_out)?.map_err(|error| CliError::from(error).into_partial())?;
            context.output.print_message("No delivery is running, and every outcome is settled.");
            CliResult::Ok(())
        };
        wait.await.and(context.output.print_result(&receipt))
    }
}

#[derive(clap::Args)]
pub struct Resume {
    #[command(flatten)]
    name: GroupName,
    #[command(flatten)]
    wait: Wait,
}

impl Resume {
    pub async fn run(self, context: &Context) -> CliResult {
        let (group, _) = self.name.find(&context.broker).await?;
        let receipt = Receipt::report(context, &self.name, "Resumed", group.resume().await?);
        self.wait.wait_for_group(context, &group).await.and(context.output.print_result(&receipt))
    }
}
