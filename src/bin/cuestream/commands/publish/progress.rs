//! Tracks which lines are published, so that an error can name the line to resume from.

use cuestream::{EntryId, PublishError, Written};
use serde_json::{Value, json};

use crate::display;
use crate::error::{CliError, CliResult, ExitStatus, append_sources};

#[derive(Default)]
pub struct PublishProgress {
    /// The number of published entries.
    pub entries: u64,
    /// Every line before this one has been processed.
    pub next_line: u64,
    /// Later lines in the batch of a failed line that were published, or may have been.
    also_published: Vec<u64>,
    maybe_published: Vec<u64>,
}

impl PublishProgress {
    /// Records the result of publishing the lines with these numbers.
    pub fn record(&mut self, lines: &[u64], sent: Result<Vec<EntryId>, PublishError>) -> CliResult {
        let Err(error) = sent else {
            self.entries += lines.len() as u64;
            self.next_line = lines.last().map_or(self.next_line, |last| last + 1);
            return Ok(());
        };
        let mut failed = None;
        for (&line, written) in lines.iter().zip(error.written()) {
            match written {
                Written::Yes(_) => {
                    self.entries += 1;
                    self.also_published.extend(failed.map(|_| line));
                    continue;
                }
                Written::Maybe => self.maybe_published.push(line),
                Written::No => {}
            }
            failed.get_or_insert(line);
        }
        self.next_line = failed.unwrap_or(self.next_line);
        let message = format!("line {}: {}", self.next_line, error.cause());
        Err(ExitStatus::Failed.with_message(append_sources(message, &error)))
    }

    /// Appends to `error` which lines were and were not published.
    pub fn annotate_error(&self, error: CliError) -> CliError {
        if self.entries == 0 && self.maybe_published.is_empty() {
            return error.append("nothing was published");
        }
        let (next, before) = (self.next_line, self.entries - self.also_published.len() as u64);
        let mut text =
            format!("published: {} before line {next}", display::format_count(before, "entry"));
        for (lines, label) in
            [(&self.also_published, "also published"), (&self.maybe_published, "perhaps published")]
        {
            if !lines.is_empty() {
                text += &format!("; {label}: lines {}", format_ranges(lines));
            }
        }
        text += &match self.also_published.is_empty() && self.maybe_published.is_empty() {
            true => format!("; not published: the rest; resume with --from-line {next}"),
            false => "; not published: the rest".into(),
        };
        error.append(text).into_partial()
    }

    pub fn to_json(&self, dry_run: bool, complete: bool) -> Value {
        match (dry_run, complete) {
            (true, _) => json!({ "published": 0, "checked": self.entries }),
            (false, true) => json!({ "published": self.entries }),
            (false, false) => json!({
                "published": self.entries,
                "next_line": self.next_line,
                "also_published": self.also_published,
                "perhaps_published": self.maybe_published,
            }),
        }
    }
}

/// Such as `3, 5-9`.
fn format_ranges(lines: &[u64]) -> String {
    let runs = lines.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    runs.collect::<Vec<_>>().join(", ")
}
