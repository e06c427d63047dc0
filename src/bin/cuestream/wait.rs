//! `--wait`: polls a group until it has caught up.

use std::time::{Duration, Instant};

use cuestream::{Group, GroupInfo};

use crate::error::{CliResult, ExitStatus};
use crate::throughput::count_between;
use crate::{Context, display, output, position};

const POLL_INTERVAL: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Wait {
    /// Wait until the group has processed the current backlog; --wait=5m sets a timeout
    #[arg(long, value_name = "TIMEOUT", require_equals = true, value_parser = position::parse_duration)]
    wait: Option<Option<Duration>>,
}

impl Wait {
    pub async fn wait_for_group(&self, context: &Context, group: &Group) -> CliResult {
        let Some(timeout) = self.wait else { return Ok(()) };
        let result = wait_until_caught_up(context, group, timeout).await;
        result.map_err(|error| error.append("the change itself was made").into_partial())
    }
}

async fn wait_until_caught_up(
    context: &Context,
    group: &Group,
    timeout: Option<Duration>,
) -> CliResult {
    let (start_time, target) = (Instant::now(), group.info_within(0).await?);
    // For each partition, the id up to which everything is settled.
    let settled = |info: &GroupInfo| -> Vec<_> {
        let parts = info.parts().iter().zip(target.parts());
        let up_to = |(part, target): (&GroupInfo, &GroupInfo)| {
            part.oldest_unhandled.map_or(target.last, |(id, _)| id.previous().min(target.last))
        };
        parts.map(up_to).collect()
    };
    let (mut reached, bar) = (settled(&target), output::create_progress_bar(0));
    for (part, from) in target.parts().iter().zip(&reached) {
        bar.inc_length(count_between(&context.broker, part, *from, part.last).await?);
    }
    let mut last_blocker = None;
    let info = loop {
        let info = group.info_within(0).await?;
        let now = settled(&info);
        if now.iter().zip(target.parts()).all(|(id, part)| *id == part.last) {
            break info;
        }
        for ((part, from), to) in target.parts().iter().zip(&reached).zip(&now) {
            bar.inc(count_between(&context.broker, part, *from, *to).await?);
            // Another seek may have rewound the group.
            bar.inc_length(count_between(&context.broker, part, *to, *from).await?);
        }
        reached = now;
        let blocker = describe_blocker(&info);
        if let Some(text) = blocker.filter(|_| blocker != last_blocker) {
            bar.suspend(|| output::print_diagnostic(text));
        }
        last_blocker = blocker;
        if let Some(timeout) = timeout.filter(|timeout| start_time.elapsed() > *timeout) {
            let remaining = display::format_count(
                bar.length().unwrap_or(0).saturating_sub(bar.position()),
                "entry",
            );
            return Err(ExitStatus::Unfinished
                .with_message(format!("after {timeout:?} it has {remaining} remaining")));
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    };
    drop(bar);
    context.output.print_message(format!(
        "Caught up after {}, with {} waiting and {}.",
        display::format_duration(start_time.elapsed()),
        display::format_count(info.retries, "retry"),
        display::format_count(info.dead_letters, "dead letter"),
    ));
    Ok(())
}

fn describe_blocker(info: &GroupInfo) -> Option<&'static str> {
    let running =
        info.consumers.iter().any(|consumer| consumer.lease.is_some() || consumer.foreign);
    match (info.paused, running) {
        (true, _) => Some("The group is paused; waiting for it to be resumed."),
        (false, false) => Some("Waiting for an instance to start, as none is running."),
        (false, true) => None,
    }
}
