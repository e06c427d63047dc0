//! `publish`: adding entries, from arguments or from JSON Lines.

mod input;
mod progress;

use std::io::IsTerminal;
use std::path::PathBuf;

use cuestream::{Draft, Error, Publisher, RawEntry, RedisStream};
use cuestream_actors::partition::MAX_PARTITIONS;
use serde_json::json;

use crate::error::{CliError, CliResult, ExitStatus, format_error_chain};
use crate::jsonl::Line;
use crate::{Context, display};
use input::Input;
use progress::PublishProgress;

#[derive(clap::Args)]
pub struct Publish {
    /// The stream's key
    stream: String,
    /// One entry's payload, as JSON. Without this or --field, JSON Lines are read
    #[arg(allow_negative_numbers = true, conflicts_with = "lines")]
    payload: Option<String>,
    /// A field of that one entry; repeat this for more
    #[arg(long = "field", value_name = "NAME=VALUE", value_parser = parse_pair, conflicts_with = "lines")]
    fields: Vec<(String, String)>,
    /// A header for every entry; repeat this for more
    #[arg(long = "header", value_name = "NAME=VALUE", value_parser = parse_pair)]
    headers: Vec<(String, String)>,
    /// The partition key for entries that have none
    #[arg(long)]
    key: Option<String>,
    /// The name of the payload field
    #[arg(long, value_name = "NAME", default_value = "_payload")]
    payload_field: String,
    #[command(flatten)]
    lines: Lines,
    /// Create the stream if it does not exist
    #[arg(long)]
    create: bool,
    /// Create it with this many partitions
    #[arg(long, value_name = "N", requires = "create")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_PARTITIONS)))]
    partitions: Option<u32>,
    /// Check the input, and publish nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(clap::Args)]
#[group(id = "lines")]
struct Lines {
    /// Read the JSON Lines from this file. Default: standard input
    #[arg(short, long)]
    file: Option<PathBuf>,
    /// Each line is a payload, and not an entry as `export` writes it
    #[arg(long, conflicts_with = "keep_ids")]
    payloads: bool,
    /// Publish each entry under its line's id, which must be above the stream's last
    #[arg(long)]
    keep_ids: bool,
    /// Skip the lines before this one, to resume after a failure
    #[arg(long, value_name = "N")]
    from_line: Option<u64>,
}

fn parse_pair(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(name, _)| !name.is_empty());
    pair.map(|(name, value)| (name.into(), value.into())).ok_or("write NAME=VALUE")
}

struct Target {
    publisher: Publisher<RawEntry>,
    partitions: Option<u32>,
}

impl Publish {
    pub async fn run(self, context: &Context) -> CliResult {
        let target = self.open_target(context).await?;
        if self.payload.is_some() || !self.fields.is_empty() {
            return self.publish_one(context, &target).await;
        }
        let file = self.lines.file.as_deref().filter(|file| *file != "-");
        if self.lines.file.is_none() && std::io::stdin().is_terminal() {
            return Err(ExitStatus::Usage
                .with_message("give a payload, --field, --file, or JSON Lines in a pipe"));
        }
        let mut progress = PublishProgress::default();
        let result = self.publish_lines(&target, Input::open(file)?, &mut progress).await;
        match &result {
            Ok(()) => context.output.print_message(
                self.format_summary(&display::format_count(progress.entries, "entry")),
            ),
            Err(_) if self.dry_run => return result,
            Err(_) => {}
        }
        let reported = context.output.print_result(&progress.to_json(self.dry_run, result.is_ok()));
        result.map_err(|error| progress.annotate_error(error)).and(reported)
    }

    fn format_summary(&self, subject: &str) -> String {
        match self.dry_run {
            true => format!("Checked {subject}. This is a dry run, so nothing was published."),
            false => format!("Published {subject}."),
        }
    }

    async fn open_target(&self, context: &Context) -> CliResult<Target> {
        let stream = context.broker.stream(&self.stream);
        let stored = stream.partitions().await?;
        let exists = match stream.groups().await {
            Err(Error::NoSuchStream(_)) if self.create || stored.is_some() => stored.is_some(),
            Err(error @ Error::NoSuchStream(_)) => {
                return Err(CliError::from(error).append("--create creates it"));
            }
            groups => groups.map(|_| true)?,
        };
        if exists && self.partitions.is_some_and(|count| stored != Some(count)) {
            let has = display::format_count(stored.unwrap_or(0).into(), "partition");
            return Err(ExitStatus::Refused
                .with_message(format!("stream {:?} exists, with {has}", self.stream)));
        }
        let (stream, partitions) = (RedisStream::new(&self.stream), stored.or(self.partitions));
        let stream = partitions.into_iter().fold(stream, RedisStream::partitions);
        Ok(Target { publisher: context.broker.publisher(stream), partitions })
    }

    async fn publish_one(&self, context: &Context, target: &Target) -> CliResult {
        let payload = self.payload.as_deref().map(input::parse_payload).transpose().map_err(|message| {
            ExitStatus::Usage.with_message(format!(
                "the payload is not JSON: {message}; for other text write --field {}=TEXT, and for a \
                 file --file",
                self.payload_field
            ))
        })?;
        let fields = self.fields.iter().map(|(name, value)| (name, value.as_str()));
        let entry =
            payload.map(|json| (&self.payload_field, json)).into_iter().chain(fields).collect();
        let draft = self
            .build_draft(target, Line::new(None, entry))
            .map_err(|message| ExitStatus::Usage.with_message(message))?;
        let id = match self.dry_run {
            true => None,
            false => Some(draft.await.map_err(|error| match error.may_have_been_written() {
                true => ExitStatus::Unfinished.with_message(format_error_chain(&error)),
                false => ExitStatus::Failed.with_message(format_error_chain(&error)),
            })?),
        };
        context.output.print_message(
            self.format_summary(&id.map_or("1 entry".into(), |id| format!("entry {id}"))),
        );
        context.output.print_result(&json!({ "published": u8::from(id.is_some()), "id": id }))
    }

    /// Publishes the lines before the first invalid one, and none after it.
    async fn publish_lines(
        &self,
        target: &Target,
        mut input: Input,
        progress: &mut PublishProgress,
    ) -> CliResult {
        let first = self.lines.from_line.unwrap_or(1);
        progress.next_line = first;
        loop {
            let (mut numbers, mut drafts) = (Vec::new(), Vec::new());
            let more = input.read_batch(first, |number, text| {
                let line = match self.lines.payloads {
                    true => Line::new(
                        None,
                        [(&self.payload_field, input::parse_payload(text)?)].into_iter().collect(),
                    ),
                    false => input::parse_entry(text)?,
                };
                drafts.push(self.build_draft(target, line)?);
                numbers.push(number);
                Ok(())
            });
            if self.dry_run {
                progress.entries += drafts.len() as u64;
            } else if !drafts.is_empty() {
                progress.record(&numbers, target.publisher.send_batch(drafts).await)?;
            }
            if !more? {
                return Ok(());
            }
        }
    }

    fn build_draft(&self, target: &Target, line: Line) -> Result<Draft, String> {
        let draft = target.publisher.publish(&line.fields);
        let mut draft =
            self.headers.iter().fold(draft, |draft, (name, value)| draft.header(name, value));
        if self.lines.keep_ids {
            draft = draft.id(line.id.ok_or("it has no \"id\" to keep")?);
        }
        let Some(count) = target.partitions else { return Ok(draft) };
        match (line.key.as_ref(), line.partition, self.key.as_ref()) {
            (Some(key), ..) | (None, None, Some(key)) => Ok(draft.key(key)),
            (None, Some(index), _)
                if index < count && line.partitions.is_none_or(|of| of == count) =>
            {
                Ok(draft.partition(index))
            }
            (None, Some(_), _) => Err(format!(
                "its partition is not one of this stream's {count}; give each line a \"key\""
            )),
            (None, None, None) => {
                Err("the stream is partitioned; add --key, or give each line a \"key\"".into())
            }
        }
    }
}
