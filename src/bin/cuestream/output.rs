//! All output. Control characters are escaped, and passwords in URLs are redacted.

use std::borrow::Cow;
use std::io::{self, Write};
use std::pin::pin;

use futures_util::{Stream, StreamExt};
use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;

use crate::error::{CliError, CliResult};

/// A long list is printed in pages of this many rows, so that it need not fit in memory.
const PAGE_ROW_COUNT: usize = 1000;

/// Standard output, as text or as JSON.
#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

/// A list item: a JSON object, or a row of a table.
pub trait Row: Serialize {
    const HEADER: &[&str];

    fn to_cells(&self) -> Vec<String>;
}

impl Output {
    /// Prints a human-readable line. Errors are ignored, as a closed pipe must not cancel a change.
    pub fn print_message(self, line: impl AsRef<str>) {
        if self.json {
            return print_diagnostic(line);
        }
        let _ = writeln!(io::stdout(), "{}", escape_unprintable(line.as_ref()));
    }

    /// Prints a command's result with `--json`, and nothing otherwise.
    pub fn print_result(self, value: &impl Serialize) -> CliResult {
        if !self.json {
            return Ok(());
        }
        let mut line = Vec::new();
        write_json_line(&mut line, value)?;
        write_stdout(&line)
    }

    /// Prints `rows`. If there are none, text output is `empty_message`.
    pub async fn print_list<R: Row>(
        self,
        rows: impl Stream<Item = CliResult<R>>,
        empty_message: &str,
    ) -> CliResult {
        let (mut pages, mut header) = (pin!(rows.chunks(PAGE_ROW_COUNT)), Some(R::HEADER));
        while let Some(page) = pages.next().await {
            let (page, header) = (page.into_iter().collect::<CliResult<Vec<_>>>()?, header.take());
            if self.json {
                let mut lines = Vec::new();
                page.iter().try_for_each(|row| write_json_line(&mut lines, row))?;
                write_stdout(&lines)?;
            } else {
                print_table(header, page.iter().map(Row::to_cells))?;
            }
        }
        if header.is_some() && !self.json {
            self.print_message(empty_message);
        }
        Ok(())
    }
}

pub fn write_stdout(bytes: &[u8]) -> CliResult {
    let mut stdout = io::stdout().lock();
    stdout.write_all(bytes).and_then(|()| stdout.flush()).map_err(CliError::from_output_error)
}

pub fn print_table(
    header: Option<&[&str]>,
    rows: impl IntoIterator<Item = Vec<String>>,
) -> CliResult {
    let mut table = comfy_table::Table::new();
    table.load_style(comfy_table::presets::NOTHING).add_rows(header);
    for row in rows {
        table.add_row(row.iter().map(|cell| escape_unprintable(cell)));
    }
    table.column_iter_mut().for_each(|column| _ = column.set_padding((0, 2)));
    write_stdout(format!("{}\n", table.trim_fmt()).as_bytes())
}

/// Prints a line to standard error.
pub fn print_diagnostic(line: impl AsRef<str>) {
    let _ = writeln!(io::stderr(), "{}", escape_unprintable(&redact_password(line.as_ref())));
}

pub fn print_warning(text: impl AsRef<str>) {
    print_diagnostic(format!("warning: {}", text.as_ref()));
}

/// A progress bar on standard error, if that is a terminal.
pub fn create_progress_bar(total: u64) -> ProgressBar {
    let style =
        ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len}, {eta} left {msg}");
    let style = style.unwrap_or_else(|_| ProgressStyle::default_bar());
    ProgressBar::new(total).with_style(style).with_finish(indicatif::ProgressFinish::AndClear)
}

/// Redacts a URL that was passed as the wrong argument and is quoted in an error.
fn redact_password(line: &str) -> Cow<'_, str> {
    let split =
        line.split_once("://").and_then(|(start, rest)| Some((start, rest.rsplit_once('@')?)));
    match split {
        // The URL syntax in the library's hint is not a secret.
        Some((start, (login, end))) if login != "[user:password" => {
            format!("{start}://…@{end}").into()
        }
        _ => line.into(),
    }
}

/// Control characters, and those that reorder or break a line.
fn is_unprintable(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Escapes the characters of `text` that a terminal would interpret.
pub fn escape_unprintable(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for character in text.chars() {
        match is_unprintable(character) {
            true => shown.extend(character.escape_default()),
            false => shown.push(character),
        }
    }
    shown
}

pub fn write_json_line(buffer: &mut Vec<u8>, value: &impl Serialize) -> CliResult {
    let start = buffer.len();
    let written = serde_json::to_writer(&mut *buffer, value);
    // JSON itself escapes only the control characters below the space. Any other is in a string.
    if buffer[start..].iter().fold(0, |max, byte| max.max(*byte)) >= 0x7f {
        let line = buffer.split_off(start);
        escape_json_text(buffer, &String::from_utf8_lossy(&line));
    }
    buffer.push(b'\n');
    written.map_err(|error| CliError::from_output_error(error.into()))
}

fn escape_json_text(buffer: &mut Vec<u8>, text: &str) {
    let mut start = 0;
    for (index, character) in text.char_indices().filter(|(_, each)| is_unprintable(*each)) {
        buffer.extend_from_slice(&text.as_bytes()[start..index]);
        buffer.extend_from_slice(format!("\\u{:04x}", u32::from(character)).as_bytes());
        start = index + character.len_utf8();
    }
    buffer.extend_from_slice(&text.as_bytes()[start..]);
}
