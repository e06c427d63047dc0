//! `seek` and `undo`: print the plan, ask for confirmation, and seek.

use cuestream::{
    EntryId, Epoch, Error, Group, GroupId, GroupInfo, History, RedisGroupPosition, Refusal, Seek,
    SeekPlan,
};
use serde::Serialize;

use super::history::Receipt;
use crate::catalog::{self, GroupName};
use crate::confirm::Confirmation;
use crate::display::{self, format_count};
use crate::error::{CliResult, ExitStatus};
use crate::position::Position;
use crate::wait::Wait;
use crate::{Context, output};

#[derive(clap::Args)]
pub struct SeekCommand {
    /// The position to deliver next: beginning, end, an entry's id, or a time such as '20m ago',
    /// '2026-03-01 14:30' or 2026-03-01T14:30:00Z
    #[arg(
        long,
        value_name = "POSITION",
        allow_hyphen_values = true,
        required_unless_present = "after"
    )]
    to: Option<Position>,
    /// Deliver the entry after this id next, instead of --to
    #[arg(long, value_name = "ID", conflicts_with = "to")]
    after: Option<EntryId>,
    /// Allow a seek to an id or a time to skip entries that have not been handled
    #[arg(long)]
    skip: bool,
    /// Dead-letter the scheduled retries of entries that are replayed or skipped, and drop such
    /// entries if they are pending on a departed consumer
    #[arg(long)]
    drop_retries: bool,
    #[command(flatten)]
    options: SeekOptions,
}

impl SeekCommand {
    pub async fn run(self, context: &Context) -> CliResult {
        let (group, info) = self.options.name.find(&context.broker).await?;
        let (position, target) = self.resolve_target(context, &info).await?;
        let heading = format!("Seek {} to {target}", info.id);
        let seek = |position| match self.drop_retries {
            true => Seek::to(position).clearing(),
            false => Seek::to(position),
        };
        let may_skip = self.skip || matches!(self.to, Some(Position::End | Position::Beginning));
        if !may_skip {
            let plan = group.dry_run(position).await?;
            if plan.skipped > 0 {
                self.options.print_plan(context, &heading, &plan, self.drop_retries);
                return Err(ExitStatus::Refused.with_message(format!(
                    "the target is ahead of the group, so this would skip {} that it has never \
                     handled; add --skip if that is intended",
                    format_count(plan.skipped, "entry")
                )));
            }
        }
        // The plan may become stale during the prompt, so the seek itself must be unable to skip.
        let seek = seek(if may_skip { position } else { position.rewind_only() });
        self.options.execute(context, (&group, &info), &heading, seek, self.drop_retries).await
    }

    /// The target and its description. A relative time is resolved here, before the prompt.
    async fn resolve_target(
        &self,
        context: &Context,
        info: &GroupInfo,
    ) -> CliResult<(RedisGroupPosition, String)> {
        Ok(match (&self.to, self.after) {
            (_, Some(id)) => (RedisGroupPosition::after(id), format!("the entry after {id}")),
            (Some(Position::Id(id)), _) => (RedisGroupPosition::at(*id), format!("entry {id}")),
            (Some(Position::Time(time_spec)), _) => {
                let time = time_spec.resolve_on_server(&context.broker, info.id.stream()).await?;
                (RedisGroupPosition::at_time(time).allow_skip(), display::format_time(time))
            }
            (Some(Position::End), _) => (RedisGroupPosition::end(), "the end".into()),
            (Some(Position::Beginning) | None, _) => {
                (RedisGroupPosition::beginning(), "the beginning".into())
            }
        })
    }
}

#[derive(clap::Args)]
pub struct Undo {
    /// The seek's epoch, as `history` lists it (for the first partition, if there are several).
    /// Default: the latest seek
    #[arg(long)]
    epoch: Option<u64>,
    #[command(flatten)]
    options: SeekOptions,
}

impl Undo {
    pub async fn run(self, context: &Context) -> CliResult {
        let (group, info) = self.options.name.find(&context.broker).await?;
        let Some(seek) = group.dry_run(Seek::undo(self.epoch.map(Epoch))).await?.undone else {
            let reason = Refusal::NothingToUndo;
            return Err(Error::SeekRefused { group: info.id, reason }.into());
        };
        let (epoch, by, at) = (seek.epoch, &seek.by, display::format_time(seek.at));
        let mut moved = group.history().await?;
        moved.retain(|(_, change)| change.is_one_with(&seek));
        let key = if let [(key, _)] = &*moved { key } else { info.id.stream() };
        let id = GroupId::new(key, info.id.name());
        let heading = format!("Undo the seek of {id} by {by} at {at} (epoch {epoch})");
        // Naming the seek keeps one that is made during the prompt from being undone instead.
        self.options
            .execute(context, (&group, &info), &heading, Seek::undo_change(&seek), false)
            .await
    }
}

#[derive(clap::Args)]
struct SeekOptions {
    #[command(flatten)]
    name: GroupName,
    #[command(flatten)]
    confirmation: Confirmation,
    #[command(flatten)]
    wait: Wait,
    /// Publish no follow-ups for the replayed entries that the group had handled
    #[arg(long)]
    no_follow_ups: bool,
    /// The author to record in the group's history. Default: user@host
    #[arg(long, value_name = "NAME")]
    by: Option<String>,
}

#[derive(Serialize)]
struct Report<'a> {
    plan: SeekPlan,
    foreign_consumers: Vec<&'a str>,
    /// Absent from a dry run.
    receipt: Option<Receipt>,
}

impl SeekOptions {
    async fn execute(
        &self,
        context: &Context,
        (group, info): (&Group, &GroupInfo),
        heading: &str,
        seek: Seek,
        drops_retries: bool,
    ) -> CliResult {
        let seek = if self.no_follow_ups { seek.without_follow_ups() } else { seek };
        let plan = group.dry_run(seek.clone()).await?;
        self.print_plan(context, heading, &plan, drops_retries);
        let foreign_consumers = catalog::warn_about_foreign_consumers(info);
        if !self.confirmation.confirm(context, "Move the group?")? {
            return context.output.print_result(&Report { plan, foreign_consumers, receipt: None });
        }
        let receipt =
            group.seek(seek.by(self.by.clone().unwrap_or_else(get_operator_name))).await?;
        let receipt = Some(Receipt::report(context, &self.name, "Moved", receipt));
        if info.paused {
            context.output.print_message("The group stays paused until it is resumed.");
        }
        let wait_result = self.wait.wait_for_group(context, group).await;
        wait_result.and(context.output.print_result(&Report { plan, foreign_consumers, receipt }))
    }

    fn print_plan(&self, context: &Context, heading: &str, plan: &SeekPlan, drops_retries: bool) {
        let line = |label: &str, text: String| {
            context.output.print_message(format!("  {label:<14}{text}"))
        };
        context.output.print_message(heading);
        line("From", display::format_cursor_with_time(plan.from));
        line("To", display::format_cursor_with_time(plan.to));
        line("Replays", format_count(plan.replayed, "entry"));
        let read = (plan.prefetched > 0).then(|| {
            format!(
                ", and up to {} that instances have read",
                display::format_number(plan.prefetched)
            )
        });
        line("Skips", format_count(plan.skipped, "entry") + &read.unwrap_or_default());
        if plan.retries > 0 {
            let action = match drops_retries {
                true => "to be dead-lettered",
                false => "still to be delivered, unless you add --drop-retries",
            };
            line(
                "Retries",
                format!("{} for these entries, {action}", display::format_number(plan.retries)),
            );
        }
        if plan.dead_letters > 0 {
            line(
                "Dead letters",
                format!(
                    "{} for these entries, which are kept",
                    display::format_number(plan.dead_letters)
                ),
            );
        }
        if plan.has_follow_ups && plan.replayed > 0 {
            let action = match self.no_follow_ups {
                true => "not published again for the entries that were handled",
                false => "published again, unless you add --no-follow-ups",
            };
            line("Follow-ups", action.into());
        }
        if plan.snapshots > 0 {
            line(
                "Snapshots",
                format!(
                    "{} discarded, and every replica is rebuilt",
                    display::format_number(plan.snapshots)
                ),
            );
        }
        if plan.resets_projection {
            line("Projection", "on_reset empties its tables, once an instance runs; they are incomplete until it has caught up".into());
        }
        output::print_warning(match plan.history {
            History::Whole => return,
            History::Unknown => {
                "the server cannot tell whether entries after the target have been removed"
            }
            History::Missing => {
                "entries after the target have been trimmed or deleted, so only the rest are delivered"
            }
        });
    }
}

fn get_operator_name() -> String {
    let user = ["SUDO_USER", "USER", "USERNAME"].iter().find_map(|name| std::env::var(name).ok());
    let host = gethostname::gethostname();
    format!("{}@{}", user.as_deref().unwrap_or("operator"), host.to_string_lossy())
}
