//! The error of a publish, and which of its entries were written.

use std::fmt;

use cuestream_actors::Cause;
use cuestream_actors::store::StoreResult;

use crate::{EntryId, Error};

/// A publish that failed, in whole or in part.
///
/// Its [`source`](std::error::Error::source) is the error of the codec or of the store.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PublishError {
    stream: String,
    cause: Cause,
    written: Vec<Written>,
}

/// Whether an entry is in the stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Written {
    /// It is, under this id.
    Yes(EntryId),
    /// It is not, so it can be published again.
    No,
    /// Its reply was lost, or too few replicas have it. Publishing it again may repeat it.
    Maybe,
}

impl PublishError {
    /// Whether any entry is, or may be, in the stream.
    pub fn may_have_been_written(&self) -> bool {
        self.written.iter().any(|written| *written != Written::No)
    }

    /// The result for each entry, in order.
    pub fn written(&self) -> &[Written] {
        &self.written
    }

    /// The error message of the first entry that failed.
    pub fn cause(&self) -> &str {
        &self.cause
    }

    pub(super) fn unsent(stream: &str, entry_count: usize, cause: Cause) -> Self {
        Self { stream: stream.into(), cause, written: vec![Written::No; entry_count] }
    }

    /// The ids, if every entry was written. An entry that was not sent, because an earlier one
    /// failed, has the result `None`.
    pub(super) fn collect_ids(
        stream: &str,
        mut results: impl Iterator<Item = Option<StoreResult<EntryId>>>,
    ) -> Result<Vec<EntryId>, Self> {
        let mut ids = Vec::with_capacity(results.size_hint().0);
        let first_failure = loop {
            match results.next() {
                Some(Some(Ok(id))) => ids.push(id),
                Some(failure) => break failure,
                None => return Ok(ids),
            }
        };
        let cause = match &first_failure {
            Some(Err(error)) => wrap_error(error.clone()),
            _ => "the store returned too few results".into(),
        };
        let rest = [first_failure].into_iter().chain(results).map(|result| match result {
            Some(Ok(id)) => Written::Yes(id),
            Some(Err(error)) if error.may_have_run() => Written::Maybe,
            _ => Written::No,
        });
        let written = ids.into_iter().map(Written::Yes).chain(rest).collect();
        Err(Self { stream: stream.into(), cause, written })
    }

    fn summarize_results(&self) -> String {
        let count = |kind| self.written.iter().filter(|written| **written == kind).count();
        let (all, no, maybe) = (self.written.len(), count(Written::No), count(Written::Maybe));
        match all {
            _ if no == all => "nothing was written".into(),
            1 => "the entry may have been written".into(),
            _ => format!(
                "{} of {all} entries were written, and {maybe} more may have been",
                all - no - maybe
            ),
        }
    }
}

/// A cause with the message of `error`, and `error` as its source.
pub(super) fn wrap_error(error: impl std::error::Error + Send + Sync + 'static) -> Cause {
    Cause::new(error.to_string(), error)
}

impl fmt::Display for PublishError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { stream, cause, .. } = self;
        write!(f, "cannot publish to stream {stream:?}: {cause}; {}", self.summarize_results())
    }
}

impl std::error::Error for PublishError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        self.cause.source()
    }
}

impl From<PublishError> for Error {
    fn from(error: PublishError) -> Self {
        Self::Publish {
            may_have_been_written: error.may_have_been_written(),
            text: Cause::new(error.to_string(), error),
        }
    }
}
