//! Entries that may have killed a process.
//!
//! Such an entry is first claimed alone, so that the entries read with it are not suspected too.
//! If another process dies with it, it is delivered in isolation: while no other handler runs in
//! the process. Only a death during such a delivery counts against the entry.

use crate::types::PendingKey;

/// How far an isolated delivery has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum IsolationStage {
    /// A worker waits for the other handlers to be suspended.
    Requested,
    Granted,
    Running,
    /// The entry has killed this many processes, and becomes a dead letter instead.
    Denied(u32),
}

#[derive(Debug)]
struct IsolatedDelivery {
    worker: usize,
    entry: PendingKey,
    stage: IsolationStage,
}

#[derive(Debug, Default)]
pub(super) struct Isolation {
    /// The entry that was claimed alone. No claim follows until it is settled or parked.
    suspect: Option<PendingKey>,
    delivery: Option<IsolatedDelivery>,
}

impl Isolation {
    pub fn has_suspect(&self) -> bool {
        self.suspect.is_some()
    }

    pub fn set_suspect(&mut self, entry: PendingKey) {
        self.suspect = Some(entry);
    }

    #[inline]
    pub fn clear_suspect(&mut self, entry: PendingKey) {
        self.suspect.take_if(|suspect| *suspect == entry);
    }

    /// Whether `worker` has requested the current isolated delivery.
    #[inline]
    pub fn is_for_worker(&self, worker: usize) -> bool {
        self.delivery.as_ref().is_some_and(|delivery| delivery.worker == worker)
    }

    /// Requests an isolated delivery, unless another is under way. Returns its stage.
    pub fn request(&mut self, worker: usize, entry: PendingKey) -> IsolationStage {
        let stage = IsolationStage::Requested;
        self.delivery.get_or_insert(IsolatedDelivery { worker, entry, stage });
        self.get_stage(entry).unwrap_or(stage)
    }

    pub fn get_requested(&self) -> Option<PendingKey> {
        let delivery = self.delivery.as_ref()?;
        (delivery.stage == IsolationStage::Requested).then_some(delivery.entry)
    }

    pub fn get_stage(&self, entry: PendingKey) -> Option<IsolationStage> {
        self.delivery
            .as_ref()
            .filter(|delivery| delivery.entry == entry)
            .map(|delivery| delivery.stage)
    }

    pub fn set_stage(&mut self, entry: PendingKey, stage: IsolationStage) {
        if let Some(delivery) = self.delivery.as_mut().filter(|delivery| delivery.entry == entry) {
            delivery.stage = stage;
        }
    }

    pub fn end_delivery(&mut self) {
        self.delivery = None;
    }

    /// Cancels a delivery that has not started. Its worker requests another if it still needs one.
    pub fn cancel_request(&mut self) {
        self.delivery.take_if(|delivery| delivery.stage != IsolationStage::Running);
    }
}
