//! Seeks during which a member or the seeker dies or freezes.

use cuestream::{RedisGroupPosition as Position, SeekReceipt};
use fixture::wait_until;

use crate::child::{ChildCommand, ChildConfig, FOLLOW_UPS};
use crate::environment::{
    BACKLOG, Instance, SHORT_LEASE, TestEnvironment, deduplicate_entries, list_backlog,
    sort_entries, to_id,
};
use crate::journal::Step;

fn create_short_lease_config() -> ChildConfig {
    ChildConfig { lease: SHORT_LEASE, ..ChildConfig::default() }
}

#[track_caller]
fn assert_names(receipt: &SeekReceipt, confirmed: &Instance, lapsed: &Instance) {
    assert!(matches!(&*receipt.confirmed, [name] if confirmed.has_name(name)), "{receipt:?}");
    assert!(matches!(&*receipt.lapsed, [name] if lapsed.has_name(name)), "{receipt:?}");
}

#[tokio::test]
async fn recovery_resends_what_was_started_and_nothing_that_was_skipped() {
    let environment = TestEnvironment::new();
    let mut crashing = environment.start_busy(create_short_lease_config()).await;
    let mut skipping = environment.start_busy(ChildConfig::default()).await;
    skipping.send_command(ChildCommand::SkipToEnd);
    environment.wait_until_step(&skipping, Step::SeekReturned).await;

    crashing.kill();
    skipping.unblock();
    environment.wait_until_drained().await;
    assert_eq!(
        environment.journal.read().after(Step::SeekReturned).list_started(),
        [environment.get_running_entry(&crashing)]
    );
}

#[tokio::test]
async fn a_member_that_is_killed_during_a_skip_is_named_and_all_that_it_held_is_recovered() {
    let environment = TestEnvironment::new();
    let mut healthy = environment.start_busy(ChildConfig::default()).await;
    let mut crashing = environment.start_busy(create_short_lease_config()).await;
    crashing.send_signal("STOP");
    let (receipt, ()) = tokio::join!(environment.group.seek(Position::end()), async {
        environment.wait_until_epoch(1).await;
        crashing.kill();
    });
    assert_names(&receipt.unwrap(), &healthy, &crashing);

    let held = Vec::from_iter(
        environment
            .list_pending()
            .into_iter()
            .filter(|entry| *entry != environment.get_running_entry(&healthy)),
    );
    assert!(held.len() > 1 && held[0] == environment.get_running_entry(&crashing), "{held:?}");
    let offset = environment.journal.get_offset();
    healthy.unblock();
    environment.wait_until_drained().await;
    assert_eq!(environment.journal.read().since(offset).list_started(), held);
}

#[tokio::test]
async fn a_member_that_is_frozen_during_a_rewind_is_named_and_starts_nothing_that_it_held() {
    let environment = TestEnvironment::new();
    let mut healthy = environment.start_busy(ChildConfig::default()).await;
    let mut frozen = environment.start_busy(create_short_lease_config()).await;
    frozen.send_signal("STOP");
    let receipt = environment.group.seek(Position::beginning()).await.unwrap();
    assert_names(&receipt, &healthy, &frozen);

    // With the server frozen, the instance can detect the lease's expiry only by its own clock.
    let (offset, handled) =
        (environment.journal.get_offset(), environment.read_records(&frozen).list_handled().len());
    environment.server.freeze();
    frozen.unblock();
    frozen.send_signal("CONT");
    wait_until("its delivery to end", async || {
        environment.read_records(&frozen).list_handled().len() > handled
    })
    .await;
    environment.server.thaw();

    healthy.unblock();
    environment.wait_until_drained().await;
    assert_eq!(
        sort_entries(environment.journal.read().since(offset).list_started()),
        list_backlog()
    );
}

#[tokio::test]
async fn a_seek_leaves_the_entries_of_a_dead_member_to_recovery() {
    let environment = TestEnvironment::new();
    let mut crashing = environment.start_busy(create_short_lease_config()).await;
    crashing.kill();
    wait_until("its lease to expire", async || !environment.is_member(&crashing).await).await;
    let held = environment.list_pending();
    environment.group.seek(Position::end()).await.unwrap();
    assert_eq!(environment.list_pending(), held);

    let successor = environment.start(ChildConfig::default()).await;
    environment.wait_until_drained().await;
    assert_eq!(environment.read_records(&successor).list_started(), held);
}

#[tokio::test]
async fn the_late_ack_of_a_frozen_member_does_not_erase_the_new_delivery() {
    let environment = TestEnvironment::new();
    let waiting =
        ChildConfig { unblocked_count: 0, follow_up_every: Some(1), ..ChildConfig::default() };
    let mut frozen = environment.start(ChildConfig { lease: SHORT_LEASE, ..waiting.clone() }).await;
    environment.publish(1..=1);
    environment.wait_until_started(&frozen, 1).await;
    frozen.send_signal("STOP");
    let mut successor = environment.start(waiting).await;
    environment.wait_until_started(&successor, 1).await;

    frozen.unblock();
    frozen.send_signal("CONT");
    environment.wait_until_step(&frozen, Step::Handled).await;
    frozen.send_signal("TERM");
    assert!(frozen.wait_for_exit().await.success());
    assert_eq!(
        (environment.list_pending(), environment.server.numbers_in(FOLLOW_UPS)),
        (vec![1], vec![])
    );

    successor.unblock();
    environment.wait_until_drained().await;
    assert_eq!(environment.server.numbers_in(FOLLOW_UPS), [1]);
}

#[tokio::test]
async fn a_seek_whose_seeker_is_killed_happens_once_and_leaves_nothing_to_clear() {
    let environment = TestEnvironment::new();
    let mut instances = environment.start_two_busy(ChildConfig::default()).await;
    // The seeker is still waiting for this member when it is killed.
    instances[0].send_signal("STOP");
    let mut seeker =
        environment.spawn(ChildConfig { seeks: vec![to_id(50)], ..ChildConfig::default() });
    environment.wait_until_epoch(1).await;
    assert_eq!(seeker.get_exit_status(), None);
    seeker.kill();

    let offset = environment.journal.get_offset();
    instances[0].send_signal("CONT");
    instances.iter_mut().for_each(|instance| instance.unblock());
    environment.wait_until_drained().await;
    assert_eq!(
        deduplicate_entries(environment.journal.read().since(offset).list_started()),
        list_backlog()[50..]
    );

    let next = environment.group.seek(Position::after(to_id(BACKLOG))).await.unwrap();
    assert_eq!((next.change.epoch.0, next.confirmed.len()), (2, 2));
}
