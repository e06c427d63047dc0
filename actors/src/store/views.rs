//! Operations on a view that take several steps of a store.

use futures_util::future::try_join_all;

use super::partition::list_keys;
use super::{
    Catalog, CatalogUpdate, CreateRequest, Fenced, GroupState, Registration, Store, StoreError,
    StoreResult, ViewConfig,
};
use crate::types::{EntryId, Epoch, GroupId, History, IdRange, Token};

/// How many chunks one step removes.
const REMOVAL_BATCH_SIZE: usize = 32;

/// Applies `change` to the catalog of `view`, again whenever another update came first.
///
/// `change` gets the registration, and an update that changes nothing; it returns whether to send
/// that. The result is the new catalog, or `None` if nothing was stored.
pub async fn update_catalog(
    store: &dyn Store,
    view: &GroupId,
    mut change: impl FnMut(&Registration, &mut CatalogUpdate) -> bool,
) -> StoreResult<Option<Catalog>> {
    loop {
        let Some(registration) = store.read_registration(view).await? else { return Ok(None) };
        let mut update = CatalogUpdate {
            follows: registration.revision.clone(),
            revision: Token::unique(),
            catalog: registration.catalog.clone(),
            cursor: registration.group_state.cursor,
            max_first: None,
            fence: None,
            chunks: None,
        };
        if !change(&registration, &mut update) {
            return Ok(None);
        }
        match store.update_catalog(view, &update).await? {
            Fenced::Done(()) => return Ok(Some(update.catalog)),
            Fenced::Stale => {}
            Fenced::Gone => return Ok(None),
        }
    }
}

/// Creates the registration `view` if it is missing, and stores `config` in it.
pub async fn register(store: &dyn Store, view: &GroupId, config: &ViewConfig) -> StoreResult<()> {
    store.create_group(view, &CreateRequest::after(Some(EntryId::ZERO))).await?;
    let mut other_source = None;
    let change = |_: &Registration, update: &mut CatalogUpdate| {
        let stored = std::mem::replace(&mut update.catalog.config, config.clone());
        other_source =
            stored.sources.first().filter(|key| Some(*key) != config.sources.first()).cloned();
        update.cursor = update.cursor.min(update.catalog.select_cursor(view.stream()));
        stored != *config && other_source.is_none()
    };
    update_catalog(store, view, change).await?;
    other_source.map_or(Ok(()), |key| {
        let message = format!(
            "a view of this name whose first source is {key:?} is registered on stream {:?}; use \
             another group name, or remove that view with `cuestream delete`",
            view.stream()
        );
        Err(StoreError::Misconfigured(message.into()))
    })
}

/// Removes the snapshots that `predicate` selects from `view`, and then their chunks.
pub async fn remove_snapshots(
    store: &dyn Store,
    view: &GroupId,
    predicate: impl Fn(u64) -> bool,
) -> StoreResult<()> {
    let change = |registration: &Registration, update: &mut CatalogUpdate| {
        update.catalog.snapshots.retain(|snapshot| !predicate(snapshot.id));
        update.cursor = update.catalog.select_cursor(view.stream());
        update.catalog != registration.catalog || update.cursor != registration.group_state.cursor
    };
    update_catalog(store, view, change).await?;
    remove_unused_chunks(store, view).await
}

/// Removes the chunks of deleted snapshots, and of saves that have failed or whose replica died.
pub async fn remove_unused_chunks(store: &dyn Store, view: &GroupId) -> StoreResult<()> {
    // A save whose lock has expired could still complete, until that lock is removed.
    let unlock = |registration: &Registration, update: &mut CatalogUpdate| {
        !registration.is_locked() && std::mem::take(&mut update.catalog.locked_until) > 0
    };
    update_catalog(store, view, unlock).await?;
    let Some(registration) = store.read_registration(view).await? else { return Ok(()) };
    let catalog = &registration.catalog;
    let first_active_id = catalog.last_id + u64::from(catalog.locked_until == 0);
    let mut chunks = store.list_chunks(view).await?;
    chunks.retain(|(id, _)| *id < first_active_id && !catalog.contains(*id));
    for batch in chunks.chunks(REMOVAL_BATCH_SIZE) {
        store.remove_chunks(view, batch).await?;
    }
    Ok(())
}

/// The registration of `view` on each source, if it starts from snapshots or has any.
async fn list_sources_to_reset(store: &dyn Store, view: &GroupId) -> StoreResult<Vec<GroupId>> {
    let catalog = store.read_registration(view).await?.map(|it| it.catalog).unwrap_or_default();
    let is_affected = catalog.config.has_snapshots || !catalog.snapshots.is_empty();
    let keys = catalog.config.sources.iter().filter(|_| is_affected);
    Ok(keys.map(|key| GroupId::new(key, view.name())).collect())
}

fn can_rebuild(registration: &Registration) -> bool {
    let ViewConfig { has_snapshots, accepts_missing_history, .. } = registration.catalog.config;
    let history = registration.group_state.stream.get_history(IdRange::ALL);
    history != History::Missing || accepts_missing_history || !has_snapshots
}

/// How many snapshots a [`reset`] would discard, or `None` if it would be refused.
pub async fn plan_reset(store: &dyn Store, view: &GroupId) -> StoreResult<Option<usize>> {
    let mut snapshot_count = None;
    for source in list_sources_to_reset(store, view).await? {
        let Some(registration) = store.read_registration(&source).await? else { continue };
        if !can_rebuild(&registration) {
            return Ok(None);
        }
        snapshot_count.get_or_insert(registration.catalog.snapshots.len());
    }
    Ok(Some(snapshot_count.unwrap_or(0)))
}

/// Discards the snapshots of `view`, and makes its replicas rebuild. Returns false, with none
/// discarded, if a source no longer has the entries for that.
pub async fn reset(store: &dyn Store, view: &GroupId) -> StoreResult<bool> {
    let sources = list_sources_to_reset(store, view).await?;
    // Each source's history is secured before the first source discards anything.
    for (index, source) in sources.iter().enumerate().rev() {
        let mut is_refused = false;
        let change = |registration: &Registration, update: &mut CatalogUpdate| {
            let stream = &registration.group_state.stream;
            update.cursor = EntryId::ZERO;
            update.max_first =
                stream.first.filter(|_| stream.get_history(IdRange::ALL) != History::Missing);
            if index == 0 {
                update.catalog.snapshots.clear();
                update.catalog.generation += 1;
                update.catalog.locked_until = 0;
            }
            is_refused = !can_rebuild(registration);
            !is_refused
        };
        update_catalog(store, source, change).await?;
        if is_refused {
            return Ok(false);
        }
    }
    for (index, source) in sources.iter().enumerate() {
        remove_snapshots(store, source, |_| index > 0).await?;
    }
    Ok(true)
}

/// The private groups and the registrations under the name of `view`, in every partition.
pub async fn list_groups(
    store: &dyn Store,
    view: &GroupId,
    since: Option<Epoch>,
) -> StoreResult<Vec<(GroupId, GroupState)>> {
    let list_key = async |key: String| {
        let (declared, mut found) = (Some(GroupId::new(&key, view.name())), Vec::new());
        for group in store.list_groups(&key).await? {
            if group.to_declared() == declared {
                found
                    .extend(store.describe_group(&group, since).await?.map(|state| (group, state)));
            }
        }
        found.sort_by_key(|(group, _)| (group.is_registration(), group.clone()));
        StoreResult::Ok(found)
    };
    Ok(try_join_all(list_keys(store, view.stream()).await?.into_iter().map(list_key))
        .await?
        .concat())
}

/// For each partition of the view, its live replicas' groups and then its registration. Empty if
/// no view has that name.
pub async fn list_replicas(
    store: &dyn Store,
    view: &GroupId,
    since: Option<Epoch>,
) -> StoreResult<Vec<(GroupId, GroupState)>> {
    let mut groups = list_groups(store, view, since).await?;
    let is_registered = groups.iter().any(|(group, _)| group.is_registration());
    groups.retain(|(group, state)| {
        is_registered && (group.is_registration() || state.iter_live_members().next().is_some())
    });
    Ok(groups)
}
