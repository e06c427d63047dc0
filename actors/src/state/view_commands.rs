//! What a view's coordinator asks of its worker, which does it between two deliveries.

use tokio::sync::oneshot;

use crate::types::{DecodedState, EntryId, StateEncoder};

pub(crate) enum ViewCommand {
    /// Copy the actor's state. The reply is `None` while that has no exact position.
    Capture(oneshot::Sender<Option<Result<CapturedState, String>>>),
    /// Give this state, or none, to an actor that has had no entry. An error is a panic.
    Restore(Option<DecodedState>, oneshot::Sender<Result<(), String>>),
}

pub(crate) struct CapturedState {
    pub encoder: StateEncoder,
    /// For each source, the last entry that it includes.
    pub positions: Vec<EntryId>,
    /// How many entries the actor has applied since it was restored.
    pub applied_count: u64,
}
