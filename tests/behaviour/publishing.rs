//! What a publisher writes, and what it says when it cannot.

use std::collections::BTreeMap;

use cuestream::Written;
use futures_util::future::{join_all, try_join_all};

use crate::support::*;

#[apply(on_all_backends)]
async fn an_entry_is_json_in_one_field_with_a_field_for_each_header(harness: &TestHarness) {
    let draft = harness.broker.publisher(&harness.key).publish(&BTreeMap::from([("cents", 5)]));
    let draft = draft.header("Origin", "old").header("origin", "till").header("sum", [0xff, 0]);
    let id = draft.await.unwrap();
    let stored = harness.source().entries(EntryRange::all()).try_next().await.unwrap().unwrap();
    let fields: [(_, &[u8]); 3] =
        [("_payload", br#"{"cents":5}"#), ("h:origin", b"till"), ("h:sum", b"\xff\0")];
    assert_eq!((stored.id, &stored.entry), (id, &RawEntry::from_iter(fields)));
    let headers = stored.entry.headers();
    assert_eq!((headers.get("ORIGIN"), headers.get("sum")), (Some("till"), None));
}

#[apply(on_all_backends)]
async fn an_explicit_id_is_kept_and_one_that_is_too_low_is_not_written(harness: &TestHarness) {
    let (publisher, id) = (harness.publisher(), EntryId::new(u64::MAX - 1, 1 << 60));
    assert_eq!(publisher.publish(&1).id(id).await.unwrap(), id);
    for low in [id, EntryId::ZERO] {
        let error = publisher.publish(&2).id(low).await.unwrap_err();
        assert_eq!(error.written(), [Written::No]);
        assert_contains(&error, &harness.key);
    }
    assert_eq!(publisher.publish(&3).await.unwrap(), id.next());

    // Such ids do not survive being treated as floating-point numbers.
    let probe = Probe::acking();
    harness.start_default(&probe).await;
    harness.wait_until_drained().await;
    assert_eq!(harness.seek(RedisGroupPosition::after(id)).await.change.from, id.next());
    harness.assert_deliveries(&probe, [1, 3, 3]).await;
}

#[apply(on_all_backends)]
async fn a_large_batch_is_written_in_order_with_an_id_for_each_entry(harness: &TestHarness) {
    let ids = harness.publish(1..=5000).await;
    let source = harness.source();
    let stored =
        source.entries(EntryRange::all()).map_ok(|each| (each.id, parse_number(&each.entry)));
    let stored: Vec<_> = stored.try_collect().await.unwrap();
    assert_eq!(stored, Vec::from_iter(ids.into_iter().zip(1..=5000)));
    assert_eq!(harness.publish([]).await, []);
}

#[apply(on_all_backends)]
async fn a_batch_may_mix_entries_of_different_sizes_and_field_counts(harness: &TestHarness) {
    let create_entry = |size: usize| {
        let fields = (0..=size / 3 % 5).map(|index| (index.to_string(), "x".repeat(size)));
        RawEntry::from_iter(fields)
    };
    let entries: Vec<_> = (0..120).map(create_entry).collect();
    harness.broker.publisher(&harness.key).publish_batch(&entries).await.unwrap();
    let source = harness.source();
    let stored = source.entries(EntryRange::all()).map_ok(|each| each.entry);
    assert_eq!(stored.try_collect::<Vec<_>>().await.unwrap(), entries);
}

#[apply(on_all_backends)]
async fn concurrent_publishes_each_get_their_own_id(harness: &TestHarness) {
    let publisher = harness.publisher();
    let publishes = (0..200).map(|number| publisher.publish(&number).into_future());
    let ids = try_join_all(publishes).await.unwrap();
    let by_id: BTreeMap<_, u32> = ids.into_iter().zip(0..).collect();
    assert_eq!((by_id.len(), harness.read_numbers().await), (200, by_id.into_values().collect()));
}

#[apply(on_all_backends)]
async fn concurrent_publishes_keep_their_order_and_fail_alone(harness: &TestHarness) {
    let publisher = harness.publisher();
    publisher.publish(&0).await.unwrap();
    // More than one round trip carries.
    let publishes = (1..=5000).map(|number| match publisher.publish(&number) {
        too_low if number == 2 => too_low.id(EntryId::new(1, 0)).into_future(),
        draft => draft.into_future(),
    });
    let results = join_all(publishes).await;
    assert_eq!(results[1].as_ref().unwrap_err().written(), [Written::No]);
    assert_eq!(
        harness.read_numbers().await,
        Vec::from_iter((0..=5000).filter(|number| *number != 2))
    );
}

#[apply(on_all_backends)]
async fn a_batch_that_fails_in_part_has_an_outcome_for_each_entry(harness: &TestHarness) {
    let publisher = harness.publisher();
    let drafts =
        [5, 3, 7].map(|number| publisher.publish(&number).id(EntryId::new(number.into(), 0)));
    let error = publisher.send_batch(drafts).await.unwrap_err();
    let yes = |millis| Written::Yes(EntryId::new(millis, 0));
    assert_eq!(error.written(), [yes(5), Written::No, yes(7)]);
    assert!(error.may_have_been_written());
    assert_eq!(harness.read_numbers().await, [5, 7]);
}

#[apply(on_all_backends)]
async fn nothing_of_a_batch_is_sent_if_one_entry_cannot_be_encoded(harness: &TestHarness) {
    // JSON has no keys but text.
    let values = [BTreeMap::new(), BTreeMap::from([((1, 2), 3)])];
    let error = harness.broker.publisher(&harness.key).publish_batch(&values).await.unwrap_err();
    assert_contains(&error, "entry 1: it cannot be encoded");
    assert!(!error.may_have_been_written());
    assert!(matches!(harness.source().count(EntryRange::all()).await, Err(Error::NoSuchStream(_))));
}

#[apply(on_all_backends)]
async fn a_length_cap_keeps_at_least_that_many_of_the_newest_entries(harness: &TestHarness) {
    harness.publisher().max_len(100).publish_batch(&seq![1..=1000]).await.unwrap();
    let kept = harness.read_numbers().await;
    assert!((100..=300).contains(&kept.len()), "{}", kept.len());
    assert_eq!(kept, seq![kept[0]..=1000]);
}

#[apply(on_all_backends)]
async fn an_age_cap_removes_old_entries_and_no_young_one(harness: &TestHarness) {
    harness.publish_timed(1..=1000).await;
    harness.publisher().max_age(NEVER).publish_batch(&seq![1001..=1300]).await.unwrap();
    let kept = harness.read_numbers().await;
    assert!((800..=1001).contains(&kept[0]), "{}", kept[0]);
    assert_eq!(kept, seq![kept[0]..=1300]);
}

#[apply(on_redis)]
async fn a_key_that_is_not_a_stream_is_an_error_that_names_it(harness: &TestHarness) {
    harness.command::<()>("SET $key text").await;
    let published = harness.publisher().publish(&1).await.unwrap_err();
    assert!(!published.may_have_been_written());
    assert_contains(published, &harness.key);
    let started = harness.app().include(Probe::acking().function(harness.stream())).start().await;
    assert_contains(started.unwrap_err(), &harness.key);
    assert_eq!(harness.command::<String>("GETDEL $key").await, "text");
}
