//! Saving one snapshot: take the lock, copy the state, store its chunks, and list it in one step.

use std::convert::Infallible;
use std::future::poll_fn;
use std::time::Instant;

use tokio::time::sleep;

use super::context::{Lineage, ViewContext};
use super::encoding::{CHUNK_BYTES, encode_state};
use crate::policy::SnapshotPolicy;
use crate::state::{CapturedState, ViewCommand};
use crate::store::{CatalogUpdate, PositionFence, Registration, StoreError, views};
use crate::types::{History, IdRange, SnapshotInfo, StateDecoder};

#[derive(Debug, thiserror::Error)]
pub(super) enum SaveError {
    /// Another replica is saving or has saved, or the state has no exact position at the moment.
    #[error("it was postponed")]
    Postponed,
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("{0}")]
    Failed(String),
}

pub(super) struct Save<'a> {
    pub view: &'a ViewContext,
    pub lineage: &'a Lineage,
    pub policy: SnapshotPolicy,
    pub decoder: StateDecoder,
}

impl Save<'_> {
    /// Saves the actor's state, unless a save has begun after the one with the id `last_id`.
    pub async fn run(&self, last_id: u64) -> Result<SnapshotInfo, SaveError> {
        let started_at = Instant::now();
        let id = self.acquire_lock(last_id).await?;
        let result = tokio::select! {
            result = self.store_chunks(id) => result,
            Err(error) = self.keep_lock(id) => Err(error),
        };
        let result = match result {
            Ok(snapshot) => {
                let save_millis = started_at.elapsed().as_millis() as u64;
                self.commit(SnapshotInfo { save_millis, ..snapshot }).await
            }
            error => error,
        };
        if result.is_err() {
            // If this fails too, the lock expires.
            let _ = self.update_lock(id, |_| 0).await;
        }
        result
    }

    fn get_lock_expiry(&self, registration: &Registration) -> u64 {
        registration.get_millis() + self.view.settings.lease.as_millis() as u64
    }

    async fn acquire_lock(&self, last_id: u64) -> Result<u64, SaveError> {
        let change = |registration: &Registration,
                      CatalogUpdate { catalog, .. }: &mut CatalogUpdate| {
            let is_free = !registration.is_locked() && catalog.last_id == last_id;
            catalog.last_id = registration.get_millis().max(last_id + 1);
            catalog.locked_until = self.get_lock_expiry(registration);
            is_free && catalog.generation == self.lineage.generation
        };
        let catalog =
            views::update_catalog(&*self.view.store, &self.view.sources[0].registration, change)
                .await?;
        Ok(catalog.ok_or(SaveError::Postponed)?.last_id)
    }

    async fn update_lock(
        &self,
        id: u64,
        get_expiry: impl Fn(&Registration) -> u64,
    ) -> Result<(), SaveError> {
        let change = |registration: &Registration,
                      CatalogUpdate { catalog, .. }: &mut CatalogUpdate| {
            std::mem::replace(&mut catalog.locked_until, get_expiry(registration)) > 0
                && catalog.last_id == id
        };
        let catalog =
            views::update_catalog(&*self.view.store, &self.view.sources[0].registration, change)
                .await?;
        catalog
            .map(drop)
            .ok_or_else(|| SaveError::Failed("its lock expired, or the view was reset".into()))
    }

    async fn keep_lock(&self, id: u64) -> Result<Infallible, SaveError> {
        loop {
            sleep(self.view.settings.lease / 4).await;
            self.update_lock(id, |registration| self.get_lock_expiry(registration)).await?;
        }
    }

    async fn store_chunks(&self, id: u64) -> Result<SnapshotInfo, SaveError> {
        let ViewContext { sources, store, .. } = self.view;
        let captured = self
            .view
            .send_command(ViewCommand::Capture)
            .await
            .flatten()
            .ok_or(SaveError::Postponed)?;
        let CapturedState { encoder, positions, applied_count } =
            captured.map_err(SaveError::Failed)?;
        let encoded = encode_state(encoder, self.decoder, self.policy.max_bytes)
            .await
            .map_err(SaveError::Failed)?;
        let chunks = encoded.bytes.chunks(CHUNK_BYTES);
        let chunk_count = chunks.len() as u32;
        for (index, chunk) in (0..).zip(chunks) {
            store.write_chunk(&sources[0].registration, (id, index), chunk).await?;
        }
        // No replay after this snapshot would publish them again.
        for (source, position) in sources.iter().zip(&positions) {
            poll_fn(|task| source.state.poll_written(task, *position)).await;
        }
        Ok(SnapshotInfo {
            id,
            version: self.decoder.version,
            positions: sources
                .iter()
                .map(|source| source.get_key().into())
                .zip(positions)
                .collect(),
            entry_count: self.lineage.restored_count + applied_count,
            state_bytes: encoded.state_bytes,
            stored_bytes: encoded.bytes.len() as u64,
            chunk_count,
            checksum: encoded.checksum,
            saved_by: self.view.name_prefix.clone(),
            is_partial: self
                .view
                .list_statuses()
                .iter()
                .any(|status| status.history == History::Missing),
            ..SnapshotInfo::default()
        })
    }

    /// Lists `snapshot` in each source's catalog. It is visible once the first source has it.
    async fn commit(&self, snapshot: SnapshotInfo) -> Result<SnapshotInfo, SaveError> {
        let ViewContext { sources, store, settings, .. } = self.view;
        for (index, source) in sources.iter().enumerate().rev() {
            // A rejoin that finds a rollback ends the round before its member's name is visible.
            let member = source.reporter.get_health().member.unwrap_or_default();
            if source.state.get_status().round != self.lineage.rounds[index] {
                return Err(SaveError::Postponed);
            }
            let position = snapshot.get_position(source.get_key());
            let change = |registration: &Registration, update: &mut CatalogUpdate| {
                let stream = &registration.group_state.stream;
                let after = self.lineage.verified_positions[index];
                let is_whole =
                    stream.get_history(IdRange { after, ..IdRange::ALL }) != History::Missing;
                update.max_first = stream
                    .first
                    .filter(|_| !settings.accept_missing_history)
                    .map(|first| first.max(after));
                update.fence = Some(PositionFence {
                    group: source.reporter.get_group().clone(),
                    member: member.clone(),
                    position,
                });
                let catalog = &mut update.catalog;
                catalog.config.has_snapshots = true;
                let has_lock = index > 0
                    || (std::mem::take(&mut catalog.locked_until) > 0
                        && catalog.last_id == snapshot.id);
                if index == 0 {
                    self.policy.add_snapshot(catalog, snapshot.clone());
                    update.chunks = Some((snapshot.id, snapshot.chunk_count));
                    update.cursor = catalog.select_cursor(source.get_key());
                } else {
                    catalog.snapshots.push(snapshot.clone());
                    update.cursor = update.cursor.min(position.previous());
                }
                has_lock && (is_whole || settings.accept_missing_history)
            };
            if views::update_catalog(&**store, &source.registration, change).await?.is_none() {
                let cause = format!(
                    "its lock or lease ended, or stream {:?} lost entries, during the save",
                    source.get_key()
                );
                return Err(SaveError::Failed(cause));
            }
        }
        Ok(snapshot)
    }
}
