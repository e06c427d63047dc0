//! Listing, reading and deleting a view's snapshots.

use cuestream_actors::store::{Catalog, StoreResult, partition, views};
use cuestream_actors::{SnapshotInfo, read_state_bytes};
use serde::de::DeserializeOwned;

use super::group::Group;
use crate::codec::state::decode_state;
use crate::{Error, GroupId, Result};

impl Group {
    /// The snapshots of the view, oldest first, each with the key of its stream or partition.
    pub async fn snapshots(&self) -> Result<Vec<(String, SnapshotInfo)>> {
        let catalogs = self.list_catalogs().await?.into_iter();
        let snapshots = catalogs.flat_map(|(view, catalog)| {
            catalog.snapshots.into_iter().map(move |it| (view.stream().into(), it))
        });
        Ok(snapshots.collect())
    }

    /// The state in a snapshot that [`snapshots`](Self::snapshots) has listed.
    pub async fn read_snapshot<T: DeserializeOwned>(&self, snapshot: &SnapshotInfo) -> Result<T> {
        let (view, _) = self.find_catalog(snapshot).await?;
        let bytes = read_state_bytes(&*self.backend, &view, snapshot)
            .await
            .map_err(Error::store(self.id()))?;
        let state =
            bytes.map_or(Err("it is damaged".into()), |mut reader| decode_state(&mut reader));
        state.map_err(|cause| {
            Error::Invalid(format!(
                "{}: snapshot {} cannot be read, as {cause}",
                self.id(),
                snapshot.id
            ))
        })
    }

    /// Deletes a snapshot that [`snapshots`](Self::snapshots) has listed, permanently. If it was the
    /// last and the stream has been trimmed, the view can start only once a running replica has
    /// saved another.
    pub async fn delete_snapshot(&self, snapshot: &SnapshotInfo) -> Result<()> {
        let (view, catalog) = self.find_catalog(snapshot).await?;
        for key in &catalog.config.sources {
            let source = GroupId::new(key, view.name());
            views::remove_snapshots(&*self.backend, &source, |id| id == snapshot.id)
                .await
                .map_err(Error::store(self.id()))?;
        }
        Ok(())
    }

    /// Partitions can give their snapshots the same id, so the positions' keys select the catalog.
    async fn find_catalog(&self, snapshot: &SnapshotInfo) -> Result<(GroupId, Catalog)> {
        let mut catalogs = self.list_catalogs().await?.into_iter();
        let found = catalogs.find(|(view, catalog)| {
            snapshot.positions.contains_key(view.stream()) && catalog.contains(snapshot.id)
        });
        found
            .ok_or_else(|| Error::Invalid(format!("{} has no snapshot {}", self.id(), snapshot.id)))
    }

    /// For each partition, the registration on the view's first source, and its catalog.
    async fn list_catalogs(&self) -> Result<Vec<(GroupId, Catalog)>> {
        let (store, mut catalogs) = (&*self.backend, Vec::new());
        let declared = self.id().to_declared().filter(|_| !self.private_subscriptions.is_empty());
        let view = declared.as_ref().unwrap_or(self.id()).to_registration();
        let read_all = async {
            for view in partition::list_groups(store, &view).await? {
                let Some(registration) = store.read_registration(&view).await? else { continue };
                let first = GroupId::new(
                    registration.catalog.config.sources.first().map_or(view.stream(), |key| key),
                    view.name(),
                );
                let registration = if first == view {
                    Some(registration)
                } else {
                    store.read_registration(&first).await?
                };
                catalogs.extend(registration.map(|it| (first, it.catalog)));
            }
            StoreResult::Ok(())
        };
        read_all.await.map_err(Error::store(self.id()))?;
        if catalogs.is_empty() {
            self.describe_partitions(None).await?;
        }
        Ok(catalogs)
    }
}
