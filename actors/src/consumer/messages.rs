//! The messages that the consumer's actors send to each other.

use std::sync::Arc;
use std::time::Duration;

use actix::Message;
use tokio::sync::oneshot;

use crate::store::{GroupState, StoreError};

/// Why a member cannot continue under its name.
#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum Fault {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("the lease expired, or the group was deleted")]
    LeaseExpired,
    #[error(
        "the group's log does not continue from the last change seen; Redis may have failed over"
    )]
    Diverged,
    #[error("{0}")]
    Panic(String),
}

/// To the member: the epoch may have changed. It renews its lease, applies the group's log, and
/// then replies. If the renewal fails, it stops all its children instead.
#[derive(Message)]
#[rtype(result = "()")]
pub(super) struct EpochChanged(pub oneshot::Sender<()>);

/// To the member: a child has stopped with this fault.
#[derive(Message)]
#[rtype(result = "()")]
pub(super) struct ChildFailed(pub Fault);

/// To recovery: the state of the group at a join or renewal.
#[derive(Message)]
#[rtype(result = "()")]
pub(super) struct GroupChanged(pub Arc<GroupState>);

/// To recovery: a delayed retry is due after this time.
#[derive(Message)]
#[rtype(result = "()")]
pub(super) struct RetryScheduled(pub Duration);
