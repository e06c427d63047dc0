//! Applies a subscription's retention to its stream and its dead letters.

use std::pin::pin;
use std::time::Duration;

use futures_util::TryStreamExt;
use tokio::time::sleep;

use super::session::ConsumerContext;
use crate::policy::Retention;
use crate::state::MemberHandle;
use crate::store::{EntryMove, Store, StoreResult, StreamKind, scan};
use crate::telemetry::{Counter, Operation};
use crate::types::{EntryId, GroupId, IdRange};

const INTERVAL: Duration = Duration::from_secs(1);

/// Never resolves. The store finds what is needed in the step that trims, so any number of
/// instances may do this at once.
pub(crate) async fn run_retention(consumer: &ConsumerContext) {
    if consumer.settings.retention.is_none() && consumer.settings.dead_letter_retention.is_none() {
        std::future::pending::<()>().await;
    }
    loop {
        sleep(INTERVAL).await;
        let error = apply_retention(consumer).await.err();
        consumer.reporter.set_error(
            Operation::Retention,
            error.map(|error| format!("retention failed: {error}")),
        );
    }
}

pub(crate) async fn apply_retention(consumer: &ConsumerContext) -> StoreResult<()> {
    let ConsumerContext { group, settings, store, reporter, .. } = consumer;
    // A replay changes nothing outside its own groups.
    if !MemberHandle::new(&consumer.state).is_active() || settings.through.is_some() {
        return Ok(());
    }
    if let Some(age) = settings.dead_letter_retention {
        purge_dead_letters(&**store, group, age).await?;
    }
    let Some(mut request) = settings.retention.map(Retention::to_request) else { return Ok(()) };
    loop {
        let reply = store.trim_entries(group.stream(), &request).await?;
        reporter.increment(Counter::Trimmed, reply.removed_count);
        let holder = reply.holds.iter().min().filter(|hold| hold.from <= reply.last);
        reporter.set_retention_holder(holder.map(|hold| hold.get_owner().name().into()));
        if reply.removed_count == 0 {
            return Ok(());
        }
        // Later entries are left to the next run, so that a busy stream does not prolong this one.
        request.keep_from = request.keep_from.min(reply.last.next());
    }
}

/// Purges the dead letters that are older than `age` by the store's clock.
async fn purge_dead_letters(store: &dyn Store, group: &GroupId, age: Duration) -> StoreResult<()> {
    let state = store.describe_group(group, None).await?.filter(|state| state.dead > 0);
    let Some(cutoff) = state.and_then(|state| state.now.checked_sub(age)) else { return Ok(()) };
    let range = IdRange { through: EntryId::first_at(cutoff).previous(), ..IdRange::ALL };
    let mut chunks = pin!(scan::read_records(store, StreamKind::Dead(group.clone()), range));
    while let Some(chunk) = chunks.try_next().await? {
        let moves = Vec::from_iter(chunk.iter().map(|letter| EntryMove::Purge(letter.id)));
        store.move_entries(group, &moves).await?;
    }
    Ok(())
}
