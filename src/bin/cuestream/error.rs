//! Command errors and their exit codes.

use std::fmt::Display;
use std::io;
use std::process::ExitCode;

use cuestream::Error;

pub const EXIT_CODES: &str = "Exit codes: 0 done, 1 failed, 2 bad arguments or input, 3 not found, \
                              4 refused or declined, 5 unfinished or in doubt.";

pub type CliResult<T = ()> = Result<T, CliError>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExitStatus {
    /// The reader of standard output closed the pipe.
    PipeClosed = 0,
    Failed = 1,
    Usage = 2,
    NotFound = 3,
    /// Nothing has changed.
    Refused = 4,
    /// Something has changed, or may have.
    Unfinished = 5,
}

impl ExitStatus {
    pub fn with_message(self, message: impl Into<String>) -> CliError {
        CliError { status: self, message: message.into() }
    }

    /// An error with the message `context`, followed by `error` and its sources.
    pub fn caused_by(self, context: impl Display, error: &dyn std::error::Error) -> CliError {
        self.with_message(format!("{context}: {}", format_error_chain(error)))
    }
}

impl From<ExitStatus> for ExitCode {
    fn from(status: ExitStatus) -> Self {
        Self::from(status as u8)
    }
}

#[derive(Debug)]
pub struct CliError {
    pub status: ExitStatus,
    pub message: String,
}

impl CliError {
    pub fn from_output_error(error: io::Error) -> Self {
        let closed = error.kind() == io::ErrorKind::BrokenPipe;
        let status = if closed { ExitStatus::PipeClosed } else { ExitStatus::Failed };
        status.caused_by("cannot write the output", &error)
    }

    /// Appends `detail`: a fix, or the progress before the error.
    pub fn append(self, detail: impl Display) -> Self {
        self.status.with_message(format!("{}; {detail}", self.message))
    }

    /// The same error, marked as occurring after part of the work was done.
    pub fn into_partial(self) -> Self {
        ExitStatus::Unfinished.with_message(self.message)
    }
}

impl From<Error> for CliError {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::NoSuchGroup(_) | Error::NoSuchStream(_) => ExitStatus::NotFound,
            Error::Invalid(_)
            | Error::SeekRefused { .. }
            | Error::TrimRefused { removed: 0, .. } => ExitStatus::Refused,
            Error::SeekInDoubt { .. }
            | Error::SeekUnconfirmed { .. }
            | Error::TrimRefused { .. } => ExitStatus::Unfinished,
            _ => ExitStatus::Failed,
        };
        status.with_message(format_error_chain(&error))
    }
}

/// The message of `error`, followed by its sources.
pub fn format_error_chain(error: &dyn std::error::Error) -> String {
    append_sources(error.to_string(), error)
}

/// Appends to `message` each source of `error` that it does not already contain.
pub fn append_sources(message: String, error: &dyn std::error::Error) -> String {
    let sources = std::iter::successors(error.source(), |source| source.source());
    sources.map(ToString::to_string).fold(message, |message, source| {
        if message.contains(&source) { message } else { format!("{message}: {source}") }
    })
}

#[test]
fn each_source_is_printed_once() {
    use cuestream::{Cause, StoreError};
    let format_with = |message: &str| {
        let cause = Cause::new(message, Cause::new("handshake failed", "bad certificate"));
        CliError::from(Error::store(&"stream")(StoreError::Unreachable(cause))).message
    };
    let expected = "stream: cannot connect: handshake failed: bad certificate";
    assert_eq!(format_with("cannot connect"), expected);
    assert_eq!(format_with("cannot connect: handshake failed"), expected);
}
