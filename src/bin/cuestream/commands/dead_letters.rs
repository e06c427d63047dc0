//! `dead`: listing, showing, redriving and deleting dead letters.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::pin::pin;
use std::time::Duration;

use cuestream::{DeadLetter, DeadLetterFilter, DeadLetters, EntryId, Group};
use futures_util::{FutureExt, TryStreamExt, future};
use serde::Serialize;
use serde_json::json;
use tokio::time::{Instant, sleep_until};

use crate::catalog::GroupName;
use crate::confirm::Confirmation;
use crate::error::{CliResult, ExitStatus};
use crate::jsonl::Line;
use crate::output::{self, Row};
use crate::position::TimeSpec;
use crate::{Context, display};

/// Maximum number of distinct causes that a summary counts.
const MAX_COUNTED_CAUSES: usize = 1000;
const MAX_PRINTED_CAUSES: usize = 5;
const NO_MATCH_MESSAGE: &str = "No dead letters match.";

#[derive(clap::Subcommand)]
pub enum DeadLetterCommand {
    /// List them, oldest first
    List(Selection),
    /// Show one in full, with its fields
    Show {
        #[command(flatten)]
        name: GroupName,
        /// The id that it was published under
        id: EntryId,
    },
    /// Redeliver them to this group only, with the attempt count reset. Safe to interrupt and to
    /// repeat
    Redrive {
        #[command(flatten)]
        selection: Selection,
        /// At most N per second
        #[arg(long, value_name = "N")]
        rate: Option<NonZeroU32>,
        #[command(flatten)]
        confirmation: Confirmation,
    },
    /// Delete them permanently
    Purge {
        #[command(flatten)]
        selection: Selection,
        #[command(flatten)]
        confirmation: Confirmation,
    },
}

#[derive(clap::Args)]
pub struct Selection {
    #[command(flatten)]
    name: GroupName,
    /// Only those published under these ids; separate them by commas, or repeat this
    #[arg(long = "id", value_name = "ID", value_delimiter = ',')]
    ids: Vec<EntryId>,
    /// Only those that became dead letters at or after this time, such as '20m ago'
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    since: Option<TimeSpec>,
    /// Only those that became dead letters before this time
    #[arg(long, value_name = "TIME", allow_hyphen_values = true)]
    until: Option<TimeSpec>,
    /// Only those whose cause contains this, in any letter case
    #[arg(long, value_name = "TEXT", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    cause: Option<String>,
    /// Only the first N that match
    #[arg(long, value_name = "N")]
    limit: Option<u64>,
}

impl Selection {
    async fn find(&self, context: &Context) -> CliResult<(Group, DeadLetters)> {
        let (group, _) = self.name.find(&context.broker).await?;
        let mut filter = DeadLetterFilter::all().cause(self.cause.as_deref().unwrap_or_default());
        if !self.ids.is_empty() {
            filter = filter.ids(self.ids.iter().copied());
        }
        let time = async |option: &str, time_spec: &TimeSpec| {
            let time = time_spec.resolve_on_server(&context.broker, &self.name.stream).await?;
            output::print_diagnostic(format!("{option} is {}.", display::format_time(time)));
            CliResult::Ok(time)
        };
        if let Some(since) = &self.since {
            filter = filter.since(time("--since", since).await?);
        }
        if let Some(until) = &self.until {
            filter = filter.until(time("--until", until).await?);
        }
        if let Some(limit) = self.limit {
            filter = filter.limit(limit);
        }
        let letters = group.dead_letters(filter).as_of_now().await?;
        Ok((group, letters))
    }
}

impl DeadLetterCommand {
    pub async fn run(self, context: &Context) -> CliResult {
        match self {
            Self::List(selection) => {
                let (_, letters) = selection.find(context).await?;
                context
                    .output
                    .print_list(
                        letters.list().map_ok(DeadLetterRow::new).err_into(),
                        NO_MATCH_MESSAGE,
                    )
                    .await
            }
            Self::Show { name, id } => show_dead_letter(context, &name, id).await,
            Self::Redrive { selection, rate, confirmation } => {
                Operation::Redrive(rate).run(context, &selection, &confirmation).await
            }
            Self::Purge { selection, confirmation } => {
                Operation::Purge.run(context, &selection, &confirmation).await
            }
        }
    }
}

async fn show_dead_letter(context: &Context, name: &GroupName, id: EntryId) -> CliResult {
    let (group, info) = name.find(&context.broker).await?;
    let letters = group.dead_letters(DeadLetterFilter::all().ids([id])).collect().await?;
    if letters.is_empty() {
        return Err(
            ExitStatus::NotFound.with_message(format!("{} has no dead letter {id}", info.id))
        );
    }
    // A replay can dead-letter an entry again, and partitions can share an id.
    for (index, letter) in letters.into_iter().map(DeadLetterRow::new).enumerate() {
        if context.output.json {
            context.output.print_result(&letter)?;
            continue;
        }
        output::write_stdout(if index > 0 { b"\n" } else { b"" })?;
        let properties = [
            ("Entry", format!("{id} of {} ({})", letter.stream, display::format_time(id.time()))),
            ("Dead since", display::format_time(letter.letter_id.time())),
            ("Attempts", letter.attempts.to_string()),
            ("Cause", letter.cause),
        ];
        let text = |bytes: &[u8]| {
            str::from_utf8(bytes).map_or_else(|_| bytes.escape_ascii().to_string(), Into::into)
        };
        let fields = letter.entry.fields.iter();
        let fields =
            fields.map(|(name, value)| ("Field", format!("{} = {}", text(name), text(value))));
        for (label, value) in properties.into_iter().chain(fields) {
            output::write_stdout(
                format!("{label:<12}{}\n", output::escape_unprintable(&value)).as_bytes(),
            )?;
        }
    }
    Ok(())
}

#[derive(Clone, Copy)]
enum Operation {
    Redrive(Option<NonZeroU32>),
    Purge,
}

impl Operation {
    async fn run(
        self,
        context: &Context,
        selection: &Selection,
        confirmation: &Confirmation,
    ) -> CliResult {
        let (group, letters) = selection.find(context).await?;
        // Reports a refusal before the prompt.
        self.apply(&group, &[]).await?;
        let (prompt, past_tense, key) = match self {
            Self::Redrive(_) => ("Redrive them?", "Redrove", "redriven"),
            Self::Purge => ("Delete them permanently?", "Deleted", "purged"),
        };
        let ((selected, replayed), mut applied_count) =
            (print_summary(context, &letters).await?, 0);
        let left_out = if matches!(self, Self::Redrive(_)) { replayed } else { 0 };
        if left_out > 0 {
            let count = display::format_number(left_out);
            context.output.print_message(format!("{count} of them will be left out, as a later replay has delivered their entries again."));
        }
        let mut result = Ok(());
        if selected > left_out && confirmation.confirm(context, prompt)? {
            result = self.apply_in_batches(&group, &letters, selected, &mut applied_count).await;
            context.output.print_message(format!(
                "{past_tense} {}.",
                display::format_count(applied_count, "dead letter")
            ));
        }
        let result =
            result.map_err(|error| error.append("repeat the command for the rest").into_partial());
        result.and(context.output.print_result(
            &json!({ "selected": selected, "replayed": replayed, key: applied_count }),
        ))
    }

    async fn apply(self, group: &Group, batch: &[DeadLetter]) -> CliResult<u64> {
        Ok(match self {
            Self::Redrive(_) => group.redrive(batch).await?,
            Self::Purge => group.purge(batch).await?,
        })
    }

    /// Each batch is atomic. Ctrl-C takes effect between batches, so that the count is exact.
    async fn apply_in_batches(
        self,
        group: &Group,
        letters: &DeadLetters,
        total: u64,
        applied_count: &mut u64,
    ) -> CliResult {
        let (max_batch_len, interval_per_letter) = match self {
            Self::Redrive(Some(rate)) => {
                (rate.get() as usize / 10, Duration::from_secs(1) / rate.get())
            }
            _ => (usize::MAX, Duration::ZERO),
        };
        let (mut steps, bar, mut next_deadline) =
            (letters.steps(max_batch_len), output::create_progress_bar(total), Instant::now());
        let mut interrupt = pin!(tokio::signal::ctrl_c().then(|result| async move {
            if result.is_err() {
                future::pending::<()>().await;
            }
        }));
        while let Some(batch) = steps.try_next().await? {
            tokio::select! {
                biased;
                () = &mut interrupt => return Err(ExitStatus::Unfinished.with_message("interrupted")),
                () = sleep_until(next_deadline) => {}
            }
            // A delay is not followed by a burst.
            next_deadline = Instant::now() + interval_per_letter * batch.len() as u32;
            *applied_count += self.apply(group, &batch).await?;
            bar.inc(batch.len() as u64);
        }
        Ok(())
    }
}

/// Prints the number of dead letters and their most frequent causes, and returns that number and how
/// many of them a replay has delivered again.
async fn print_summary(context: &Context, letters: &DeadLetters) -> CliResult<(u64, u64)> {
    let mut replayed_count = 0;
    let (mut total, mut causes, mut list) = (0, HashMap::<_, u64>::new(), letters.list());
    while let Some(letter) = list.try_next().await? {
        total += 1;
        replayed_count += u64::from(letter.is_replayed);
        let cause = display::truncate(&letter.cause, 100);
        if causes.len() < MAX_COUNTED_CAUSES || causes.contains_key(&cause) {
            *causes.entry(cause).or_default() += 1;
        }
    }
    let mut causes: Vec<_> = causes.into_iter().collect();
    causes.sort_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
    causes.truncate(MAX_PRINTED_CAUSES);
    let others = total - causes.iter().map(|(_, count)| count).sum::<u64>();
    causes.extend((others > 0).then(|| ("(other causes)".into(), others)));
    context.output.print_message(match total {
        0 => NO_MATCH_MESSAGE.into(),
        _ => format!("Selected {}:", display::format_count(total, "dead letter")),
    });
    for (cause, count) in causes {
        context.output.print_message(format!("{:>9}  {cause}", display::format_number(count)));
    }
    Ok((total, replayed_count))
}

/// A [`DeadLetter`] as the tool reports it.
#[derive(Serialize)]
struct DeadLetterRow {
    stream: String,
    id: EntryId,
    #[serde(skip)]
    letter_id: EntryId,
    dead_since: Option<String>,
    attempts: u32,
    cause: String,
    replayed: bool,
    /// In the input format of `publish`.
    entry: Line,
}

impl DeadLetterRow {
    fn new(letter: DeadLetter) -> Self {
        let DeadLetter {
            id, letter_id, group, attempts, cause, entry, is_replayed: replayed, ..
        } = letter;
        let (stream, dead_since) =
            (group.stream().into(), display::format_timestamp(letter_id.time()));
        Self {
            stream,
            id,
            letter_id,
            dead_since,
            attempts,
            cause,
            replayed,
            entry: Line::new(Some(id), entry),
        }
    }
}

impl Row for DeadLetterRow {
    const HEADER: &[&str] = &["STREAM", "ID", "DEAD SINCE", "ATTEMPTS", "CAUSE"];

    fn to_cells(&self) -> Vec<String> {
        vec![
            self.stream.clone(),
            self.id.to_string(),
            display::format_time(self.letter_id.time()),
            self.attempts.to_string(),
            display::truncate(&self.cause, 100),
        ]
    }
}
