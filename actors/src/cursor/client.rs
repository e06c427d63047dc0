//! One group in one store.

use std::sync::Arc;

use crate::store::{GroupState, Store, StoreError};
use crate::types::{Epoch, Error, GroupId, Refusal, Result};

/// How long a change that may have been committed is pursued through an outage.
pub(super) const OUTAGE_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(20);

#[derive(Clone)]
pub(super) struct GroupClient {
    pub store: Arc<dyn Store>,
    pub group: GroupId,
}

impl GroupClient {
    /// The state of the group, with the changes after `since`.
    pub async fn describe_group(&self, since: Option<Epoch>) -> Result<GroupState> {
        let state = self.store.describe_group(&self.group, since).await;
        state
            .map_err(|cause| self.wrap_error(cause))?
            .ok_or_else(|| Error::NoSuchGroup(self.group.clone()))
    }

    pub fn wrap_error(&self, cause: StoreError) -> Error {
        Error::store(&self.group)(cause)
    }

    pub fn refuse(&self, reason: Refusal) -> Error {
        let view = self.group.to_declared().filter(|_| self.group.is_registration());
        Error::SeekRefused { group: view.unwrap_or_else(|| self.group.clone()), reason }
    }
}
