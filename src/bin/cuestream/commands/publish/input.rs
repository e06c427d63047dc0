//! Reads JSON Lines in UTF-8 or UTF-16, with LF or CRLF.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use serde::de::IgnoredAny;
use serde_json::error::Category;

use crate::error::{CliResult, ExitStatus};
use crate::jsonl::{self, Line};

/// Approximate maximum size of one batch.
const MAX_BATCH_BYTES: usize = 256 << 10;

pub struct Input {
    reader: BufReader<Box<dyn Read>>,
    lines_read: u64,
}

impl Input {
    /// The file, or else standard input. UTF-16 is detected by its byte-order mark.
    pub fn open(file: Option<&Path>) -> CliResult<Self> {
        let source: Box<dyn Read> = match file {
            Some(path) => Box::new(File::open(path).map_err(|error| {
                ExitStatus::Usage.caused_by(format!("cannot open {}", path.display()), &error)
            })?),
            None => Box::new(io::stdin()),
        };
        let text = DecodeReaderBytesBuilder::new().utf8_passthru(true).build(source);
        Ok(Self {
            reader: BufReader::with_capacity(MAX_BATCH_BYTES, Box::new(text)),
            lines_read: 0,
        })
    }

    /// Calls `on_line` for each buffered, non-blank line from number `first` on, so that a slow
    /// pipe delays no line. Returns whether there may be more input.
    pub fn read_batch(
        &mut self,
        first: u64,
        mut on_line: impl FnMut(u64, &str) -> Result<(), String>,
    ) -> CliResult<bool> {
        let mut line = Vec::new();
        loop {
            let number = self.lines_read + 1;
            let line_error = |message: String| {
                ExitStatus::Usage.with_message(format!("line {number}: {message}"))
            };
            line.clear();
            if self
                .reader
                .read_until(b'\n', &mut line)
                .map_err(|error| line_error(error.to_string()))?
                == 0
            {
                return Ok(false);
            }
            self.lines_read = number;
            if number >= first {
                let text = str::from_utf8(&line).map_err(|error| {
                    let column = error.valid_up_to() + 1;
                    line_error(format!(
                        "it is not UTF-8 at column {column}; save the file as UTF-8"
                    ))
                })?;
                // Concatenated files have a byte-order mark each.
                let text = text.trim_start_matches('\u{feff}').trim_end();
                if !text.is_empty() {
                    on_line(number, text).map_err(line_error)?;
                }
            }
            if !self.reader.buffer().contains(&b'\n') {
                return Ok(true);
            }
        }
    }
}

/// Validates `text` as JSON, and returns it without surrounding whitespace.
pub fn parse_payload(text: &str) -> Result<&str, String> {
    serde_json::from_str(text)
        .map(|IgnoredAny| text.trim())
        .map_err(|error| explain_parse_error(text, &error))
}

pub fn parse_entry(text: &str) -> Result<Line, String> {
    if text.trim_start().starts_with('[') {
        return Err("it is a list, and not one object; `jq -c '.[]'` converts it to lines".into());
    }
    serde_json::from_str(text).map_err(|error| explain_parse_error(text, &error))
}

/// The parse error of a line, with its likely cause.
fn explain_parse_error(text: &str, error: &serde_json::Error) -> String {
    let start = text.trim_start();
    let rest = text.get(error.column().saturating_sub(1)..).unwrap_or_default();
    let starts_with_any =
        |text: &str, prefixes: &[&str]| prefixes.iter().any(|prefix| text.starts_with(prefix));
    let hint = match error.classify() {
        Category::Data if !text.contains("\"fields\"") => {
            "if each line is a payload, add --payloads"
        }
        Category::Eof if start == "[" => {
            "if the file is one list, `jq -c '.[]'` converts it to lines"
        }
        Category::Eof => "an entry must be on one line",
        Category::Syntax if starts_with_any(start, &["#", "//", "```"]) => {
            "JSON has no comments or code fences"
        }
        Category::Syntax if starts_with_any(rest, &["NaN", "Infinity"]) => {
            "JSON has no NaN or Infinity"
        }
        Category::Syntax if text.contains('\r') => "lines must end in LF or CRLF, not in CR alone",
        _ => return jsonl::format_parse_error(error),
    };
    format!("{} ({hint})", jsonl::format_parse_error(error))
}
