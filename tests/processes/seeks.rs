//! Seeks and pauses across instances that all stay alive.

use cuestream::{History, RedisGroupPosition as Position};
use fixture::wait_until;

use crate::child::{ChildCommand, ChildConfig, FOLLOW_UPS, STREAM};
use crate::environment::{
    BACKLOG, TestEnvironment, deduplicate_entries, list_backlog, sort_entries, to_id,
};
use crate::journal::Step;

#[tokio::test]
async fn a_rewind_under_a_blocked_reader_loses_nothing() {
    let environment = TestEnvironment::new();
    let _instance = environment.start(ChildConfig::default()).await;
    environment.publish(1..=200);
    for last in 201..=220 {
        environment.wait_until_drained().await;
        environment.wait_until_blocked(1, "xreadgroup").await;
        let offset = environment.journal.get_offset();
        environment.group.seek(Position::beginning()).await.unwrap();
        environment.publish(last..=last);
        environment.wait_until_drained().await;
        assert_eq!(
            environment.journal.read().since(offset).list_started(),
            Vec::from_iter(1..=last)
        );
    }
}

#[tokio::test]
async fn idle_readers_follow_a_rewind_without_waiting_out_their_block_interval() {
    let environment = TestEnvironment::new();
    let _instances = [(); 3].map(|()| environment.spawn(ChildConfig::default()));
    environment.publish(1..=500);
    environment.wait_until_drained().await;
    environment.wait_until_blocked(3, "xreadgroup").await;

    let receipt = environment.group.seek(Position::after(to_id(100))).await.unwrap();
    assert_eq!((receipt.confirmed.len(), receipt.lapsed.len()), (3, 0));
    environment.wait_until_drained().await;
    assert_eq!(
        sort_entries(environment.journal.read().list_started()[500..].into()),
        Vec::from_iter(101..=500)
    );
}

#[tokio::test]
async fn a_rewind_replaces_what_busy_instances_had_prefetched() {
    let environment = TestEnvironment::new();
    let mut instances = environment.start_two_busy(ChildConfig::default()).await;
    let receipt = environment.group.seek(Position::after(to_id(50))).await.unwrap();
    assert_eq!((receipt.confirmed.len(), receipt.lapsed.len()), (2, 0));

    let offset = environment.journal.get_offset();
    instances.iter_mut().for_each(|instance| instance.unblock());
    environment.wait_until_drained().await;
    assert_eq!(
        sort_entries(environment.journal.read().since(offset).list_started()),
        list_backlog()[50..]
    );
}

#[tokio::test]
async fn after_one_instance_skips_another_delivers_no_skipped_entry() {
    let environment = TestEnvironment::new();
    let [mut other, mut skipping] = environment.start_two_busy(ChildConfig::default()).await;
    skipping.send_command(ChildCommand::SkipToEnd);
    environment.wait_until_step(&skipping, Step::SeekReturned).await;

    other.unblock();
    skipping.unblock();
    environment.publish(BACKLOG + 1..=BACKLOG + 1);
    environment.wait_until_drained().await;
    assert_eq!(environment.journal.read().after(Step::SeekReturned).list_started(), [BACKLOG + 1]);
}

#[tokio::test]
async fn skipped_entries_do_not_return_after_a_restart() {
    let environment = TestEnvironment::new();
    let instances = environment.start_two_busy(ChildConfig::default()).await;
    environment.group.seek(Position::end()).await.unwrap();
    let offset = environment.journal.get_offset();
    for mut instance in instances {
        instance.send_signal("TERM");
        instance.unblock();
        assert!(instance.wait_for_exit().await.success());
    }

    let _successor = environment.start(ChildConfig::default()).await;
    environment.publish(BACKLOG + 1..=BACKLOG + 1);
    environment.wait_until_drained().await;
    assert_eq!(environment.journal.read().since(offset).list_started(), [BACKLOG + 1]);
}

#[tokio::test]
async fn a_deliverys_own_position_skips_nothing_that_another_instance_holds() {
    let environment = TestEnvironment::new();
    let [mut behind, mut ahead] = environment.start_two_busy(ChildConfig::default()).await;
    let again = environment.get_running_entry(&ahead);
    ahead.send_command(ChildCommand::Rewind);
    environment.wait_until_step(&ahead, Step::SeekReturned).await;

    behind.unblock();
    ahead.unblock();
    environment.wait_until_drained().await;
    assert_eq!(
        sort_entries(environment.journal.read().list_started()),
        sort_entries([list_backlog(), vec![again]].concat())
    );
}

#[tokio::test]
async fn of_two_instances_that_rewind_at_once_neither_loses_its_entry() {
    let environment = TestEnvironment::new();
    let mut instances = environment.start_two_busy(ChildConfig::default()).await;
    let entries = instances.each_ref().map(|instance| environment.get_running_entry(instance));
    let offset = environment.journal.get_offset();
    instances.iter_mut().for_each(|instance| instance.send_command(ChildCommand::Rewind));
    for instance in &mut instances {
        environment.wait_until_step(instance, Step::SeekReturned).await;
        instance.unblock();
    }

    environment.wait_until_drained().await;
    assert_eq!(
        deduplicate_entries(environment.journal.read().since(offset).list_started()),
        list_backlog()[entries[0] as usize - 1..]
    );
}

#[tokio::test]
async fn a_deliverys_own_position_cannot_undo_the_skip_of_another_instance() {
    let environment = TestEnvironment::new();
    let [mut late, mut skipping] = environment.start_two_busy(ChildConfig::default()).await;
    skipping.send_command(ChildCommand::SkipToEnd);
    environment.wait_until_step(&skipping, Step::SeekReturned).await;
    late.send_command(ChildCommand::Rewind);
    environment.wait_until_step(&late, Step::SeekRefused).await;

    environment.wait_until_drained().await;
    assert_eq!(environment.journal.read().after(Step::SeekReturned).list_started(), [0; 0]);
}

#[tokio::test]
async fn an_entry_that_fails_after_a_skip_is_still_retried() {
    let environment = TestEnvironment::new();
    let mut instances = environment.start_two_busy(ChildConfig::default()).await;
    let failing = environment.get_running_entry(&instances[0]);
    environment.group.seek(Position::end()).await.unwrap();

    let offset = environment.journal.get_offset();
    instances[0].send_command(ChildCommand::Retry);
    instances.iter_mut().for_each(|instance| instance.unblock());
    environment.wait_until_drained().await;
    assert_eq!(environment.journal.read().since(offset).list_started(), [failing]);
}

#[tokio::test]
async fn outcomes_from_before_a_rewind_neither_erase_nor_repeat_the_new_deliveries() {
    let environment = TestEnvironment::new();
    let [mut acking, mut failing] = environment
        .start_two_busy(ChildConfig { follow_up_every: Some(1), ..ChildConfig::default() })
        .await;
    let earlier = environment.server.numbers_in(FOLLOW_UPS).len();
    environment.group.seek(Position::beginning()).await.unwrap();

    let offset = environment.journal.get_offset();
    acking.unblock();
    failing.send_command(ChildCommand::Retry);
    failing.unblock();
    environment.wait_until_drained().await;
    assert_eq!(
        sort_entries(environment.journal.read().since(offset).list_started()),
        list_backlog()
    );
    assert_eq!(
        sort_entries(environment.server.numbers_in(FOLLOW_UPS).split_off(earlier)),
        list_backlog()
    );
}

#[tokio::test]
async fn seeks_from_several_processes_are_ordered_and_each_happens_once() {
    let environment = TestEnvironment::new();
    let _instances = environment.start_two_busy(ChildConfig::default()).await;
    let targets = |seeker: u64| Vec::from_iter((0..10).map(|step| to_id(100 * step + seeker)));
    let config = |seeker| ChildConfig { seeks: targets(seeker), ..ChildConfig::default() };
    let mut seekers = [1, 2, 3].map(|seeker| (environment.spawn(config(seeker)), targets(seeker)));
    for (seeker, _) in &mut seekers {
        assert!(seeker.wait_for_exit().await.success());
    }

    let history = environment.group.history().await.unwrap();
    assert!(history.iter().map(|(_, change)| change.epoch.0).eq(1..=30));
    for (seeker, targets) in seekers {
        let own = history.iter().filter(|(_, change)| seeker.has_name(&change.by));
        assert_eq!(Vec::from_iter(own.map(|(_, change)| change.to)), targets);
    }
}

#[tokio::test]
async fn a_rewind_past_trimmed_entries_reports_missing_history_and_replays_the_rest() {
    let environment = TestEnvironment::new();
    let mut instances = environment.start_two_busy(ChildConfig::default()).await;
    environment.server.query::<()>(&["XTRIM", STREAM, "MINID", "51"]);
    let receipt = environment.group.seek(Position::beginning()).await.unwrap();
    assert_eq!(receipt.history(), History::Missing);

    let offset = environment.journal.get_offset();
    instances.iter_mut().for_each(|instance| instance.unblock());
    environment.wait_until_drained().await;
    assert_eq!(
        sort_entries(environment.journal.read().since(offset).list_started()),
        list_backlog()[50..]
    );
}

#[tokio::test]
async fn every_instance_is_notified_of_a_seek_between_its_old_and_new_deliveries() {
    let environment = TestEnvironment::new();
    let mut instances =
        environment.start_two_busy(ChildConfig { notices: true, ..ChildConfig::default() }).await;
    environment.group.seek(Position::after(to_id(50))).await.unwrap();
    let offset = environment.journal.get_offset();
    instances.iter_mut().for_each(|instance| instance.unblock());
    environment.wait_until_drained().await;

    let mut replayed = Vec::new();
    for instance in &instances {
        environment.wait_until_step(instance, Step::NotifiedCaughtUp).await;
        let records = environment.journal.read().since(offset).filter_instance(instance.number);
        let steps = Vec::from_iter(records.0.iter().map(|record| record.step));
        assert_eq!(steps[..2], [Step::Handled, Step::NotifiedOfSeek]);
        assert_eq!(steps.last(), Some(&Step::NotifiedCaughtUp));
        assert_eq!(records.list_entries(Step::NotifiedOfSeek), [50]);
        replayed.extend(records.list_started());
    }
    assert_eq!(sort_entries(replayed), list_backlog()[50..]);
}

#[tokio::test]
async fn a_pause_applies_to_every_instance_and_those_that_start_later() {
    let environment = TestEnvironment::new();
    let mut instances = environment.start_two_busy(ChildConfig::default()).await;
    let running = instances.each_ref().map(|instance| environment.get_running_entry(instance));
    environment.group.pause().await.unwrap();
    let offset = environment.journal.get_offset();
    instances.iter_mut().for_each(|instance| instance.unblock());
    let settled = async || !environment.list_pending().iter().any(|entry| running.contains(entry));
    wait_until("the running deliveries to end", settled).await;

    instances[0].send_signal("TERM");
    assert!(instances[0].wait_for_exit().await.success());
    let _late_instance = environment.start(ChildConfig::default()).await;
    environment.group.seek(Position::after(to_id(BACKLOG - 10))).await.unwrap();
    environment.wait_until_blocked(2, "xread").await;
    assert_eq!(environment.journal.read().since(offset).list_started(), [0; 0]);

    environment.group.resume().await.unwrap();
    environment.wait_until_drained().await;
    assert_eq!(
        sort_entries(environment.journal.read().since(offset).list_started()),
        list_backlog()[BACKLOG as usize - 10..]
    );
}
