//! A view starts from its newest usable snapshot, and reaches the state of a full replay.

use crate::support::*;

type V1 = Ledger<1>;

#[apply(on_all_backends)]
async fn a_start_replays_only_what_follows_the_newest_snapshot(harness: &TestHarness) {
    harness.save_snapshot(1..=50).await;
    let snapshot = harness.save_snapshot(51..=100).await;
    assert_eq!((snapshot.entry_count, snapshot.version), (100, 1));
    assert_eq!(harness.group().read_snapshot::<Vec<u32>>(&snapshot).await.unwrap(), seq![1..=100]);
    harness.publish(101..=110).await;

    let (app, deliveries) = harness.start_ledger::<1>(harness.stream()).await;
    assert_eq!((V1::get_state(&app).await, deliveries.all()), (seq![1..=110], seq![101..=110]));
    let rebuild = get_rebuild(&app);
    assert_eq!(
        (rebuild.applied, rebuild.remaining, rebuild.snapshot),
        (10, Some(0), Some(snapshot.id))
    );
    assert!(app.health().is_ready());
}

#[apply(on_all_backends)]
async fn the_default_policy_saves_on_catching_up_and_at_a_shutdown_with_new_entries(
    harness: &TestHarness,
) {
    harness.publish(1..=5).await;
    let view =
        || V1::create_view(harness.stream(), &Log::default()).snapshots(SnapshotPolicy::default());
    let app = harness.start(view()).await;
    wait_until("a snapshot", async || get_counts(&app).snapshots_saved == 1).await;
    app.shutdown().await.unwrap();
    assert_eq!(harness.list_snapshots().await.len(), 1);

    let app = harness.start(view()).await;
    let id = harness.publish([6]).await[0];
    app.group(&harness.key, GROUP).unwrap().wait_until_handled(id).await.unwrap();
    app.shutdown().await.unwrap();
    assert_eq!(
        Vec::from_iter(harness.list_snapshots().await.iter().map(|it| it.entry_count)),
        [5, 6]
    );
}

#[apply(on_all_backends)]
async fn replicas_share_their_saves_and_keep_the_newest(harness: &TestHarness) {
    let policy = SnapshotPolicy::default().every_entries(10).keep(3);
    let view = || V1::create_view(harness.stream(), &Log::default()).snapshots(policy);
    let replicas = [harness.start(view()).await, harness.start(view()).await];
    for round in 1..=5 {
        harness.publish(10 * round - 9..=10 * round).await;
        let is_saved = async || {
            harness
                .list_snapshots()
                .await
                .last()
                .is_some_and(|it| it.entry_count == 10 * u64::from(round))
        };
        wait_until("a snapshot", is_saved).await;
    }
    for replica in &replicas {
        replica.shutdown().await.unwrap();
    }
    assert_eq!(
        Vec::from_iter(harness.list_snapshots().await.iter().map(|it| it.entry_count)),
        [30, 40, 50]
    );
    assert_eq!(replicas.iter().map(|it| get_counts(it).snapshots_saved).sum::<u64>(), 5);
}

#[apply(on_all_backends)]
async fn a_panic_restores_the_snapshot_instead_of_replaying(harness: &TestHarness) {
    harness.save_snapshot(1..=100).await;
    harness.trim_to_snapshot().await;
    let (app, deliveries) = harness.start_ledger::<1>(harness.stream()).await;
    harness.publish([101, POISON, 102]).await;
    deliveries.wait_until(|all| all.contains(&102)).await;
    assert_eq!(V1::get_state(&app).await, seq![1..=101, [POISON, 102]]);
    assert_eq!(deliveries.all(), [101, POISON, 101, POISON, 102]);

    app.address::<V1>().unwrap().send(Crash).await.unwrap_err();
    assert_eq!(V1::get_state(&app).await, seq![1..=101, [POISON, 102]]);
    assert_eq!(deliveries.count(|number| *number == 101), 3);
}

#[apply(on_all_backends)]
async fn a_new_version_migrates_or_replays_and_leaves_the_old_snapshots(harness: &TestHarness) {
    harness.save_snapshot(1..=3).await;
    harness.publish([4]).await;
    let (migrating, deliveries) = harness.start_ledger::<3>(harness.stream()).await;
    assert_eq!(
        (Ledger::<3>::get_state(&migrating).await, deliveries.all()),
        (vec![100, 200, 300, 4], vec![4])
    );
    migrating.shutdown().await.unwrap();

    let (replaying, deliveries) = harness.start_ledger::<2>(harness.stream()).await;
    assert_eq!(
        (Ledger::<2>::get_state(&replaying).await, deliveries.all()),
        (seq![1..=4], seq![1..=4])
    );
    replaying.shutdown().await.unwrap();
    assert_eq!(
        Vec::from_iter(harness.list_snapshots().await.iter().map(|it| it.version)),
        [1, 3, 2]
    );

    let policy = create_shutdown_policy().rollback_window(Duration::ZERO);
    harness
        .start(Ledger::<2>::create_view(harness.stream(), &Log::default()).snapshots(policy))
        .await;
    wait_until("the other versions to expire", async || harness.list_snapshots().await.len() == 1)
        .await;
}

#[apply(on_all_backends)]
async fn a_new_version_without_its_history_fails_at_the_start_and_allows_a_rollback(
    harness: &TestHarness,
) {
    harness.save_snapshot(1..=10).await;
    harness.trim_to_snapshot().await;
    let view = || {
        Ledger::<2>::create_view(harness.stream(), &Log::default())
            .snapshots(create_shutdown_policy())
    };
    let error = harness.app().include(view()).start().await.unwrap_err();
    assert!(matches!(error, Error::NoUsableSnapshot { .. }), "{error}");
    for choice in ["VERSION is 1 and not 2", "migrate_state", "accept_missing_history()"] {
        assert_contains(&error, choice);
    }

    let (rolled_back, _) = harness.start_ledger::<1>(harness.stream()).await;
    assert_eq!(V1::get_state(&rolled_back).await, seq![1..=10]);
    let partial = harness.start(view().accept_missing_history()).await;
    assert_eq!(Ledger::<2>::get_state(&partial).await, [10]);
    partial.shutdown().await.unwrap();
    let strict = harness.app().include(view()).start().await;
    assert_contains(strict.unwrap_err(), "had missed entries");
}

#[apply(on_all_backends)]
async fn a_seek_to_the_beginning_rebuilds_every_replica_and_discards_the_snapshots(
    harness: &TestHarness,
) {
    harness.save_snapshot(1..=10).await;
    let stream = || harness.stream().lease(Duration::from_secs(4));
    let (first, first_deliveries) = harness.start_ledger::<1>(stream()).await;
    let (second, second_deliveries) = harness.start_ledger::<1>(stream()).await;
    let group = first.group(&harness.key, GROUP).unwrap();
    assert_eq!(group.dry_run(BEGINNING).await.unwrap().snapshots, 1);
    assert_eq!(extract_refusal(group.seek(END).await), Refusal::WouldBreakView);

    group.seek(BEGINNING).await.unwrap();
    assert_eq!(harness.list_snapshots().await, []);
    assert_eq!((V1::get_state(&first).await, first_deliveries.all()), (seq![1..=10], seq![1..=10]));
    second_deliveries.wait_for_length(10).await;
    assert_eq!((V1::get_state(&second).await, get_rebuild(&second).snapshot), (seq![1..=10], None));
}

#[apply(on_all_backends)]
async fn a_view_is_rebuilt_by_its_name_whether_or_not_it_runs(harness: &TestHarness) {
    harness.save_snapshot(1..=10).await;
    assert_eq!(extract_refusal(harness.group().seek(END).await), Refusal::WouldBreakView);
    harness.seek(BEGINNING).await;
    let (app, deliveries) = harness.start_ledger::<1>(harness.stream()).await;
    assert_eq!((V1::get_state(&app).await, deliveries.all()), (seq![1..=10], seq![1..=10]));

    assert_eq!(harness.seek(BEGINNING).await.confirmed.len(), 1);
    assert_eq!(V1::get_state(&app).await, seq![1..=10]);
    assert!(deliveries.count(|number| *number == 10) > 1);
}

#[apply(on_all_backends)]
async fn a_seek_to_the_beginning_is_refused_once_the_history_is_gone(harness: &TestHarness) {
    harness.save_snapshot(1..=10).await;
    harness.trim_to_snapshot().await;
    let (app, deliveries) = harness.start_ledger::<1>(harness.stream()).await;
    for group in [harness.group(), app.group(&harness.key, GROUP).unwrap()] {
        assert_eq!(extract_refusal(group.dry_run(BEGINNING).await), Refusal::HistoryMissing);
        assert_eq!(extract_refusal(group.seek(BEGINNING).await), Refusal::HistoryMissing);
    }
    assert_eq!((V1::get_state(&app).await, deliveries.all()), (seq![1..=10], vec![]));
    assert_eq!(harness.list_snapshots().await.len(), 1);
}

#[apply(on_redis)]
async fn a_damaged_snapshot_is_passed_over_and_then_replaced(harness: &TestHarness) {
    let older = harness.save_snapshot(1..=10).await;
    let newer = harness.save_snapshot(11..=20).await;
    harness.trim_to_snapshot().await;
    let chunks = format!("cuestream:{{{}}}:{GROUP}@view:chunks", harness.key);
    harness.command::<()>(&format!("HSET {chunks} {}:0 altered", newer.id)).await;
    let (first, deliveries) = harness.start_ledger::<1>(harness.stream()).await;
    assert_eq!((V1::get_state(&first).await, deliveries.all()), (seq![1..=20], seq![11..=20]));
    assert_eq!(get_counts(&first).snapshots_rejected, 1);

    harness.command::<()>(&format!("HDEL {chunks} {}:0", older.id)).await;
    let (second, deliveries) = harness.start_ledger::<1>(harness.stream()).await;
    assert_contains(second.caught_up().await.unwrap_err(), "damaged");
    assert_contains(get_health(&second).error.unwrap(), &older.id.to_string());
    assert!(second.health().is_live() && !second.health().is_ready());

    first.shutdown().await.unwrap();
    wait_until("the other replica's snapshot", async || second.health().is_ready()).await;
    assert_eq!((V1::get_state(&second).await, deliveries.all()), (seq![1..=20], vec![]));
    assert_eq!(harness.command::<u32>(&format!("HLEN {chunks}")).await, 1);
}

#[apply(on_all_backends)]
async fn a_snapshot_of_an_earlier_stream_is_not_used(harness: &TestHarness) {
    harness.save_snapshot(1..=10).await;
    harness.trim_to_snapshot().await;
    harness.command::<()>("DEL $key").await;
    harness.publish(21..=25).await;
    let (app, _) = harness.start_ledger::<1>(harness.stream()).await;
    assert_eq!(V1::get_state(&app).await, seq![21..=25]);
}

#[apply(on_all_backends)]
async fn a_snapshot_whose_later_entries_were_trimmed_is_not_used(harness: &TestHarness) {
    harness.save_snapshot(1..=10).await;
    let ids = harness.publish(11..=20).await;
    harness.source().force_trim(ids[5]).await.unwrap();
    let (app, deliveries) = harness.start_ledger::<1>(harness.stream()).await;
    assert_contains(app.caught_up().await.unwrap_err(), "entries after it have been removed");
    assert!(!app.health().is_ready() && deliveries.all().is_empty());
}

#[apply(on_all_backends)]
async fn a_state_above_the_size_limit_is_reported_and_the_view_continues(harness: &TestHarness) {
    harness.publish(1..=100).await;
    let policy = SnapshotPolicy::default().max_bytes(50);
    let app =
        harness.app().include(V1::create_view(harness.stream(), &Log::default()).snapshots(policy));
    let mut events = app.events();
    let app = harness.launch(app).await;
    let cause = wait_for_event(&mut events, |event| {
        if let EventKind::SnapshotFailed { cause } = event { Some(cause) } else { None }
    });
    assert_contains(cause.await, "larger than max_bytes, which is 50");

    let id = harness.publish([101]).await[0];
    app.group(&harness.key, GROUP).unwrap().wait_until_handled(id).await.unwrap();
    assert_eq!(V1::get_state(&app).await, seq![1..=101]);
    assert!(get_counts(&app).snapshot_failures > 0 && harness.list_snapshots().await.is_empty());
}

#[apply(on_all_backends)]
async fn each_partition_has_its_own_snapshots(harness: &TestHarness) {
    let stream = || harness.stream().partitions(3);
    let publisher = harness.broker.publisher::<u32>(stream());
    let publish = async |numbers: Vec<u32>| {
        let drafts = numbers.iter().map(|number| publisher.publish(number).key(number.to_string()));
        publisher.send_batch(drafts).await.unwrap();
    };
    publish(seq![1..=30]).await;
    let (app, _) = harness.start_ledger::<1>(stream()).await;
    let before = V1::list_states(&app).await;
    app.shutdown().await.unwrap();
    assert_eq!(harness.list_snapshots().await.len(), 3);

    publish(seq![31..=40]).await;
    let (app, deliveries) = harness.start_ledger::<1>(stream()).await;
    let after = V1::list_states(&app).await;
    assert!(after.iter().zip(&before).all(|(after, before)| after.starts_with(before)));
    assert_eq!((sorted(after.concat()), sorted(deliveries.all())), (seq![1..=40], seq![31..=40]));
    assert_eq!(harness.seek(BEGINNING).await.partitions.len(), 3);
    assert_eq!((V1::list_states(&app).await, harness.list_snapshots().await), (after, vec![]));
}

#[apply(on_all_backends)]
async fn deleting_a_snapshot_makes_the_view_start_from_the_one_before(harness: &TestHarness) {
    let older = harness.save_snapshot(1..=10).await;
    let newer = harness.save_snapshot(11..=20).await;
    harness.group().delete_snapshot(&newer).await.unwrap();
    assert_contains(harness.group().delete_snapshot(&newer).await.unwrap_err(), "has no snapshot");
    let (app, _) = harness.start_ledger::<1>(harness.stream()).await;
    assert_eq!(
        (V1::get_state(&app).await, get_rebuild(&app).snapshot),
        (seq![1..=20], Some(older.id))
    );
}
