//! How a store request can fail.

use std::error::Error;
use std::fmt;
use std::sync::Arc;

/// A failed command, by what the caller may conclude from it. The text never holds a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    /// The server could not be reached, so the command did not run.
    #[error(transparent)]
    Unreachable(Cause),
    /// The command was sent and no reply came. It may have run.
    #[error(transparent)]
    Interrupted(Cause),
    /// The server rejected the command, for a reason that may be transient.
    #[error(transparent)]
    Refused(Cause),
    /// The command cannot succeed until the configuration or the server changes.
    #[error(transparent)]
    Misconfigured(Cause),
}

impl StoreError {
    /// Whether the command may have taken effect despite the error.
    pub fn may_have_run(&self) -> bool {
        matches!(self, Self::Interrupted(_))
    }

    /// Whether the server replied with an error, so that the command is known not to have run.
    pub(crate) fn is_rejection(&self) -> bool {
        matches!(self, Self::Refused(_) | Self::Misconfigured(_))
    }
}

/// An error message, with the lower-level error as its [`source`](Error::source) if there is one.
///
/// It dereferences to the message, and two causes are equal if their messages are.
#[derive(Clone)]
pub struct Cause {
    message: String,
    source: Option<Arc<dyn Error + Send + Sync>>,
}

impl Cause {
    /// A `message` that describes `source`.
    pub fn new(
        message: impl Into<String>,
        source: impl Into<Box<dyn Error + Send + Sync>>,
    ) -> Self {
        Self { message: message.into(), source: Some(source.into().into()) }
    }
}

impl From<String> for Cause {
    fn from(message: String) -> Self {
        Self { message, source: None }
    }
}

impl From<&str> for Cause {
    fn from(message: &str) -> Self {
        message.to_owned().into()
    }
}

impl std::ops::Deref for Cause {
    type Target = str;

    fn deref(&self) -> &str {
        &self.message
    }
}

impl PartialEq for Cause {
    fn eq(&self, other: &Self) -> bool {
        self.message == other.message
    }
}

impl Eq for Cause {}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.message.fmt(f)
    }
}

impl fmt::Debug for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.message.fmt(f)
    }
}

impl Error for Cause {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.source.as_deref().map(|source| source as _)
    }
}
