//! `history`: a group's seeks, pauses and resumes.

use std::time::SystemTime;

use cuestream::{Action, Change, EntryId, SeekReceipt};
use cuestream_actors::partition;
use futures_util::stream;
use serde::{Serialize, Serializer};

use crate::catalog::GroupName;
use crate::error::CliResult;
use crate::output::{self, Row};
use crate::{Context, display};

#[derive(clap::Args)]
pub struct History {
    #[command(flatten)]
    name: GroupName,
    /// Only the latest N
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

impl History {
    pub async fn run(self, context: &Context) -> CliResult {
        let changes = self.name.find(&context.broker).await?.0.history().await?;
        let skipped_count = self.limit.map_or(0, |limit| changes.len().saturating_sub(limit));
        let rows =
            changes[skipped_count..].iter().map(|(key, change)| Ok(HistoryRow::new(key, change)));
        context.output.print_list(stream::iter(rows), "The group has no seeks or pauses.").await
    }
}

/// A [`Change`] as the tool reports it.
#[derive(Serialize)]
struct HistoryRow {
    stream: String,
    epoch: u64,
    #[serde(serialize_with = "serialize_timestamp")]
    at: SystemTime,
    by: String,
    #[serde(flatten)]
    action: Action,
    from: EntryId,
    to: EntryId,
}

fn serialize_timestamp<S: Serializer>(time: &SystemTime, serializer: S) -> Result<S::Ok, S::Error> {
    display::format_timestamp(*time).serialize(serializer)
}

impl HistoryRow {
    fn new(key: &str, change: &Change) -> Self {
        let &Change { epoch, action, from, to, at, .. } = change;
        Self { stream: key.into(), epoch: epoch.0, at, by: change.by.clone(), action, from, to }
    }
}

impl Row for HistoryRow {
    const HEADER: &[&str] = &["EPOCH", "TIME", "STREAM", "BY", "ACTION", "FROM", "TO"];

    fn to_cells(&self) -> Vec<String> {
        let (action, to) = match self.action {
            Action::Pause => ("pause", None),
            Action::Resume => ("resume", None),
            Action::Seek { .. } if self.to < self.from => ("rewind", Some(self.to)),
            Action::Seek { rewind_only: false, .. } => ("skip", Some(self.to)),
            Action::Seek { .. } => ("stay", Some(self.to)),
        };
        vec![
            self.epoch.to_string(),
            display::format_time(self.at),
            self.stream.clone(),
            self.by.clone(),
            action.into(),
            display::format_cursor(self.from),
            to.map_or("-".into(), display::format_cursor),
        ]
    }
}

/// A [`SeekReceipt`] as the tool reports it.
#[derive(Serialize)]
pub struct Receipt {
    /// One for each partition.
    changes: Vec<HistoryRow>,
    confirmed: Vec<String>,
    lapsed: Vec<String>,
    cleared: u64,
}

impl Receipt {
    /// Prints the change, named by `past_tense`, and how many members confirmed it.
    pub fn report(
        context: &Context,
        name: &GroupName,
        past_tense: &str,
        receipt: SeekReceipt,
    ) -> Self {
        let changes = match &receipt.partitions[..] {
            [] => vec![HistoryRow::new(&name.stream, &receipt.change)],
            parts => (0..)
                .zip(parts)
                .map(|(index, part)| {
                    HistoryRow::new(&partition::key(&name.stream, index), &part.change)
                })
                .collect(),
        };
        let [confirmed, lapsed] = [receipt.confirmed, receipt.lapsed].map(|mut names| {
            names.sort();
            names.dedup();
            names
        });
        let confirmation = match confirmed.len() {
            0 => "no member is running".into(),
            members => format!("confirmed by {}", display::format_count(members as u64, "member")),
        };
        context.output.print_message(format!(
            "{past_tense} (epoch {}, {confirmation}).",
            receipt.change.epoch
        ));
        if !lapsed.is_empty() {
            output::print_warning(format!(
                "{lapsed:?} lost their lease before they confirmed, so their pending entries will be \
                 delivered, even those that were skipped"
            ));
        }
        Self { changes, confirmed, lapsed, cleared: receipt.cleared }
    }
}
