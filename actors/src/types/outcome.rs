//! Handler outcomes and their effects.

use std::borrow::Borrow;
use std::fmt::{self, Display};
use std::time::Duration;

use actix::dev::{MessageResponse, OneshotSender};
use actix::{Actor, Message};

use crate::Writes;
use crate::types::OutgoingEntry;

/// Causes are stored with every copy, so their length is bounded.
const MAX_CAUSE_BYTES: usize = 2048;

/// Removes the middle of a long cause, as errors quote the value between its location and the reason.
pub(crate) fn truncate_cause(mut cause: String) -> String {
    const GAP: &str = " ... ";
    if cause.len() > MAX_CAUSE_BYTES {
        let half = (MAX_CAUSE_BYTES - GAP.len()) / 2;
        let middle = cause.floor_char_boundary(half)..cause.ceil_char_boundary(cause.len() - half);
        cause.replace_range(middle, GAP);
    }
    cause
}

/// A handler's outcome for an entry, or for each entry of a batch.
#[derive(Clone, PartialEq, Eq)]
#[must_use = "return the outcome from the handler"]
pub struct HandlerOutcome(pub(crate) Option<Box<OutcomeKind>>);

/// Any outcome but a plain ack, which is by far the most common and is kept to one word.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum OutcomeKind {
    Write(Writes),
    Retry { after: Option<Duration>, cause: String },
    Reject(String),
    Each(Vec<HandlerOutcome>),
    HandledFirst(usize),
    FailedAt(usize, String),
    Unavailable(String),
}

/// An entry to publish in one step with an ack; see [`HandlerOutcome::ack_and_publish`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FollowUp(#[doc(hidden)] pub OutgoingEntry);

impl HandlerOutcome {
    fn from_kind(kind: OutcomeKind) -> Self {
        Self(Some(Box::new(kind)))
    }

    /// The entry is handled.
    pub const fn ack() -> Self {
        Self(None)
    }

    /// The entry is handled, and these entries are published in one atomic step with its ack,
    /// only if that ack applies. On a cluster, a follow-up for another hash slot is written
    /// before the ack, at least once.
    pub fn ack_and_publish(follow_ups: impl IntoIterator<Item = FollowUp>) -> Self {
        Self::ack().and_publish(follow_ups)
    }

    /// The entry is handled, and the commands of `pipeline` run in one atomic step with its ack,
    /// only if that ack applies. So they run once for each entry, whatever crashes.
    ///
    /// Redis does not roll back. If a command fails, those before it stay applied, the rest do not
    /// run, and the entry becomes a dead letter that names the command. So does an entry with a
    /// command that blocks or that scripts may not run or, on a cluster, with a key outside the
    /// stream's hash slot; then none of its commands runs.
    pub fn ack_and_execute(pipeline: impl Borrow<redis::Pipeline>) -> Self {
        Self::ack().and_execute(pipeline)
    }

    /// Adds follow-ups to an ack, as in [`ack_and_publish`](Self::ack_and_publish). They are
    /// published after its commands, unless one fails. Any other outcome is returned unchanged.
    pub fn and_publish(self, follow_ups: impl IntoIterator<Item = FollowUp>) -> Self {
        self.update_writes(|writes| writes.follow_ups.extend(follow_ups.into_iter().map(|it| it.0)))
    }

    /// Adds commands to an ack, as in [`ack_and_execute`](Self::ack_and_execute). Any other
    /// outcome is returned unchanged.
    pub fn and_execute(self, pipeline: impl Borrow<redis::Pipeline>) -> Self {
        match pipeline.borrow() {
            pipeline if pipeline.is_empty() => self,
            pipeline => self.update_writes(|writes| {
                writes.commands = Some(writes.commands.take().unwrap_or_default().chain(pipeline))
            }),
        }
    }

    fn update_writes(self, change: impl FnOnce(&mut Writes)) -> Self {
        let mut kind = self.0.unwrap_or_else(|| Box::new(OutcomeKind::Write(Writes::default())));
        let OutcomeKind::Write(writes) = &mut *kind else { return Self(Some(kind)) };
        change(writes);
        Self((*writes != Writes::default()).then_some(kind))
    }

    /// The attempt failed; try again after the subscription's backoff.
    pub fn retry() -> Self {
        Self::from_kind(OutcomeKind::Retry {
            after: None,
            cause: "the handler asked for a retry".into(),
        })
    }

    /// The attempt failed; try again after `delay`.
    pub fn retry_after(delay: Duration) -> Self {
        // A century is effectively infinite, and overflows no clock.
        let after = Some(delay.min(Duration::from_hours(100 * 365 * 24)));
        Self::from_kind(OutcomeKind::Retry {
            after,
            cause: "the handler asked for a later retry".into(),
        })
    }

    /// The entry can never be handled; it goes to the dead letters at once.
    pub fn reject() -> Self {
        Self::from_kind(OutcomeKind::Reject("the handler rejected it".into()))
    }

    /// One outcome for each entry of a batch, in the batch's order.
    pub fn each(outcomes: impl IntoIterator<Item = impl Into<Self>>) -> Self {
        Self::from_kind(OutcomeKind::Each(outcomes.into_iter().map(Into::into).collect()))
    }

    /// The first `count` entries of a batch are handled. The others come again, and use no attempt.
    #[doc(hidden)]
    pub fn handled_first(count: usize) -> Self {
        Self::from_kind(OutcomeKind::HandledFirst(count))
    }

    /// Nothing of a batch was applied, as its entry at `index` failed. The entries before that one
    /// are the next batch. If there are none, it uses an attempt.
    #[doc(hidden)]
    pub fn failed_at(index: usize, cause: impl Display) -> Self {
        Self::from_kind(OutcomeKind::FailedAt(index, truncate_cause(format!("{cause:#}"))))
    }

    /// The database failed, and not an entry. All come again after a backoff, and use no attempt.
    #[doc(hidden)]
    pub fn unavailable(cause: impl Display) -> Self {
        Self::from_kind(OutcomeKind::Unavailable(truncate_cause(format!("{cause:#}"))))
    }

    /// Sets the cause of a retry or a rejection. A dead letter keeps 2 KiB of it.
    pub fn because(mut self, reason: impl Display) -> Self {
        if let Some(OutcomeKind::Retry { cause, .. } | OutcomeKind::Reject(cause)) =
            self.0.as_deref_mut()
        {
            *cause = truncate_cause(format!("{reason:#}"));
        }
        self
    }
}

impl fmt::Debug for HandlerOutcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Some(kind) => kind.fmt(f),
            None => f.write_str("Ack"),
        }
    }
}

impl From<Result<(), HandlerOutcome>> for HandlerOutcome {
    fn from(result: Result<(), HandlerOutcome>) -> Self {
        result.err().unwrap_or(Self::ack())
    }
}

/// `Err` is a retry that keeps the error's text.
impl<E: Display> From<Result<(), E>> for HandlerOutcome {
    fn from(result: Result<(), E>) -> Self {
        result.map(|()| Self::ack()).into()
    }
}

/// `Err` is a retry that keeps the error's text.
impl<E: Display> From<Result<HandlerOutcome, E>> for HandlerOutcome {
    fn from(result: Result<HandlerOutcome, E>) -> Self {
        result.unwrap_or_else(|error| Self::retry().because(error))
    }
}

impl From<Vec<HandlerOutcome>> for HandlerOutcome {
    fn from(outcomes: Vec<HandlerOutcome>) -> Self {
        Self::from_kind(OutcomeKind::Each(outcomes))
    }
}

impl<A: Actor, M: Message<Result = Self>> MessageResponse<A, M> for HandlerOutcome {
    fn handle(self, _: &mut A::Context, reply: Option<OneshotSender<Self>>) {
        if let Some(reply) = reply {
            let _ = reply.send(self);
        }
    }
}

/// What a function handler may return.
#[diagnostic::on_unimplemented(
    message = "a handler cannot return `{Self}`",
    note = "return `HandlerOutcome`, `Result<(), HandlerOutcome>`, or `Result<(), E>` with an `E` that implements `Display`"
)]
pub trait IntoOutcome {
    /// Converts the value to an outcome.
    fn into_outcome(self) -> HandlerOutcome;
}

macro_rules! outcomes {
    ($([$($generics:tt)*] $kind:ty;)*) => {$(
        #[diagnostic::do_not_recommend]
        impl<$($generics)*> IntoOutcome for $kind {
            fn into_outcome(self) -> HandlerOutcome {
                self.into()
            }
        }
    )*};
}

outcomes! {
    [] HandlerOutcome;
    [] Vec<HandlerOutcome>;
    [] Result<(), HandlerOutcome>;
    [E: Display] Result<(), E>;
    [E: Display] Result<HandlerOutcome, E>;
}

/// What a settlement does with an entry.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    /// It was handled.
    Ack,
    /// It was handled, in a delivery with commands or follow-ups. The first of a batch carries them all.
    Write(Writes),
    /// It was skipped, or is a duplicate that a view must not see.
    Release,
    /// It was trimmed from the stream before it was handled.
    Lost,
    /// It is retried after this delay, and failed with this cause.
    Retry(Duration, String),
    /// It is a dead letter, with this cause.
    Dead(String),
}
