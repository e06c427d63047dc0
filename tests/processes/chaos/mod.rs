//! Three instances under steady load, faults and seeks, after which every entry is accounted for.
//!
//! `CHAOS_SEED`, `CHAOS_ENTRIES` and `CHAOS_FAULTS` choose the run. The long one is:
//!
//! ```text
//! CHAOS_ENTRIES=1000000 CHAOS_FAULTS=200 cargo test --test processes chaos -- --nocapture
//! ```
//!
//! The seed fixes the faults and seeks, but not how the processes interleave.

mod audit;

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};
use std::os::unix::process::ExitStatusExt;
use std::time::{Duration, Instant};

use cuestream::{Error, Group, RedisBroker, RedisGroupPosition as Position, Seek};
use fastrand::Rng;
use fixture::{Proxy, Server, wait_until};
use tokio::time::{sleep, sleep_until, timeout};

use crate::child::{ChildConfig, FOLLOW_UPS, GROUP, STREAM};
use crate::environment::{Instance, TestEnvironment, to_id};

const LEASE: Duration = Duration::from_millis(600);
/// Each round publishes its share of the entries, and has one fault and one seek or pause.
const ROUND: Duration = Duration::from_millis(700);
const WORKERS: usize = 2;
const FOLLOW_UP_EVERY: u64 = 10;
/// The `by` of a seek that must never be committed.
const CANCELLED: &str = "cancelled";

/// Each swaps the follow-up stream and a string atomically, so that no follow-up is lost.
const REPLACE_STREAM: &str =
    "redis.pcall('RENAME', KEYS[1], KEYS[2]) redis.call('SET', KEYS[1], '')";
const RESTORE_STREAM: &str = "redis.call('DEL', KEYS[1]) redis.pcall('RENAME', KEYS[2], KEYS[1])";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Kill,
    Terminate,
    Freeze,
    RestartServer,
    Cut,
    Stall,
    LoseReplies,
    /// The server is at `maxmemory`.
    OutOfMemory,
    /// The key of the follow-up stream holds a string.
    WrongType,
}

#[derive(Clone, Copy, Debug)]
enum Operation {
    Replay,
    /// A seek back that is not rewind-only.
    Rewind,
    Skip,
    Pause,
    /// A skip whose future is dropped before it can be sent.
    CancelledSkip,
}

pub fn read_variable(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().expect(name))
}

/// Repeats `kinds` in shuffled cycles, so that even a short run has each.
pub fn cycle_shuffled<T: Copy, const N: usize>(
    mut kinds: [T; N],
    mut rng: Rng,
) -> impl Iterator<Item = T> {
    let shuffled = move || {
        rng.shuffle(&mut kinds);
        kinds
    };
    std::iter::repeat_with(shuffled).flatten()
}

pub fn sample_duration(longest: Duration, rng: &mut Rng) -> Duration {
    longest.mul_f64(rng.f64())
}

#[tokio::test]
async fn every_entry_is_accounted_for_after_faults_seeks_and_pauses() {
    use {Fault::*, Operation::*};
    let (seed, entries, rounds) = (
        read_variable("CHAOS_SEED", 1),
        read_variable("CHAOS_ENTRIES", 30_000),
        read_variable("CHAOS_FAULTS", 18),
    );
    println!("seed {seed}, {entries} entries, {rounds} faults");
    let (mut rng, started_at) = (Rng::with_seed(seed), Instant::now());
    let faults = cycle_shuffled(
        [Kill, Terminate, Freeze, RestartServer, Cut, Stall, LoseReplies, OutOfMemory, WrongType],
        rng.fork(),
    );
    let operations = cycle_shuffled([Replay, Rewind, Skip, Pause, CancelledSkip], rng.fork());

    let environment = TestEnvironment::with_server(Server::durable());
    // Workers are busy half of the time, so that faults and seeks meet entries in every state.
    let mean_duration = ROUND.mul_f64(0.5 * (3 * WORKERS) as f64 * rounds as f64 / entries as f64);
    let mut hosts = [(); 3].map(|()| Host::new(&environment, mean_duration));
    for host in &hosts {
        wait_until("an instance to join", async || environment.is_member(&host.instance).await)
            .await;
    }
    let seeker = ProxiedSeeker::new(&environment.server);
    let (mut pauses, mut fault_counts) = (Vec::new(), BTreeMap::<_, u32>::new());
    for (round, (fault, operation)) in (0..rounds).zip(faults.zip(operations)) {
        let entry_range = round * entries / rounds + 1..=(round + 1) * entries / rounds;
        let host = &mut hosts[rng.usize(..3)];
        let ((), (), pause) = tokio::join!(
            publish(&environment, entry_range),
            host.inject_fault(&environment, fault, rng.fork()),
            run_operation(&environment, &seeker, operation, rng.fork()),
        );
        pauses.extend(pause);
        *fault_counts.entry(fault).or_default() += 1;
    }

    // The timeout applies to progress, not to the whole backlog.
    while !environment.is_drained().await {
        let offset = environment.journal.get_offset();
        let moved = async || {
            environment.journal.get_offset() > offset + 1000 || environment.is_drained().await
        };
        wait_until("the instances to make progress", moved).await;
    }
    for Host { instance, .. } in &mut hosts {
        wait_until("an instance to rejoin", async || environment.is_member(instance).await).await;
        instance.send_signal("TERM");
        assert!(instance.wait_for_exit().await.success());
    }
    assert_eq!(environment.list_pending(), [0; 0]);
    println!("{fault_counts:?} in {:.0?}", started_at.elapsed());
    let history = environment.group.history().await.unwrap();
    let seeks = history.iter().filter(|(_, change)| change.is_seek()).count();
    println!("{seeks} seeks and {} pauses", pauses.len());
    println!("{:#?}", audit::check(&environment, entries, &pauses).await);
}

async fn publish(environment: &TestEnvironment, entry_range: RangeInclusive<u64>) {
    const STEPS: u32 = 20;
    let (first, count, started_at) =
        (*entry_range.start(), entry_range.count() as u64, Instant::now());
    for step in 1..=STEPS {
        let entries = first..=first - 1 + count * u64::from(step) / u64::from(STEPS);
        let published =
            async || environment.server.append_numbered(STREAM, entries.clone()).is_ok();
        wait_until("entries to be published", published).await;
        sleep_until((started_at + ROUND * step / STEPS).into()).await;
    }
}

/// An instance, and its own proxy to the server.
struct Host {
    instance: Instance,
    proxy: Proxy,
    mean_duration: Duration,
}

impl Host {
    fn new(environment: &TestEnvironment, mean_duration: Duration) -> Self {
        let proxy = Proxy::to(&environment.server);
        let config = ChildConfig {
            lease: Some(LEASE),
            workers: WORKERS,
            follow_up_every: Some(FOLLOW_UP_EVERY),
            has_failures: true,
            mean_duration,
            ..ChildConfig::default()
        };
        Self { instance: environment.spawn_at(proxy.url(), config), proxy, mean_duration }
    }

    async fn inject_fault(&mut self, environment: &TestEnvironment, fault: Fault, mut rng: Rng) {
        sleep(sample_duration(ROUND / 2, &mut rng)).await;
        // Some outlast the lease, and some do not.
        let duration = sample_duration(2 * LEASE, &mut rng);
        match fault {
            Fault::Kill => {
                self.instance.send_signal("KILL");
                *self = Self::new(environment, self.mean_duration);
            }
            Fault::Terminate => {
                self.instance.send_signal("TERM");
                let status = self.instance.wait_for_exit().await;
                // A new process may not have installed its signal handlers yet.
                assert!(status.success() || status.signal() == Some(15), "{status}");
                *self = Self::new(environment, self.mean_duration);
            }
            Fault::Freeze => {
                self.instance.send_signal("STOP");
                sleep(duration).await;
                self.instance.send_signal("CONT");
            }
            Fault::RestartServer => environment.server.restart(),
            Fault::Cut => self.proxy.cut(),
            Fault::Stall => {
                self.proxy.stall();
                sleep(duration).await;
                self.proxy.resume();
            }
            Fault::LoseReplies => {
                self.proxy.lose_replies();
                sleep(duration).await;
                self.proxy.cut();
            }
            Fault::OutOfMemory => {
                environment.server.query::<()>(&["CONFIG", "SET", "maxmemory", "1"]);
                sleep(duration).await;
                environment.server.query::<()>(&["CONFIG", "SET", "maxmemory", "0"]);
            }
            Fault::WrongType => {
                let run_script = |script| {
                    environment.server.query::<()>(&["EVAL", script, "2", FOLLOW_UPS, "saved"]);
                };
                run_script(REPLACE_STREAM);
                sleep(duration).await;
                run_script(RESTORE_STREAM);
            }
        }
    }
}

/// A client that outlives its cancelled seeks, so that it could still send them.
struct ProxiedSeeker {
    group: Group,
    proxy: Proxy,
}

impl ProxiedSeeker {
    fn new(server: &Server) -> Self {
        let proxy = Proxy::to(server);
        Self { group: RedisBroker::standalone(proxy.url()).group(STREAM, GROUP), proxy }
    }

    /// A seek reads the group's state before it is sent, which the stalled proxy prevents.
    async fn cancel_skip(&self, cancel_after: Duration) {
        self.proxy.stall();
        let seek = self.group.seek(Seek::to(Position::end()).by(CANCELLED));
        let result = timeout(cancel_after, seek).await;
        assert!(!matches!(result, Ok(Ok(_))), "{result:?}");
        self.proxy.resume();
    }
}

/// Seeks or pauses. For a pause, returns the journal offsets that were written during it.
async fn run_operation(
    environment: &TestEnvironment,
    seeker: &ProxiedSeeker,
    operation: Operation,
    mut rng: Rng,
) -> Option<Range<usize>> {
    sleep(sample_duration(ROUND / 2, &mut rng)).await;
    let (group, distance) = (&environment.group, rng.u64(1..500));
    if let Operation::CancelledSkip = operation {
        seeker.cancel_skip(sample_duration(ROUND / 4, &mut rng)).await;
        return None;
    }
    if let Operation::Pause = operation {
        wait_until("a pause", async || group.pause().await.is_ok()).await;
        let from = environment.journal.get_offset();
        sleep(sample_duration(ROUND / 4, &mut rng)).await;
        let during = from..environment.journal.get_offset();
        wait_until("a resume", async || group.resume().await.is_ok()).await;
        return Some(during);
    }
    let seek = async || {
        let Some(info) = environment.get_info().await else { return false };
        let back = Position::after(to_id(info.cursor.millis().saturating_sub(distance)));
        let position = match operation {
            Operation::Replay => back.rewind_only(),
            Operation::Rewind => back,
            _ => Position::after(to_id(info.cursor.millis() + distance).min(info.last)),
        };
        // `by` stores the journal offset at which the seek began.
        match group.seek(Seek::to(position).by(environment.journal.get_offset().to_string())).await
        {
            Ok(_) => true,
            Err(Error::Store { .. }) => false,
            Err(error) => panic!("{error}"),
        }
    };
    wait_until("a seek", seek).await;
    None
}
