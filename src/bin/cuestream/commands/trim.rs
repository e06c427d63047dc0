//! `trim`: removing old entries, unless a group needs them.

use cuestream::{EntryId, Error, Stream};
use cuestream_actors::partition;
use serde_json::json;

use crate::confirm::Confirmation;
use crate::error::{CliError, CliResult, ExitStatus};
use crate::position::Position;
use crate::{Context, display};

#[derive(clap::Args)]
pub struct Trim {
    /// The stream's key
    stream: String,
    /// Remove the entries before this id or time, such as '7d ago'
    #[arg(
        long,
        value_name = "POSITION",
        allow_hyphen_values = true,
        required_unless_present = "keep"
    )]
    before: Option<Position>,
    /// Keep only the newest N entries, of each partition if there are any
    #[arg(long, value_name = "N", conflicts_with = "before")]
    keep: Option<u64>,
    /// Remove entries even if a group has not acked them, or a view replays from them
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    confirmation: Confirmation,
}

impl Trim {
    pub async fn run(self, context: &Context) -> CliResult {
        let thresholds = self.resolve_thresholds(context).await?;
        let (mut entries, mut blockers) = (0, Vec::new());
        for (stream, keep_from) in &thresholds {
            let plan = stream.plan_trim(*keep_from).await?;
            entries += plan.entries;
            blockers.extend(plan.needed_by);
        }
        let time_range = match (&self.before, &thresholds[..]) {
            (Some(Position::Time(_)), [(_, id)]) => {
                format!(", added before {}", display::format_time(id.time()))
            }
            _ => String::new(),
        };
        let selected = display::format_count(entries, "entry");
        context
            .output
            .print_message(format!("Selected {selected} of stream {:?}{time_range}.", self.stream));
        for (group, id, why) in &blockers {
            context.output.print_message(format!("  The {group} needs entry {id}, as {why}."));
        }
        let needed_by = blockers.iter().map(|(group, id, why)| {
            json!({ "stream": group.stream(), "group": group.name(), "id": id, "why": why })
        });
        let needed_by: Vec<_> = needed_by.collect();
        let mut removed = 0;
        let result = if !blockers.is_empty() && !self.force {
            Err(ExitStatus::Refused.with_message(
                "some of them are still needed, so nothing has changed; trim less, remove a group that \
                 is no longer used with `cuestream delete`, or add --force",
            ))
        } else if entries > 0 && self.confirmation.confirm(context, "Remove them permanently?")? {
            self.remove(context, &thresholds, &mut removed).await
        } else {
            Ok(())
        };
        let report = json!({ "selected": entries, "needed_by": needed_by, "removed": removed });
        result.and(context.output.print_result(&report))
    }

    /// Each key to trim, with the first id to keep. Entries added during the prompt are kept.
    async fn resolve_thresholds(&self, context: &Context) -> CliResult<Vec<(Stream, EntryId)>> {
        let stream = context.broker.stream(&self.stream);
        let keep = match &self.before {
            Some(Position::End) => 0,
            Some(position) => {
                return Ok(vec![(
                    stream,
                    position.resolve_first_id(&context.broker, &self.stream).await?,
                )]);
            }
            None => self.keep.unwrap_or(u64::MAX),
        };
        let Some(partitions) = stream.partitions().await? else {
            let keep_from = stream.start_of_newest(keep).await?;
            return Ok(vec![(stream, keep_from)]);
        };
        let mut thresholds = Vec::new();
        for part in
            (0..partitions).map(|index| context.broker.stream(partition::key(&self.stream, index)))
        {
            match part.start_of_newest(keep).await {
                // This partition has no entries yet.
                Err(Error::NoSuchStream(_)) => {}
                keep_from => thresholds.push((part, keep_from?)),
            }
        }
        Ok(thresholds)
    }

    async fn remove(
        &self,
        context: &Context,
        thresholds: &[(Stream, EntryId)],
        removed: &mut u64,
    ) -> CliResult {
        for (stream, keep_from) in thresholds {
            let trimmed = match self.force {
                true => stream.force_trim(*keep_from).await,
                false => stream.trim(*keep_from).await,
            };
            *removed += trimmed.map_err(|error| match error {
                Error::TrimRefused { .. } if *removed == 0 => error.into(),
                _ => CliError::from(error).into_partial(),
            })?;
        }
        context
            .output
            .print_message(format!("Removed {}.", display::format_count(*removed, "entry")));
        Ok(())
    }
}
