//! A view that is fed by two streams.

use crate::support::*;

struct Sources {
    own: TestHarness,
    added: TestHarness,
}

impl Sources {
    fn new(harness: &TestHarness) -> Self {
        Self { own: harness.clone(), added: harness.create_sibling() }
    }

    fn create_view(&self, deliveries: &Log<u32>) -> Subscription<u32, Ledger> {
        Ledger::create_view(self.own.stream(), deliveries)
            .add_source::<String>(RedisStream::new(&self.added.key))
    }

    async fn start_with_snapshots(&self) -> (Running, Log<u32>) {
        let deliveries = Log::default();
        (
            self.own.start(self.create_view(&deliveries).snapshots(create_shutdown_policy())).await,
            deliveries,
        )
    }

    async fn publish_added(&self, numbers: impl Iterator<Item = u32>) -> Vec<EntryId> {
        let texts = Vec::from_iter(numbers.map(|number| number.to_string()));
        self.added.broker.publisher(&self.added.key).publish_batch(&texts).await.unwrap()
    }
}

/// The view's state, as the numbers below 500 and the others.
async fn get_state_by_source(app: &Running) -> (Vec<u32>, Vec<u32>) {
    <Ledger>::get_state(app).await.into_iter().partition(|number| *number < 500)
}

#[apply(on_all_backends)]
async fn a_panic_or_a_seek_in_one_source_rebuilds_from_both(harness: &TestHarness) {
    let (sources, deliveries) = (Sources::new(harness), Log::default());
    harness.publish(1..=300).await;
    sources.publish_added(501..=900).await;
    let app = harness.start(sources.create_view(&deliveries)).await;
    assert_eq!(get_state_by_source(&app).await, (seq![1..=300], seq![501..=900]));
    assert_eq!(deliveries.count(|number| *number == POISON), 2);

    let own_count = deliveries.count(|number| *number == 1);
    app.group(&sources.added.key, GROUP).unwrap().seek(BEGINNING).await.unwrap();
    assert_eq!(get_state_by_source(&app).await, (seq![1..=300], seq![501..=900]));
    assert_eq!(deliveries.count(|number| *number == 1), own_count + 1);
}

#[apply(on_all_backends)]
async fn a_snapshot_has_the_position_in_every_source(harness: &TestHarness) {
    let sources = Sources::new(harness);
    harness.publish(1..=10).await;
    let ids = sources.publish_added(501..=510).await;
    let (app, _) = sources.start_with_snapshots().await;
    app.caught_up().await.unwrap();
    app.shutdown().await.unwrap();
    assert_eq!(harness.list_snapshots().await[0].positions[&sources.added.key], ids[9]);
    assert_eq!(sources.added.source().trim(ids[9]).await.unwrap(), 9);
    assert!(sources.added.source().trim(ids[9].next()).await.is_err());

    harness.publish(11..=12).await;
    let (app, deliveries) = sources.start_with_snapshots().await;
    let id = sources.publish_added(511..=512).await[1];
    app.group(&sources.added.key, GROUP).unwrap().wait_until_handled(id).await.unwrap();
    assert_eq!(get_state_by_source(&app).await, (seq![1..=12], seq![501..=512]));
    assert_eq!(sorted(deliveries.all()), [11, 12, 511, 512]);
    assert_eq!(extract_refusal(harness.group().seek(BEGINNING).await), Refusal::HistoryMissing);

    app.shutdown().await.unwrap();
    assert_eq!(harness.group().delete().await.unwrap().snapshots, 2);
    assert_eq!(sources.added.source().groups().await.unwrap(), [""; 0]);
}

#[apply(on_all_backends)]
async fn a_new_source_starts_at_its_beginning_and_a_recreated_one_voids_the_snapshot(
    harness: &TestHarness,
) {
    let sources = Sources::new(harness);
    harness.save_snapshot(1..=10).await;
    sources.publish_added(501..=505).await;
    let (app, deliveries) = sources.start_with_snapshots().await;
    assert_eq!(
        (get_state_by_source(&app).await, deliveries.all()),
        ((seq![1..=10], seq![501..=505]), seq![501..=505])
    );
    app.shutdown().await.unwrap();

    sources.added.command::<()>("DEL $key").await;
    sources.publish_added(601..=602).await;
    let (app, _) = sources.start_with_snapshots().await;
    assert_eq!(get_state_by_source(&app).await, (seq![1..=10], seq![601..=602]));
}

#[apply(on_all_backends)]
async fn sources_that_do_not_fit_the_view_are_refused(harness: &TestHarness) {
    let view = || <Ledger>::create_view(harness.stream(), &Log::default());
    let cases = [
        (view().add_source::<String>(harness.stream()), "group of its own"),
        (
            view().add_source::<String>(RedisStream::new("other").partitions(2)),
            "same number of partitions",
        ),
        (view().snapshots(SnapshotPolicy::default().keep(0)), "keep(n) takes 1 to 100"),
    ];
    for (view, expected_text) in cases {
        assert_contains(harness.app().include(view).start().await.unwrap_err(), expected_text);
    }
}
