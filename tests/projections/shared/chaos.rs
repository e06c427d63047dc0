//! Postings through random faults, with instances that are real processes.
//!
//! `PROJECTION_FAULTS` sets the number of faults, each of which then comes with 5,000 postings.
//! `PROJECTION_SEED` selects another sequence of faults.

use std::collections::BTreeMap;
use std::io::Read;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use cuestream::prelude::*;
use cuestream::sqlx::{self, Pool};
use fixture::{Proxy, Server, wait_until};
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::database::{Database, HAS_IDLE_TIMEOUT, TestDatabase, open_pool};
use super::harness::Connection;

/// The URLs of Redis and of the database, in a child process.
const URLS_VARIABLE: &str = "CUESTREAM_TEST_URLS";
const LEASE: Duration = Duration::from_millis(600);
const ACCOUNT_COUNT: i64 = 97;

#[derive(Serialize, Deserialize)]
struct Posting {
    account: i64,
    cents: i64,
}

/// The sum, the count, and a hash that depends on the order.
type Balance = (i64, i64, i64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Kill,
    /// Kills an instance whose commits cannot be acked.
    KillBeforeAck,
    Freeze,
    CutRedis,
    RestartRedis,
    LoseCommit,
    LoseCommitReply,
    RestartDatabase,
}

const INSTANCE_AND_REDIS_FAULTS: [Fault; 5] =
    [Fault::Kill, Fault::KillBeforeAck, Fault::Freeze, Fault::CutRedis, Fault::RestartRedis];
const DATABASE_SERVER_FAULTS: [Fault; 3] =
    [Fault::LoseCommit, Fault::LoseCommitReply, Fault::RestartDatabase];

fn build_stream() -> RedisStream {
    RedisStream::new("ledger").group("balances").partitions(2).lease(LEASE)
}

async fn apply_posting(
    connection: &mut Connection,
    posting: Delivery<Posting>,
) -> sqlx::Result<()> {
    let query = sqlx::query(
        "INSERT INTO balances AS old_row VALUES ($1, $2, 1, $2) ON CONFLICT (account) DO UPDATE SET
             cents = old_row.cents + $2,
             posting_count = old_row.posting_count + 1,
             hash = (old_row.hash * 31 + $2) % 1000000007",
    );
    query.bind(posting.account).bind(posting.cents).execute(connection).await.map(drop)
}

async fn run_instance(urls: &str) -> ! {
    // Standard input closes however the test's process ends.
    std::thread::spawn(|| {
        let _ = std::io::stdin().read(&mut [0]);
        std::process::exit(0)
    });
    let (redis_url, database_url) = urls.split_once(' ').unwrap();
    let projection =
        Subscription::projection(build_stream(), open_pool(database_url), apply_posting);
    // With one attempt, a fault that is mistaken for a failure of an entry ends the process.
    let projection = projection.retry(Retry::default().attempts(1));
    let result =
        App::new("bank", RedisBroker::standalone(redis_url)).include(projection).run().await;
    panic!("the instance stopped: {result:?}");
}

struct Instance {
    process: Child,
    redis_proxy: Proxy,
}

impl Instance {
    fn start(redis: &Server, database_url: &str) -> Self {
        let (redis_proxy, (_, module)) =
            (Proxy::to(redis), module_path!().split_once("::").unwrap());
        let process = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", &format!("{module}::balances_are_exact_after_faults"), "--nocapture"])
            .env(URLS_VARIABLE, format!("{} {database_url}", redis_proxy.url()))
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            // The kernel sends SIGHUP to a stopped process whose group is orphaned.
            .process_group(0)
            .spawn()
            .unwrap();
        Self { process, redis_proxy }
    }

    fn send_signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
    }

    fn assert_running(&mut self) {
        assert_eq!(self.process.try_wait().unwrap(), None, "an instance has exited");
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

async fn wait_for_postings(pool: &Pool<Database>, instances: &mut [Instance], expected_count: i64) {
    let query = "SELECT CAST(coalesce(sum(posting_count), 0) AS BIGINT) FROM balances";
    wait_until("the postings to be applied", async || {
        instances.iter_mut().for_each(Instance::assert_running);
        sqlx::query_scalar(query)
            .fetch_one(pool)
            .await
            .is_ok_and(|count: i64| count >= expected_count)
    })
    .await;
}

fn read_variable(name: &str) -> Option<usize> {
    std::env::var(name).ok().map(|text| text.parse().unwrap())
}

#[tokio::test]
async fn balances_are_exact_after_faults() {
    if let Ok(urls) = std::env::var(URLS_VARIABLE) {
        run_instance(&urls).await;
    }
    // The log survives a kill without fsync.
    let redis = Server::with_args(&["--appendonly", "yes", "--appendfsync", "no"]);
    let database = TestDatabase::create_isolated().await;
    let (pool, database_proxy) = (open_pool(&database.get_url()), database.start_proxy());
    let database_url = database_proxy.as_ref().map_or(database.get_url(), Proxy::url);
    let schema = "CREATE TABLE balances
        (account BIGINT PRIMARY KEY, cents BIGINT, posting_count BIGINT, hash BIGINT)";
    sqlx::query(schema).execute(&pool).await.unwrap();

    let mut kinds = INSTANCE_AND_REDIS_FAULTS.to_vec();
    kinds.extend(database_proxy.iter().flat_map(|_| DATABASE_SERVER_FAULTS));
    let (fault_count, round_len) =
        read_variable("PROJECTION_FAULTS").map_or((8, 1000), |count| (count, 5000));
    let mut faults: Vec<_> = kinds.into_iter().cycle().take(fault_count).collect();
    let mut random = fastrand::Rng::with_seed(read_variable("PROJECTION_SEED").unwrap_or(1) as u64);
    random.shuffle(&mut faults);

    let mut instances = [(); 2].map(|()| Instance::start(&redis, &database_url));
    let (mut expected, mut published_count) = (BTreeMap::<i64, Balance>::new(), 0);
    let start_time = Instant::now();
    for fault in faults {
        let postings: Vec<_> = (0..round_len)
            .map(|_| Posting {
                account: random.i64(0..ACCOUNT_COUNT),
                cents: random.i64(0..100_000),
            })
            .collect();
        for Posting { account, cents } in &postings {
            let (sum, count, hash) = expected.entry(*account).or_default();
            (*sum, *count, *hash) =
                (*sum + cents, *count + 1, (*hash * 31 + cents) % 1_000_000_007);
        }
        match (fault, &database_proxy) {
            (Fault::LoseCommit, Some(proxy)) => proxy.lose_request("COMMIT"),
            (Fault::LoseCommitReply, Some(proxy)) => proxy.lose_reply_to("COMMIT"),
            _ => {}
        }
        // A new broker, as a publish on a connection from before a restart would be in doubt.
        let publisher = RedisBroker::standalone(redis.url()).timeout(Duration::from_secs(60));
        let publisher = publisher.publisher(build_stream());
        let publisher = publisher.partition_by(|posting: &Posting| posting.account.to_string());
        publisher.publish_batch(&postings).await.unwrap();
        // The fault occurs at a random point of this round's backlog.
        wait_for_postings(&pool, &mut instances, published_count + random.i64(0..round_len / 4))
            .await;
        published_count += round_len;

        println!("{:.1?}: {fault:?}, with {published_count} postings", start_time.elapsed());
        let target = &mut instances[random.usize(..2)];
        match fault {
            Fault::Kill => *target = Instance::start(&redis, &database_url),
            Fault::KillBeforeAck => {
                target.redis_proxy.stall();
                sleep(LEASE / 4).await;
                *target = Instance::start(&redis, &database_url);
            }
            Fault::Freeze => {
                target.send_signal(Signal::STOP);
                match HAS_IDLE_TIMEOUT {
                    true => wait_for_postings(&pool, &mut [], published_count).await,
                    false => sleep(2 * LEASE).await,
                }
                target.send_signal(Signal::CONT);
            }
            Fault::CutRedis => target.redis_proxy.cut(),
            Fault::RestartRedis => redis.restart(),
            Fault::RestartDatabase => database.restart_server(),
            Fault::LoseCommit | Fault::LoseCommitReply => {
                wait_until("a COMMIT", async || !database_proxy.as_ref().unwrap().is_armed()).await;
            }
        }
        wait_for_postings(&pool, &mut instances, published_count).await;
    }

    let group = RedisBroker::standalone(redis.url()).group("ledger", "balances");
    let is_drained =
        async || group.info().await.is_ok_and(|info| info.pending == 0 && info.lag == Some(0));
    wait_until("every entry to be acked", is_drained).await;
    let rows = sqlx::query_as("SELECT * FROM balances").fetch_all(&pool).await.unwrap();
    let balances =
        rows.into_iter().map(|(account, sum, count, hash)| (account, (sum, count, hash)));
    assert_eq!(balances.collect::<BTreeMap<_, _>>(), expected);
    instances.iter_mut().for_each(Instance::assert_running);
}
