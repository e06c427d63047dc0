//! `snapshots`: listing, showing and deleting the snapshots of a view.

use std::time::Duration;

use cuestream::{Group, SnapshotInfo};
use futures_util::stream;
use indicatif::HumanBytes;
use serde::Serialize;
use serde_json::json;

use crate::Context;
use crate::catalog::GroupName;
use crate::confirm::Confirmation;
use crate::display::{format_count, format_duration, format_number, format_time, format_timestamp};
use crate::error::{CliResult, ExitStatus};
use crate::output::{self, Row};

#[derive(clap::Subcommand)]
pub enum SnapshotCommand {
    /// List them, oldest first
    List(GroupName),
    /// Show one in full
    Show {
        #[command(flatten)]
        name: GroupName,
        /// Its id. Default: the newest of each partition
        id: Option<u64>,
        /// Print only its state, as JSON
        #[arg(long)]
        state: bool,
    },
    /// Delete one permanently
    Delete {
        #[command(flatten)]
        name: GroupName,
        /// Its id
        id: u64,
        /// Delete it even if it is the last intact one of its version
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

impl SnapshotCommand {
    pub async fn run(self, context: &Context) -> CliResult {
        let (Self::List(name) | Self::Show { name, .. } | Self::Delete { name, .. }) = &self;
        let (group, _) = name.find(&context.broker).await?;
        let rows = Vec::from_iter(group.snapshots().await?.into_iter().map(SnapshotRow::new));
        match self {
            Self::List(_) => {
                context
                    .output
                    .print_list(stream::iter(rows.into_iter().map(Ok)), "No snapshots.")
                    .await
            }
            Self::Show { id, state, .. } => {
                for row in select_rows(&group, &rows, id)? {
                    if state { print_state(&group, row).await? } else { row.print(context)? }
                }
                Ok(())
            }
            Self::Delete { id, force, confirmation, .. } => {
                let selected = select_rows(&group, &rows, Some(id))?;
                for row in &selected {
                    let size = HumanBytes(row.info.stored_bytes);
                    context.output.print_message(format!(
                        "Delete snapshot {id} of stream {:?}: version {}, {size}.",
                        row.stream, row.info.version
                    ));
                    if !force
                        && !row.info.is_damaged
                        && !rows.iter().any(|other| other.can_replace(row))
                    {
                        return Err(ExitStatus::Refused.with_message(
                            "it is the last intact snapshot of its version, which cannot start without one if the \
                             stream has been trimmed, so nothing has changed; add --force if that is intended",
                        ));
                    }
                }
                let deleted = if confirmation.confirm(context, "Delete it permanently?")? {
                    &selected[..]
                } else {
                    &[]
                };
                for row in deleted {
                    group.delete_snapshot(&row.info).await?;
                }
                context.output.print_message(format!(
                    "Deleted {}.",
                    format_count(deleted.len() as u64, "snapshot")
                ));
                context
                    .output
                    .print_result(&json!({ "selected": selected.len(), "deleted": deleted.len() }))
            }
        }
    }
}

/// The snapshots with `id`, or the newest of each partition.
fn select_rows<'a>(
    group: &Group,
    rows: &'a [SnapshotRow],
    id: Option<u64>,
) -> CliResult<Vec<&'a SnapshotRow>> {
    let partitions = rows.chunk_by(|a, b| a.stream == b.stream);
    let selected = Vec::from_iter(
        partitions
            .filter_map(|rows| rows.iter().rfind(|row| id.is_none_or(|id| id == row.info.id))),
    );
    let name = id.map_or("snapshots".into(), |id| format!("snapshot {id}"));
    if selected.is_empty() {
        Err(ExitStatus::NotFound.with_message(format!("{} has no {name}", group.id())))
    } else {
        Ok(selected)
    }
}

async fn print_state(group: &Group, row: &SnapshotRow) -> CliResult {
    let (state, mut line) = (group.read_snapshot::<rmpv::Value>(&row.info).await?, Vec::new());
    output::write_json_line(&mut line, &state)?;
    output::write_stdout(&line)
}

#[derive(Serialize)]
struct SnapshotRow {
    stream: String,
    saved_at: Option<String>,
    #[serde(flatten)]
    info: SnapshotInfo,
}

impl SnapshotRow {
    fn new((stream, info): (String, SnapshotInfo)) -> Self {
        Self { stream, saved_at: format_timestamp(info.time()), info }
    }

    fn can_replace(&self, other: &Self) -> bool {
        (&self.stream, self.info.version) == (&other.stream, other.info.version)
            && self.info.id != other.info.id
            && !self.info.is_damaged
    }

    fn get_state(&self) -> &'static str {
        match self.info {
            SnapshotInfo { is_damaged: true, .. } => "damaged",
            SnapshotInfo { is_partial: true, .. } => "partial",
            SnapshotInfo { superseded_by: Some(_), .. } => "superseded",
            _ => "ok",
        }
    }

    fn print(&self, context: &Context) -> CliResult {
        if context.output.json {
            return context.output.print_result(self);
        }
        let info = &self.info;
        let save_time = format_duration(Duration::from_millis(info.save_millis));
        let properties = [
            ("Snapshot", format!("{} ({})", info.id, self.get_state())),
            ("Saved", format!("{} by {}, in {save_time}", format_time(info.time()), info.saved_by)),
            ("Version", info.version.to_string()),
            ("Entries", format_number(info.entry_count)),
            (
                "Size",
                format!(
                    "{}, stored as {}",
                    HumanBytes(info.state_bytes),
                    HumanBytes(info.stored_bytes)
                ),
            ),
        ];
        let positions =
            info.positions.iter().map(|(key, id)| ("Position", format!("{id} of {key}")));
        output::print_table(
            None,
            properties.into_iter().chain(positions).map(|(name, value)| vec![name.into(), value]),
        )
    }
}

impl Row for SnapshotRow {
    const HEADER: &[&str] =
        &["STREAM", "ID", "SAVED", "VERSION", "STATE", "ENTRIES", "SIZE", "POSITION"];

    fn to_cells(&self) -> Vec<String> {
        vec![
            self.stream.clone(),
            self.info.id.to_string(),
            format_time(self.info.time()),
            self.info.version.to_string(),
            self.get_state().into(),
            format_number(self.info.entry_count),
            HumanBytes(self.info.stored_bytes).to_string(),
            self.info.positions.get(&self.stream).copied().unwrap_or_default().to_string(),
        ]
    }
}
