//! Three replicas of a view with snapshots and retention, compared with a copy of their stream.

use cuestream::RedisBroker;
use fixture::{Sentinel, Server, wait_until};

use super::read_run_size;
use super::replica::{Digest, GROUP, LEASE, Replica, Role, STREAM};
use crate::chaos::{cycle_shuffled, sample_duration};

const COPY: &str = "copy";
const CHUNKS: &str = "cuestream:{postings}:balances@view:chunks";
/// Appends `ARGV[2]` numbers from `ARGV[1]` on to the stream and to its copy, and returns the last id.
const APPEND: &str = "local id for n = ARGV[1], ARGV[1] + ARGV[2] - 1 do \
                      id = redis.call('XADD', KEYS[1], '*', 'n', n) redis.call('RPUSH', KEYS[2], n) end return id";

#[derive(Clone, Copy, Debug)]
enum Fault {
    KillSaver,
    Freeze,
    DamageChunk,
    DeleteChunk,
    /// The new primary lacks entries that the replicas have applied.
    FailOverWithLoss,
}

/// Each call appends other numbers, so that an entry which a failover has lost is never repeated.
fn append(server: &Server, count: u64, rng: &mut fastrand::Rng) -> String {
    server.query(&["EVAL", APPEND, "2", STREAM, COPY, &rng.u32(..).to_string(), &count.to_string()])
}

async fn assert_equal_to_replay(
    server: &Server,
    replicas: &mut [Replica],
    last_id: &str,
    context: &str,
) {
    let copy: Vec<u64> = server.query(&["LRANGE", COPY, "0", "-1"]);
    let expected = copy.into_iter().fold(Digest::default(), Digest::add);
    for replica in replicas {
        assert_eq!(replica.fetch_digest(last_id).await, expected, "{context}");
    }
}

#[tokio::test]
async fn each_ready_replica_equals_a_full_replay() {
    use Fault::*;

    let (mut rng, entry_count, fault_count) = read_run_size(10_000, 5);
    let (sentinel, batch_size) = (Sentinel::start(), entry_count / fault_count / 2);
    let role = Role::View { sentinels: sentinel.urls(), service: sentinel.service().into() };
    let group = RedisBroker::sentinel(sentinel.urls(), sentinel.service()).group(STREAM, GROUP);
    let mut replicas = [(); 3].map(|()| Replica::spawn(&role));
    let list_snapshots = async || group.snapshots().await.unwrap_or_default();

    let faults =
        cycle_shuffled([KillSaver, Freeze, DamageChunk, DeleteChunk, FailOverWithLoss], rng.fork());
    for (round, fault) in (1..=fault_count).zip(faults) {
        let primary = sentinel.primary();
        append(primary, batch_size, &mut rng);
        wait_until("a snapshot", async || !list_snapshots().await.is_empty()).await;
        let victim = rng.usize(..3);
        match fault {
            KillSaver => {
                // The replica that saved last is as likely as any to be saving now.
                let saver = list_snapshots().await.pop().unwrap().1.saved_by;
                let index =
                    replicas.iter().position(|replica| replica.has_name(&saver)).unwrap_or(victim);
                let state_key = CHUNKS.replace("chunks", "state");
                wait_until("a save", async || {
                    append(primary, 1, &mut rng);
                    !primary
                        .query::<String>(&["HGET", &state_key, "catalog"])
                        .contains(r#""locked_until":0"#)
                })
                .await;
                // One is left, so that the others can recover if the snapshots are damaged.
                replicas[index].restart(&role).await;
                replicas[(index + 1) % 3].restart(&role).await;
            }
            Freeze => {
                let duration = LEASE + sample_duration(3 * LEASE, &mut rng);
                let publish = async {
                    for _ in 0..20 {
                        append(primary, 5, &mut rng);
                        tokio::time::sleep(duration / 20).await;
                    }
                };
                tokio::join!(replicas[victim].freeze_for(duration), publish);
            }
            DamageChunk | DeleteChunk => {
                for field in primary
                    .query::<Vec<String>>(&["HKEYS", CHUNKS])
                    .iter()
                    .filter(|it| it.ends_with(":1"))
                {
                    let command = if let DamageChunk = fault {
                        vec!["HSET", CHUNKS, field, "x"]
                    } else {
                        vec!["HDEL", CHUNKS, field]
                    };
                    primary.query::<()>(&command);
                }
                replicas[victim].restart(&role).await;
            }
            FailOverWithLoss => {
                sentinel.cut_replication();
                let lost_id = append(primary, 100, &mut rng);
                assert_equal_to_replay(primary, &mut replicas, &lost_id, "before a failover").await;
                sentinel.fail_over_with_loss();
            }
        }
        let primary = sentinel.primary();
        let last_id = append(primary, batch_size, &mut rng);
        assert_equal_to_replay(
            primary,
            &mut replicas,
            &last_id,
            &format!("round {round}, {fault:?}"),
        )
        .await;
        // Otherwise the next failover could roll back to before any intact snapshot.
        let total: u64 = primary.query(&["LLEN", COPY]);
        wait_until("a new snapshot", async || {
            list_snapshots().await.last().is_some_and(|(_, it)| it.entry_count == total)
        })
        .await;
    }

    let primary = sentinel.primary();
    wait_until("retention, and the removal of unused chunks", async || {
        let chunk_count: u32 = list_snapshots().await.iter().map(|(_, it)| it.chunk_count).sum();
        primary.query::<u32>(&["HLEN", CHUNKS]) == chunk_count
            && primary.query::<u64>(&["XLEN", STREAM]) < entry_count / 2
    })
    .await;
}
