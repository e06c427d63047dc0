//! The handles that a broker returns: groups, their dead letters, and the pool.

use cuestream::prelude::*;
use cuestream::redis::AsyncTypedCommands;
use cuestream::redis::aio::ConnectionLike;
use cuestream::{DeadLetter, Error, Group};
use fixture::{Server, wait_until};

use crate::support::{assert_contains, create_brokers};

#[tokio::test]
async fn dropped_group_handles_do_not_accumulate_and_live_ones_share_a_cursor() {
    let broker = RedisBroker::in_memory();
    let retained = broker.group("orders", "retained").seeker();
    let create_group = |index| broker.group("orders", format!("g{index}")).cursor().downgrade();
    let cursors: Vec<_> = (0..5_000).map(create_group).collect();
    let count_running = || cursors.iter().filter(|cursor| cursor.upgrade().is_some()).count();
    wait_until("unused cursors to stop", async || count_running() <= 100).await;
    assert!(broker.clone().group("orders", "retained").cursor() == retained.cursor());
}

#[tokio::test]
async fn a_group_that_is_requested_while_its_cursor_stops_is_usable() {
    let broker = RedisBroker::in_memory();
    for index in 0..2_000 {
        // Each name returns shortly after it has left the cache.
        let group = broker.group("orders", format!("g{}", index % 67));
        assert!(matches!(group.pause().await, Err(Error::NoSuchGroup(_))));
    }
}

async fn list_dead_letters(group: &Group) -> Vec<DeadLetter> {
    group.dead_letters(DeadLetterFilter::all()).collect().await.unwrap()
}

#[tokio::test]
async fn dead_letters_of_another_group_are_refused_and_nothing_changes() {
    for broker in create_brokers() {
        let [orders, refunds] = ["orders", "refunds"].map(fixture::unique);
        let names = [(&orders, "billing"), (&orders, "audit"), (&refunds, "billing")];
        let mut app = App::new("shop", broker.clone());
        for (stream, group) in names {
            let reject = async |_: Delivery<u32>| HandlerOutcome::reject().because("rejected");
            app =
                app.include(Subscription::function(RedisStream::new(stream).group(group), reject));
        }
        for stream in [&orders, &refunds] {
            broker.publisher(stream.as_str()).publish(&1).await.unwrap();
        }
        let app = app.start().await.unwrap();
        app.caught_up().await.unwrap();
        app.shutdown().await.unwrap();

        let [own, others @ ..] = names.map(|(stream, group)| broker.group(stream, group));
        for other in &others {
            let mixed = [list_dead_letters(&own).await, list_dead_letters(other).await].concat();
            assert_eq!(mixed.len(), 2);
            for result in [own.purge(&mixed).await, own.redrive(&mixed).await] {
                assert_contains(result.unwrap_err(), &format!("belongs to {}", other.id()));
            }
            assert_eq!(
                [list_dead_letters(&own).await, list_dead_letters(other).await].concat(),
                mixed
            );
        }
    }
}

#[tokio::test]
async fn the_pool_reports_the_database_that_it_writes_to() {
    let server = Server::start();
    let create_broker = |path| RedisBroker::standalone(format!("{}{path}", server.url()));
    for (broker, database) in
        [(create_broker(""), 0), (create_broker("/3"), 3), (create_broker("/3").database(5), 5)]
    {
        let mut pool = broker.pool();
        assert_eq!(pool.get_db(), database);
        pool.xadd("orders", "*", &[("seq", 1)]).await.unwrap();
        assert!(server.info(&format!("db{database}")).is_some());
    }
}
