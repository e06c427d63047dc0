//! `pending`: the entries that a group has read and not acked.

use std::time::Duration;

use cuestream::EntryId;
use futures_util::{StreamExt, TryStreamExt, future, stream};
use serde::Serialize;

use crate::catalog::GroupName;
use crate::error::CliResult;
use crate::output::Row;
use crate::{Context, display, position};

#[derive(clap::Args)]
pub struct Pending {
    #[command(flatten)]
    name: GroupName,
    /// Only those that this consumer owns
    #[arg(long)]
    consumer: Option<String>,
    /// Only those that were delivered at least this long ago, such as 5m
    #[arg(long, value_parser = position::parse_duration)]
    idle: Option<Duration>,
    /// Only the first N
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

impl Pending {
    pub async fn run(self, context: &Context) -> CliResult {
        let (_, info) = self.name.find(&context.broker).await?;
        let parts =
            info.parts().iter().map(|part| context.broker.group(part.id.stream(), part.id.name()));
        let parts: Vec<_> = parts.collect();
        let rows = stream::iter(&parts).flat_map(|part| {
            let selected = part.pending().try_filter(|entry| {
                let is_selected_consumer =
                    self.consumer.as_ref().is_none_or(|name| *name == entry.consumer);
                future::ready(is_selected_consumer && entry.idle >= self.idle.unwrap_or_default())
            });
            selected.err_into().map_ok(|entry| PendingRow {
                stream: part.stream(),
                id: entry.id,
                consumer: entry.consumer,
                idle_ms: display::to_millis(entry.idle),
                deliveries: entry.deliveries,
            })
        });
        context
            .output
            .print_list(rows.take(self.limit.unwrap_or(usize::MAX)), "No pending entries.")
            .await
    }
}

#[derive(Serialize)]
struct PendingRow<'a> {
    stream: &'a str,
    id: EntryId,
    consumer: String,
    idle_ms: u64,
    deliveries: u32,
}

impl Row for PendingRow<'_> {
    const HEADER: &'static [&'static str] = &["STREAM", "ID", "CONSUMER", "IDLE", "DELIVERIES"];

    fn to_cells(&self) -> Vec<String> {
        vec![
            self.stream.into(),
            self.id.to_string(),
            self.consumer.clone(),
            display::format_duration(Duration::from_millis(self.idle_ms)),
            self.deliveries.to_string(),
        ]
    }
}
