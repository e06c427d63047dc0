//! The guarantees of single store calls, on both stores.

use std::sync::Arc;
use std::time::Duration;

use cuestream::__store::{Backend, NewEntry};
use cuestream_actors::store::*;
use cuestream_actors::{
    Cursor, EntryId, Epoch, Fields, GroupId, History, OutgoingEntry, ReadSource,
    RedisGroupPosition, Seek, Token,
};

const LONG_LEASE: Duration = Duration::from_hours(1);

macro_rules! on_both_stores {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[tokio::test]
            async fn in_memory() {
                super::$test(super::TestHarness::new(crate::create_memory_store()).await).await;
            }

            #[tokio::test]
            async fn on_redis() {
                let server = fixture::Server::start();
                let store = crate::connect_redis_store(&server);
                super::$test(super::TestHarness::new(store).await).await;
            }
        }
    )*};
}

on_both_stores!(
    a_settlement_that_is_sent_twice_applies_once,
    a_settlement_that_overtakes_the_one_before_it_is_refused,
    a_settlement_from_before_a_seek_is_refused,
    a_settlement_of_an_expired_member_is_refused,
    a_repeated_proposal_gets_its_first_reply,
    an_expired_lease_is_never_renewed,
    a_claim_leaves_entries_that_are_ahead_of_the_cursor,
    clearing_keeps_entries_that_the_replay_has_read,
    twenty_thousand_outcomes_are_settled_in_one_step,
    a_rewind_drops_twenty_thousand_pending_entries_in_one_step,
);

async fn a_settlement_that_is_sent_twice_applies_once(harness: TestHarness) {
    harness.publish_and_read("a", 4).await;
    let settlement = harness.create_settlement("a", 1..=3).await;
    assert!(matches!(harness.settle(&settlement).await, Fenced::Done(())));
    // Promote the retry, or a duplicate would be merged with it in the delay set.
    harness.store.promote_retries(&harness.group, ReadSource::Retry).await.unwrap();
    assert!(matches!(harness.settle(&settlement).await, Fenced::Done(())));
    assert_eq!((harness.list_pending().await, harness.count_copies().await), (vec![4], [1; 3]));
}

async fn a_settlement_that_overtakes_the_one_before_it_is_refused(harness: TestHarness) {
    harness.publish_and_read("a", 4).await;
    let first = harness.create_settlement("a", 1..=2).await;
    let (batch, after) = (first.batch + 1, first.batch);
    let second = Settlement { batch, after, ..harness.create_settlement("a", 3..=4).await };
    assert!(matches!(harness.settle(&second).await, Fenced::Stale));
    assert_eq!(
        (harness.list_pending().await, harness.count_copies().await),
        (vec![1, 2, 3, 4], [0; 3])
    );
    harness.settle(&first).await;
    assert!(matches!(harness.settle(&second).await, Fenced::Done(())));
    assert!(harness.list_pending().await.is_empty());
}

async fn a_settlement_from_before_a_seek_is_refused(harness: TestHarness) {
    harness.publish_and_read("a", 3).await;
    let late = harness.create_settlement("a", 1..=3).await;
    harness.seek(0).await;
    harness.read("a", 3).await;
    assert!(matches!(harness.settle(&late).await, Fenced::Stale));
    assert_eq!(
        (harness.list_pending().await, harness.count_copies().await),
        (vec![1, 2, 3], [0; 3])
    );
}

async fn a_settlement_of_an_expired_member_is_refused(harness: TestHarness) {
    harness.publish_and_read("a", 3).await;
    harness.expire_lease("a").await;
    assert!(matches!(
        harness.settle(&harness.create_settlement("a", 1..=3).await).await,
        Fenced::Gone
    ));
    assert_eq!(
        (harness.list_pending().await, harness.count_copies().await),
        (vec![1, 2, 3], [0; 3])
    );
}

async fn a_repeated_proposal_gets_its_first_reply(harness: TestHarness) {
    harness.publish_and_read("a", 5).await;
    let (proposal, competing) =
        (harness.create_proposal(1).await, harness.create_proposal(2).await);
    let first = harness.commit(&proposal).await.unwrap();
    assert_eq!((first.epoch, first.from, first.to), (Epoch(1), to_id(5), to_id(1)));
    harness.read("a", 2).await;
    assert_eq!(harness.commit(&proposal).await.as_ref(), Some(&first));
    assert_eq!(harness.describe_group().await.cursor, to_id(3));
    assert_eq!(harness.commit(&competing).await, None);

    harness.seek(4).await;
    assert_eq!(harness.commit(&proposal).await, Some(first));
    let group = harness.describe_group().await;
    assert_eq!((group.epoch_token.epoch, group.cursor), (Epoch(2), to_id(4)));
}

async fn an_expired_lease_is_never_renewed(harness: TestHarness) {
    harness.publish_and_read("a", 1).await;
    harness.expire_lease("a").await;
    assert!(
        harness
            .store
            .renew_lease(&harness.group, &create_renewal("a", LONG_LEASE))
            .await
            .unwrap()
            .is_none()
    );
    assert_eq!(
        harness.describe_group().await.find_member("a").unwrap().status,
        MemberStatus::Lapsed
    );
}

async fn a_claim_leaves_entries_that_are_ahead_of_the_cursor(harness: TestHarness) {
    harness.publish_and_read("dead", 5).await;
    harness.expire_lease("dead").await;
    harness.seek(2).await;
    harness.join("successor").await;
    let claim = ClaimRequest {
        member: "successor".into(),
        token: harness.describe_group().await.epoch_token.token,
        holder: Some("dead".into()),
        read_source: ReadSource::Source,
        range: IdRange::ALL,
        max_bytes: usize::MAX,
        limit: 10,
        min_idle: Duration::ZERO,
        abandoned: true,
    };
    let Ok(Fenced::Done(claimed)) = harness.store.claim_entries(&harness.group, &claim).await
    else {
        panic!()
    };
    let ids: Vec<_> = claimed.records.iter().map(|record| record.id).collect();
    assert_eq!((ids, claimed.deliveries, claimed.next), (vec![to_id(1), to_id(2)], 2, None));
    assert_eq!(harness.list_pending().await, [1, 2, 3, 4, 5]);
    assert_eq!(harness.read("successor", 10).await.source.len(), 3);
}

async fn clearing_keeps_entries_that_the_replay_has_read(harness: TestHarness) {
    harness.publish_and_read("dead", 5).await;
    harness.expire_lease("dead").await;
    harness.join("replayer").await;
    let cursor = Cursor::launch(harness.store.clone(), harness.group.clone(), "a test");
    let seek = cursor.send(Seek::to(RedisGroupPosition::beginning()).clearing());
    let replay_and_die = async {
        fixture::wait_until("the seek", async || {
            harness.describe_group().await.epoch_token.epoch == Epoch(1)
        })
        .await;
        harness.read("replayer", 2).await;
        harness.expire_lease("replayer").await;
    };
    let (receipt, ()) = tokio::join!(seek, replay_and_die);
    assert_eq!((receipt.unwrap().unwrap().cleared, harness.list_pending().await), (3, vec![1, 2]));
}

async fn twenty_thousand_outcomes_are_settled_in_one_step(harness: TestHarness) {
    const ENTRY_COUNT: u64 = 20_000;
    harness.publish_and_read("a", ENTRY_COUNT + 1).await;
    let copy = |number: u64| (Duration::ZERO, Fields::single(b"n", number.to_string().as_bytes()));
    let delayed = (0..ENTRY_COUNT).map(copy).collect();
    harness
        .settle(&Settlement { delayed, ..harness.create_settlement("a", 1..=ENTRY_COUNT).await })
        .await;
    assert_eq!(
        (harness.list_pending().await, harness.count_copies().await),
        (vec![ENTRY_COUNT + 1], [ENTRY_COUNT, 1, 1])
    );

    while harness.store.promote_retries(&harness.group, ReadSource::Retry).await.unwrap().is_some()
    {
    }
    let retries = harness.read("a", ENTRY_COUNT as usize).await.retries;
    assert_eq!(retries.len() as u64, ENTRY_COUNT);
    let (member, token) = ("a".into(), harness.describe_group().await.epoch_token.token);
    let retry_acks = retries.iter().map(|record| record.id).collect();
    harness.settle(&Settlement { member, token, batch: 2, retry_acks, ..Default::default() }).await;
    let still_held: u64 =
        harness.describe_group().await.consumers.iter().map(|it| it.pending).sum();
    assert_eq!((still_held, harness.count_copies().await), (1, [0, 1, 1]));
}

async fn a_rewind_drops_twenty_thousand_pending_entries_in_one_step(harness: TestHarness) {
    harness.publish_and_read("a", 20_001).await;
    harness.seek(1).await;
    assert_eq!(harness.list_pending().await, [1]);
}

fn to_id(number: u64) -> EntryId {
    EntryId::new(number, 0)
}

#[tokio::test]
async fn a_per_instance_group_that_nobody_joins_expires_too() {
    let server = fixture::Server::start();
    let store = crate::connect_redis_store(&server);
    let creation = CreateRequest { per_instance: true, ..CreateRequest::after(None) };
    let [first, second] = ["view@1", "view@2"].map(|name| GroupId::new("stream", name));
    store.create_group(&first, &creation).await.unwrap();
    let expiries = "cuestream:{stream}:instances";
    let [registered]: [String; 1] = server.query(&["ZRANGE", expiries, "0", "-1"]);
    server.query::<()>(&["ZADD", expiries, "1", &registered]);
    store.create_group(&second, &creation).await.unwrap();
    assert_eq!(store.list_groups("stream").await.unwrap(), [second]);
}

fn create_renewal(member: &str, lease: Duration) -> RenewRequest {
    RenewRequest { member: member.into(), lease, is_healthy: true, ..RenewRequest::default() }
}

/// A group on an empty stream, whose entries will have the ids `1-0`, `2-0` and so on.
struct TestHarness {
    store: Arc<dyn Backend>,
    group: GroupId,
}

impl TestHarness {
    async fn new(store: Arc<dyn Backend>) -> Self {
        let group = GroupId::new("stream", "group");
        assert!(store.create_group(&group, &CreateRequest::after(None)).await.unwrap());
        Self { store, group }
    }

    async fn describe_group(&self) -> GroupState {
        self.store.describe_group(&self.group, None).await.unwrap().unwrap()
    }

    async fn join(&self, member: &str) {
        let join =
            JoinRequest { renewal: create_renewal(member, LONG_LEASE), ..JoinRequest::default() };
        assert!(matches!(self.store.join_group(&self.group, &join).await, Ok(Fenced::Done(_))));
    }

    async fn read(&self, member: &str, count: usize) -> Page {
        self.store
            .clone()
            .open_reader(&self.group, member)
            .read(ReadRequest::new(count))
            .await
            .unwrap()
    }

    /// Publishes `count` entries, which a new `member` reads.
    async fn publish_and_read(&self, member: &str, count: u64) {
        let fields = Fields::single(b"data", b"");
        let entry =
            |number| NewEntry { id: Some(to_id(number)), fields: fields.clone(), cap: None };
        self.store.append_entries("stream", &(1..=count).map(entry).collect::<Vec<_>>()).await;
        self.join(member).await;
        assert_eq!(self.read(member, count as usize).await.source.len() as u64, count);
    }

    async fn expire_lease(&self, member: &str) {
        self.store
            .renew_lease(&self.group, &create_renewal(member, Duration::from_millis(1)))
            .await
            .unwrap();
        let has_expired = async || {
            self.describe_group().await.iter_live_members().all(|live| live.name != member)
        };
        fixture::wait_until("the lease to expire", has_expired).await;
    }

    /// Acks `numbers`, with one retry, one dead letter and one follow-up.
    async fn create_settlement(
        &self,
        member: &str,
        numbers: impl Iterator<Item = u64>,
    ) -> Settlement {
        let fields = Fields::single(b"data", b"copy");
        Settlement {
            member: member.into(),
            token: self.describe_group().await.epoch_token.token,
            batch: 1,
            acks: numbers.map(to_id).collect(),
            delayed: vec![(Duration::ZERO, fields.clone())],
            dead: vec![fields.clone()],
            follow_ups: vec![OutgoingEntry {
                stream: "follow-ups".into(),
                fields,
                cap: None,
                partitioning: ("follow-ups".into(), None),
            }],
            ..Settlement::default()
        }
    }

    async fn settle(&self, settlement: &Settlement) -> Fenced<()> {
        self.store.settle_entries(&self.group, settlement).await.unwrap().map(drop)
    }

    /// How many retries, dead letters and follow-ups there are.
    async fn count_copies(&self) -> [u64; 3] {
        let (group, follow_ups) =
            (self.describe_group().await, self.store.describe_stream("follow-ups").await);
        [group.delayed + group.due, group.dead, follow_ups.unwrap().map_or(0, |it| it.length)]
    }

    async fn list_pending(&self) -> Vec<u64> {
        let pending = self.store.list_pending(&self.group, IdRange::ALL, 100).await.unwrap();
        pending.iter().map(|entry| entry.id.millis()).collect()
    }

    async fn create_proposal(&self, after: u64) -> Proposal {
        let action = Action::Seek { rewind_only: false, clear: false, history: History::Whole };
        let (follows, token) = (self.describe_group().await.epoch_token, Token::unique());
        Proposal::new(follows, token, action, to_id(after), "a test".into())
    }

    /// `None` if the proposal is stale.
    async fn commit(&self, proposal: &Proposal) -> Option<Change> {
        match self.store.commit_change(&self.group, proposal).await.unwrap() {
            Fenced::Done(committed) => Some(committed.change),
            Fenced::Stale => None,
            Fenced::Gone => panic!("the group is gone"),
        }
    }

    async fn seek(&self, after: u64) {
        self.commit(&self.create_proposal(after).await).await.unwrap();
    }
}
