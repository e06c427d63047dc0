//! `export` and `tail`: entries as JSON Lines. Neither affects a group.

use cuestream::{EntryId, EntryRange, StreamEntry};
use futures_util::StreamExt;

use crate::error::{CliResult, ExitStatus};
use crate::jsonl::Line;
use crate::position::Position;
use crate::{Context, catalog, output};

/// Maximum number of entries in one write. A chunk is shorter if no more entries are ready.
const MAX_CHUNK_LEN: usize = 1024;

#[derive(clap::Args)]
pub struct Export {
    /// The stream's key. Partitions are printed one after another
    stream: String,
    /// Start with this id, or at this time, such as '20m ago'
    #[arg(long, value_name = "POSITION", allow_hyphen_values = true, default_value = "beginning")]
    from: Position,
    /// End with this id, or just before this time
    #[arg(long, value_name = "POSITION", allow_hyphen_values = true, default_value = "end")]
    to: Position,
    /// Stop after N entries
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

impl Export {
    pub async fn run(self, context: &Context) -> CliResult {
        let from = self.from.resolve_first_id(&context.broker, &self.stream).await?;
        let to = self.to.resolve_first_id(&context.broker, &self.stream).await?;
        if to < from {
            return Err(ExitStatus::Usage.with_message("--to is before --from"));
        }
        let through = if matches!(self.to, Position::Time(_)) { to.previous() } else { to };
        let source = Source::Range(EntryRange::all().from(from).through(through));
        print_entries(context, &self.stream, source, self.limit).await
    }
}

#[derive(clap::Args)]
pub struct Tail {
    /// The stream's key
    stream: String,
    /// Start with this id, or at this time, such as '20m ago'
    #[arg(long, value_name = "POSITION", allow_hyphen_values = true, default_value = "end")]
    from: Position,
    /// Stop after N entries
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
}

impl Tail {
    pub async fn run(self, context: &Context) -> CliResult {
        let after = match &self.from {
            Position::End => None,
            from => Some(from.resolve_first_id(&context.broker, &self.stream).await?.previous()),
        };
        print_entries(context, &self.stream, Source::After(after), self.limit).await
    }
}

enum Source {
    Range(EntryRange),
    After(Option<EntryId>),
}

async fn print_entries(
    context: &Context,
    key: &str,
    source: Source,
    limit: Option<usize>,
) -> CliResult {
    let stream = context.broker.stream(key);
    let partitions = stream.partitions().await?;
    let entries = match source {
        Source::Range(range) => stream.entries(range),
        Source::After(id) => stream.tail(id).await?,
    };
    let mut chunks = entries.take(limit.unwrap_or(usize::MAX)).ready_chunks(MAX_CHUNK_LEN);
    let mut lines = Vec::new();
    while let Some(chunk) = chunks.next().await {
        lines.clear();
        let read = chunk.into_iter().try_for_each(|entry| {
            let StreamEntry { key, id, entry, .. } = entry?;
            let partition = partitions.and_then(|_| Some(catalog::parse_partition_key(&key)?.1));
            output::write_json_line(
                &mut lines,
                &Line { partition, partitions, ..Line::new(Some(id), entry) },
            )
        });
        output::write_stdout(&lines).and(read)?;
    }
    Ok(())
}
