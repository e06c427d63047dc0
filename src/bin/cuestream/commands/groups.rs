//! `groups` and `info`: the position, lag and members of groups.

use std::collections::BTreeMap;
use std::time::Duration;

use cuestream::{ConsumerInfo, EntryId, GroupId, GroupInfo, RetentionHolder};
use futures_util::{StreamExt, TryStreamExt, future, stream};
use serde::Serialize;

use crate::catalog::{self, GroupName};
use crate::error::CliResult;
use crate::output::{self, Row};
use crate::{Context, display};

#[derive(clap::Args)]
struct LagOptions {
    /// Count the lag without a limit. Otherwise it is unknown above a million entries
    #[arg(long)]
    exact: bool,
}

impl LagOptions {
    fn get_count_limit(&self) -> u64 {
        if self.exact { u64::MAX / 2 } else { 1_000_000 }
    }
}

#[derive(clap::Args)]
pub struct Groups {
    /// Default: every stream, which requires a scan of all keys
    streams: Vec<String>,
    #[command(flatten)]
    lag_options: LagOptions,
}

impl Groups {
    pub async fn run(self, context: &Context) -> CliResult {
        let streams = catalog::list_streams(&context.broker, &self.streams).await?;
        let groups =
            catalog::list_groups(&context.broker, &streams, !self.streams.is_empty()).await?;
        let infos = stream::iter(&groups)
            .map(|group| catalog::describe_group(group, self.lag_options.get_count_limit()));
        let rows = infos
            .buffered(4)
            .try_filter_map(|info| future::ok(info.as_ref().map(GroupStatus::new)));
        let empty_message =
            format!("No groups in {}.", display::format_count(streams.len() as u64, "stream"));
        context.output.print_list(rows, &empty_message).await
    }
}

#[derive(clap::Args)]
pub struct Info {
    #[command(flatten)]
    name: GroupName,
    #[command(flatten)]
    lag_options: LagOptions,
}

impl Info {
    pub async fn run(self, context: &Context) -> CliResult {
        let (group, _) = self.name.find(&context.broker).await?;
        let count_limit = self.lag_options.get_count_limit();
        let mut status = GroupStatus::new(&group.info_within(count_limit).await?);
        status.retention_held_by =
            Some(context.broker.stream(&self.name.stream).retention_holders(count_limit).await?);
        if context.output.json { context.output.print_result(&status) } else { status.print() }
    }
}

/// A [`GroupInfo`] as the tool reports it.
#[derive(Clone, Serialize)]
pub struct GroupStatus {
    #[serde(flatten)]
    pub id: GroupId,
    pub paused: bool,
    view: bool,
    projection: bool,
    epoch: u64,
    cursor: EntryId,
    cursor_time: Option<String>,
    last_id: EntryId,
    length: u64,
    pub lag: Option<u64>,
    oldest_unhandled: Option<EntryId>,
    oldest_unhandled_age_ms: Option<u64>,
    pub pending: u64,
    pub retries: u64,
    pub dead_letters: u64,
    pub members: usize,
    consumers: Vec<Consumer>,
    partitions: Vec<GroupStatus>,
    /// Only `info` reports it.
    #[serde(skip_serializing_if = "Option::is_none")]
    retention_held_by: Option<Vec<RetentionHolder>>,
}

impl GroupStatus {
    pub fn new(info: &GroupInfo) -> Self {
        Self {
            id: info.id.clone(),
            paused: info.paused,
            view: info.view,
            projection: info.projection,
            retention_held_by: None,
            epoch: info.epoch.0,
            cursor: info.cursor,
            cursor_time: display::get_cursor_time(info.cursor).and_then(display::format_timestamp),
            last_id: info.last,
            length: info.length,
            lag: info.lag,
            oldest_unhandled: info.oldest_unhandled.map(|(id, _)| id),
            oldest_unhandled_age_ms: info.oldest_unhandled.map(|(_, age)| display::to_millis(age)),
            pending: info.pending,
            retries: info.retries,
            dead_letters: info.dead_letters,
            members: info.consumers.iter().filter(|consumer| consumer.lease.is_some()).count(),
            consumers: info.consumers.iter().map(Consumer::new).collect(),
            partitions: info.partitions.iter().map(Self::new).collect(),
        }
    }

    pub fn get_state(&self) -> &'static str {
        let foreign = self.consumers.iter().any(|consumer| consumer.state == FOREIGN);
        match self.paused {
            true if self.partitions.iter().any(|part| !part.paused) => "part paused",
            true => "paused",
            false if self.members > 0 => "running",
            false if foreign => FOREIGN,
            false => "stopped",
        }
    }

    pub fn format_lag(&self) -> String {
        self.lag.map_or("unknown".into(), display::format_number)
    }

    pub fn format_oldest_age(&self) -> String {
        self.oldest_unhandled_age_ms
            .map(Duration::from_millis)
            .map_or("-".into(), display::format_duration)
    }

    fn describe_retention(&self) -> String {
        let mut totals = BTreeMap::new();
        for holder in self.retention_held_by.iter().flatten() {
            let total = totals.entry(holder.group.name()).or_insert(Some(0));
            *total = total.zip(holder.entries).map(|(sum, count)| sum + count);
        }
        let holders = Vec::from_iter(totals.into_iter().map(|(name, count)| {
            let entries = count.map_or("an uncounted number of entries".into(), |count| {
                display::format_count(count, "entry")
            });
            format!("{name:?}, by {entries}")
        }));
        if holders.is_empty() {
            "not held back".into()
        } else {
            format!("held back by {}", holders.join("; "))
        }
    }

    fn print(&self) -> CliResult {
        let view = match (self.view, self.projection) {
            (true, _) => ", used by a view",
            (_, true) => ", used by a projection",
            _ => "",
        };
        let oldest =
            self.oldest_unhandled.map(|id| format!("{id}, added {} ago", self.format_oldest_age()));
        let properties = [
            (
                "Stream",
                format!("{} ({})", self.id.stream(), display::format_count(self.length, "entry")),
            ),
            ("Group", self.id.name().into()),
            ("State", format!("{}{view}", self.get_state())),
            ("Cursor", display::format_cursor_with_time(self.cursor)),
            ("Lag", self.lag.map_or("unknown; --exact counts it".into(), display::format_number)),
            ("Oldest unhandled", oldest.unwrap_or("none".into())),
            ("Pending", display::format_number(self.pending)),
            ("Retries", display::format_number(self.retries)),
            ("Dead letters", display::format_number(self.dead_letters)),
            ("Members", self.members.to_string()),
            ("Epoch", self.epoch.to_string()),
            ("Retention", self.describe_retention()),
        ];
        output::print_table(None, properties.map(|(name, value)| vec![name.into(), value]))?;
        print_section(&self.consumers)?;
        print_section(&self.partitions)
    }
}

fn print_section<R: Row>(rows: &[R]) -> CliResult {
    if rows.is_empty() {
        return Ok(());
    }
    output::write_stdout(b"\n")?;
    output::print_table(Some(R::HEADER), rows.iter().map(Row::to_cells))
}

impl Row for GroupStatus {
    const HEADER: &[&str] = &[
        "STREAM", "GROUP", "STATE", "MEMBERS", "LAG", "BEHIND", "PENDING", "RETRIES", "DEAD",
        "CURSOR",
    ];

    fn to_cells(&self) -> Vec<String> {
        vec![
            self.id.stream().into(),
            self.id.name().into(),
            self.get_state().into(),
            self.members.to_string(),
            self.format_lag(),
            self.format_oldest_age(),
            display::format_number(self.pending),
            display::format_number(self.retries),
            display::format_number(self.dead_letters),
            display::format_cursor_with_time(self.cursor),
        ]
    }
}

const FOREIGN: &str = "foreign";

#[derive(Clone, Serialize)]
struct Consumer {
    name: String,
    state: &'static str,
    owner: bool,
    lease_ms: Option<u64>,
    pending: u64,
}

impl Consumer {
    fn new(consumer: &ConsumerInfo) -> Self {
        let state = match consumer.lease {
            Some(_) => "live",
            None if consumer.foreign => FOREIGN,
            None => "departed",
        };
        let (owner, pending) = (consumer.owner, consumer.pending);
        let lease_ms = consumer.lease.map(display::to_millis);
        Self { name: consumer.name.clone(), state, owner, lease_ms, pending }
    }
}

impl Row for Consumer {
    const HEADER: &[&str] = &["CONSUMER", "STATE", "LEASE", "PENDING"];

    fn to_cells(&self) -> Vec<String> {
        vec![
            self.name.clone(),
            format!("{}{}", self.state, if self.owner { ", owner" } else { "" }),
            self.lease_ms.map(Duration::from_millis).map_or("-".into(), display::format_duration),
            display::format_number(self.pending),
        ]
    }
}
