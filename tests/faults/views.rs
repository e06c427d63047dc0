//! A view sees each entry once and in order, whatever becomes of its connection or its group.

use std::time::Duration;

use cuestream::prelude::*;
use cuestream::{Error, Status};
use fixture::{Server, wait_until};

use crate::harness::{GROUP, SHORT_LEASE, TestHarness, id, numbers};
use crate::instance::Instance;

async fn wait_until_applied(view: &Instance, last: u64) {
    let applied = async || {
        view.list_actor_states().last().and_then(|state| state.last().copied()) == Some(last)
    };
    wait_until("the view to reach the last entry", applied).await;
    view.app.caught_up().await.unwrap();
}

/// The name of the view's own group.
fn get_group_name(view: &Instance) -> String {
    view.health().group.name().into()
}

#[tokio::test]
async fn a_view_keeps_its_position_across_cuts_lost_replies_and_restarts() {
    let harness = TestHarness::on(Server::durable());
    harness.publish(1..=6000);
    let view = harness.setup().blocking_at(500).start_view().await;
    for round in 1..=10 {
        view.wait_for_deliveries(500 * round).await;
        match round % 5 {
            0 => harness.server.restart(),
            1 => harness.proxy.cut(),
            2 => harness.proxy.lose_reply_to("EVALSHA"),
            3 => harness.proxy.lose_reply_to("XREADGROUP"),
            _ => {
                harness.proxy.lose_reply_to(r#""view":"#);
                harness.proxy.cut();
            }
        }
        view.block_at(500 * (round + 1));
    }
    view.release();
    wait_until_applied(&view, 6000).await;
    assert_eq!(view.list_actor_states(), [numbers(1..=6000)]);
    assert!(view.events().len() > 2);
}

#[tokio::test]
async fn an_expired_lease_does_not_cost_a_view_its_position() {
    let harness = TestHarness::new();
    harness.publish(1..=1000);
    let setup = harness.setup().with(|it| it.lease(Duration::from_millis(500)));
    let view = setup.blocking_at(300).start_view().await;
    view.wait_for_deliveries(300).await;
    let group =
        RedisBroker::standalone(harness.server.url()).group(&harness.key, get_group_name(&view));

    harness.proxy.stall();
    view.release();
    let lapsed = async || group.info().await.unwrap().consumers.iter().all(|it| it.lease.is_none());
    wait_until("its lease to end", lapsed).await;
    assert_eq!(view.health().status, Status::Disconnected);
    harness.publish(1001..=1100);
    harness.proxy.resume();
    wait_until_applied(&view, 1100).await;
    assert_eq!(view.list_actor_states(), [numbers(1..=1100)]);
}

#[tokio::test]
async fn a_rewind_of_a_private_group_drops_the_pending_entries_of_a_lapsed_member() {
    let harness = TestHarness::new();
    harness.publish(1..=3);
    let setup = harness.setup().with(|it| it.lease(Duration::from_millis(500)));
    let view = setup.blocking_at(4).start_view().await;
    wait_until_applied(&view, 3).await;
    harness.publish(4..=5);
    view.wait_for_deliveries(4).await;
    let group =
        RedisBroker::standalone(harness.server.url()).group(&harness.key, get_group_name(&view));

    harness.proxy.stall();
    let lapsed = async || group.info().await.unwrap().consumers.iter().all(|it| it.lease.is_none());
    wait_until("its lease to end", lapsed).await;
    assert_ne!(group.info().await.unwrap().pending, 0);
    group.seek(RedisGroupPosition::beginning()).await.unwrap();
    assert_eq!(group.info().await.unwrap().pending, 0);
    view.release();
    harness.proxy.resume();
    harness.publish(6..=6);
    wait_until_applied(&view, 6).await;
    assert_eq!(view.list_actor_states().pop(), Some(numbers(1..=6)));
}

#[tokio::test]
async fn a_view_whose_group_is_deleted_has_no_hole_and_no_repeat() {
    let harness = TestHarness::new();
    harness.publish(1..=1000);
    let view = harness.setup().blocking_at(300).start_view().await;
    view.wait_for_deliveries(300).await;
    harness.run(&["XGROUP", "DESTROY", &harness.key, &get_group_name(&view)]);
    view.release();
    harness.publish(1001..=1100);

    wait_until_applied(&view, 1100).await;
    for state in view.list_actor_states() {
        assert_eq!(state, numbers(1..=state.len() as u64));
    }
    assert_eq!(view.count_recreations(), 1);
}

#[tokio::test]
async fn a_view_whose_stream_or_database_is_deleted_is_built_again_from_the_new_stream() {
    for flush in [false, true] {
        let harness = TestHarness::new();
        harness.publish(1..=100);
        let setup = harness.setup().with(|it| it.lease(SHORT_LEASE).accept_missing_history());
        let view = setup.start_view().await;
        wait_until_applied(&view, 100).await;
        harness.run(&if flush { vec!["FLUSHALL"] } else { vec!["DEL", &harness.key] });
        harness.publish(201..=300);
        wait_until_applied(&view, 300).await;
        assert_eq!(view.list_actor_states(), [numbers(1..=100), numbers(201..=300)]);
        assert_eq!(view.count_recreations(), 1);
    }
}

#[tokio::test]
async fn a_rewind_by_another_client_does_not_make_a_view_apply_an_entry_twice() {
    let harness = TestHarness::new();
    harness.publish(1..=100);
    let view = harness.setup().start_view().await;
    wait_until_applied(&view, 100).await;
    harness.run(&["XGROUP", "SETID", &harness.key, &get_group_name(&view), "40-0"]);
    harness.publish(101..=110);
    wait_until_applied(&view, 110).await;
    assert_eq!(view.list_actor_states().last(), Some(&numbers(1..=110)));
}

#[tokio::test]
async fn a_view_that_loses_entries_to_trimming_reports_that_it_is_not_whole() {
    let harness = TestHarness::new();
    harness.publish(1..=100);
    let view = harness.setup().start_view().await;
    wait_until_applied(&view, 100).await;
    harness.wait_for_blocked_reader().await;

    // The reply with entry 101 never arrives, and the entry is gone before it can be recovered.
    harness.proxy.lose_replies();
    harness.publish(101..=110);
    wait_until("a read", async || {
        harness.server.numbers_pending(&harness.key, &get_group_name(&view)).contains(&101)
    })
    .await;
    harness.run(&["XTRIM", &harness.key, "MINID", "102"]);
    harness.proxy.cut();
    wait_until("the rest to arrive", async || view.started().last() == Some(&110)).await;
    assert!(matches!(view.app.caught_up().await, Err(Error::HistoryMissing(_))));
    assert!(!view.app.health().is_ready());
}

#[tokio::test]
async fn the_group_of_a_dead_instance_is_removed_once_its_time_is_up_and_not_before() {
    let harness = TestHarness::new();
    harness.publish(1..=10);
    let dead = harness.setup().start_view().await;
    wait_until_applied(&dead, 10).await;
    harness.proxy.stall();

    let direct = || harness.setup().with_broker(RedisBroker::standalone(harness.server.url()));
    let groups = async || {
        RedisBroker::standalone(harness.server.url())
            .group(&harness.key, GROUP)
            .plan_delete()
            .await
            .map(|plan| Vec::from_iter(plan.groups.iter().map(|group| group.name().to_owned())))
    };
    let first = direct().start_view().await;
    assert!(groups().await.unwrap().contains(&get_group_name(&dead)));

    // Makes it a day since the dead instance was last renewed.
    let expiries = format!("cuestream:{{{}}}:instances", harness.key);
    let prefix = harness.format_group_key("").replace(GROUP, &get_group_name(&dead));
    harness.run(&["ZADD", &expiries, "XX", "INCR", &(-24 * 3_600_000).to_string(), &prefix]);
    let second = direct().start_view().await;
    assert_eq!(groups().await.unwrap().len(), 3, "two replicas, and the registration");
    assert!(!groups().await.unwrap().contains(&get_group_name(&dead)));

    first.app.shutdown().await.unwrap();
    second.app.shutdown().await.unwrap();
    harness.group.delete().await.unwrap();
    wait_until("only the stream to be left", async || harness.keys("*") == [harness.key.clone()])
        .await;
}

#[tokio::test]
async fn a_dead_letter_of_a_view_is_written_although_a_rejoin_discarded_its_outcome() {
    let harness = TestHarness::new();
    harness.publish(1..=3);
    let setup = harness.setup().with(|stream| stream.pass_over_failures().lease(SHORT_LEASE));
    let setup = setup.with_handler(|job| {
        if job.n == 2 { HandlerOutcome::reject() } else { HandlerOutcome::ack() }
    });
    let view = setup.start_view();
    harness.run(&["CONFIG", "SET", "maxmemory", "1"]);
    let view = view.await;
    wait_until_applied(&view, 3).await;
    view.wait_for_error("OOM").await;

    // A change that the member misses keeps it from retaining its entries when it rejoins.
    let group =
        RedisBroker::standalone(harness.server.url()).group(&harness.key, get_group_name(&view));
    harness.proxy.stall();
    group.resume().await.unwrap();
    harness.run(&["CONFIG", "SET", "maxmemory", "0"]);
    harness.proxy.resume();
    wait_until("every entry to be settled", async || group.info().await.unwrap().pending == 0)
        .await;
    assert_eq!(
        (group.info().await.unwrap().dead_letters, view.list_actor_states()),
        (1, vec![numbers(1..=3)])
    );
}

#[tokio::test]
async fn a_view_stops_cleanly_after_its_group_was_recreated_ahead_of_it() {
    let harness = TestHarness::new();
    harness.publish(1..=1000);
    let view = harness.setup().blocking_at(300).start_view().await;
    view.wait_for_deliveries(300).await;
    view.app.stop();
    // As the script of another instance would recreate it.
    let recreate = "redis.call('XGROUP', 'SETID', KEYS[1], ARGV[1], '$') \
                    redis.call('HSET', KEYS[2], 'birth', 'other', 'token', 'other')";
    let state_key = harness.format_group_key("state").replace(GROUP, &get_group_name(&view));
    harness.run(&["EVAL", recreate, "2", &harness.key, &state_key, &get_group_name(&view)]);
    harness.proxy.cut();
    wait_until("the rejoin", async || view.count_recreations() == 1).await;
    view.release();
    view.app.stopped().await.unwrap();
}

#[tokio::test]
async fn a_rebuild_leaves_the_pending_list_empty_and_survives_a_lost_read() {
    let harness = TestHarness::new();
    harness.publish(1..=30_000);
    harness.proxy.lose_reply_with("\r\n20000-0\r\n*2\r\n");
    let view = harness.setup().blocking_at(5000).start_view().await;
    wait_until("the acks", async || view.health().counts.handled == 4999).await;
    assert_eq!(harness.server.numbers_pending(&harness.key, &get_group_name(&view)), [0; 0]);

    view.release();
    harness.wait_for_injected_fault().await;
    wait_until_applied(&view, 30_000).await;
    assert_eq!(view.list_actor_states(), [numbers(1..=30_000)]);
    view.assert_one_outage().await;
}

#[tokio::test]
async fn a_rebuild_reports_a_trim_exactly_if_it_removed_unread_entries() {
    for (min_id, is_loss) in [("1000", false), ("25001", true)] {
        let harness = TestHarness::new();
        harness.publish(1..=30_000);
        let view = harness
            .setup()
            .with(|stream| stream.accept_missing_history())
            .blocking_at(5000)
            .start_view()
            .await;
        view.wait_for_deliveries(5000).await;
        harness.run(&["XTRIM", &harness.key, "MINID", min_id]);
        view.release();
        wait_until_applied(&view, 30_000).await;

        let (missed_count, counts) = (30_000 - view.started().len() as u64, view.health().counts);
        assert_eq!(missed_count > 0, is_loss);
        let expected = if harness.server.version() >= (7, 0) { (missed_count, 0) } else { (0, 1) };
        assert_eq!((counts.lost, counts.unknown_losses), expected);
    }
}

#[tokio::test]
async fn a_lost_reply_to_a_settlement_does_not_double_a_follow_up_of_a_rebuild() {
    let harness = TestHarness::new();
    harness.publish(1..=10_000);
    let receipt = harness.broker().publisher::<u64>("receipts").publish(&7).follow_up().unwrap();
    let setup = harness.setup().with_handler(move |job| {
        HandlerOutcome::ack_and_publish((job.n == 5000).then(|| receipt.clone()))
    });
    // Only the settlement has this value. The validation before it names the stream too.
    harness.proxy.lose_reply_to(b"_payload\xd9\x017");
    let view = setup.start_view().await;
    harness.wait_for_injected_fault().await;
    view.assert_one_outage().await;
    wait_until_applied(&view, 10_000).await;
    view.app.shutdown().await.unwrap();
    assert_eq!(
        (view.list_actor_states().len(), harness.server.numbers_in("receipts")),
        (1, vec![7])
    );
}

#[tokio::test]
async fn an_entry_whose_read_reply_was_lost_counts_as_handled() {
    let harness = TestHarness::new();
    harness.publish(1..=3);
    let view = harness.setup().start_view().await;
    wait_until_applied(&view, 3).await;
    harness.wait_for_blocked_reader().await;
    harness.proxy.lose_reply_with(id(4).to_string());
    harness.publish(4..=4);
    harness.wait_for_injected_fault().await;
    let group = view.app.group(&harness.key, GROUP).unwrap();
    group.wait_until_handled(id(4)).await.unwrap();
    assert_eq!(view.list_actor_states(), [numbers(1..=4)]);
}
