//! Balances in Redis, which three instances update with `ack_and_execute`.

use std::collections::BTreeMap;

use cuestream::RedisBroker;
use fixture::{Proxy, Server, wait_until};

use super::read_run_size;
use super::replica::{self, ACCOUNT_COUNT, GROUP, LEASE, Replica, Role, STREAM};
use crate::chaos::{cycle_shuffled, sample_duration};

#[derive(Clone, Copy)]
enum Fault {
    Kill,
    Freeze,
    LoseSettlementReply,
    RestartServer,
    OutOfMemory,
}

#[tokio::test]
async fn commands_run_exactly_once_through_kills_freezes_and_restarts() {
    use Fault::*;

    replica::run_if_replica().await;
    let (mut rng, entry_count, fault_count) = read_run_size(30_000, 10);
    let server = Server::durable();
    let (proxy, group) =
        (Proxy::to(&server), RedisBroker::standalone(server.url()).group(STREAM, GROUP));
    let role = Role::Effects { url: proxy.url() };
    let mut replicas = [(); 3].map(|()| Replica::spawn(&role));

    let faults =
        cycle_shuffled([Kill, Freeze, LoseSettlementReply, RestartServer, OutOfMemory], rng.fork());
    for (round, fault) in (1..=fault_count).zip(faults) {
        let is_running = async || {
            group.info_within(0).await.is_ok_and(|info| {
                info.consumers.iter().filter(|it| it.lease.is_some()).count() >= 3
            })
        };
        wait_until("the instances to join", is_running).await;
        if let LoseSettlementReply = fault {
            proxy.lose_reply_to("HINCRBY");
        }
        server
            .append_numbered(
                STREAM,
                (round - 1) * entry_count / fault_count + 1..=round * entry_count / fault_count,
            )
            .unwrap();
        tokio::time::sleep(sample_duration(LEASE / 20, &mut rng)).await;
        let (replica, duration) =
            (&mut replicas[rng.usize(..3)], sample_duration(2 * LEASE, &mut rng));
        match fault {
            Kill => replica.restart(&role).await,
            Freeze => replica.freeze_for(duration).await,
            LoseSettlementReply => {
                wait_until("the reply to be lost", async || !proxy.is_armed()).await
            }
            RestartServer => server.restart(),
            OutOfMemory => {
                server.query::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
                tokio::time::sleep(duration / 4).await;
                server.query::<()>(&["CONFIG", "SET", "maxmemory", "0"]);
            }
        }
    }
    let is_drained = async || {
        group
            .info_within(0)
            .await
            .is_ok_and(|info| info.cursor == info.last && info.pending + info.retries == 0)
    };
    wait_until("the group to be drained", is_drained).await;

    let mut expected = BTreeMap::new();
    (1..=entry_count)
        .for_each(|number| *expected.entry(number % ACCOUNT_COUNT).or_insert(0) += number);
    assert_eq!(server.query::<BTreeMap<u64, u64>>(&["HGETALL", GROUP]), expected);
}
