//! A process that keeps a ledger, in a view or in Redis, and the test's handle to it.

use std::process::{Stdio, exit};
use std::time::Duration;

use cuestream::actix::{Actor, Context, Handler, Message, MessageResult};
use cuestream::prelude::*;
use cuestream::redis;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdout, Command};

pub const STREAM: &str = "postings";
pub const GROUP: &str = "balances";
pub const ACCOUNT_COUNT: u64 = 100;
pub const LEASE: Duration = Duration::from_millis(800);
const ROLE_VARIABLE: &str = "CUESTREAM_TEST_REPLICA";
/// The test that a replica's process is started in.
const ENTRY_POINT: &str =
    "ledger::effects::commands_run_exactly_once_through_kills_freezes_and_restarts";

#[derive(Clone, Serialize, Deserialize)]
pub enum Role {
    View { sentinels: Vec<String>, service: String },
    Effects { url: String },
}

#[derive(Deserialize)]
struct Posting {
    n: u64,
}

/// Depends on every number, and on their order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Digest {
    count: u64,
    hash: u64,
}

impl Digest {
    pub fn add(self, number: u64) -> Self {
        Self { count: self.count + 1, hash: self.hash.wrapping_mul(1_000_003).wrapping_add(number) }
    }
}

struct View {
    digest: Digest,
    /// Makes a snapshot take several chunks.
    padding: String,
}

impl Actor for View {
    type Context = Context<Self>;
}

impl Handler<Delivery<Posting>> for View {
    type Result = HandlerOutcome;

    fn handle(&mut self, posting: Delivery<Posting>, _: &mut Context<Self>) -> HandlerOutcome {
        self.digest = self.digest.add(posting.n);
        HandlerOutcome::ack()
    }
}

impl Snapshot for View {
    type State = (Digest, String);
    const VERSION: u32 = 1;

    fn save_state(&self) -> Self::State {
        (self.digest, self.padding.clone())
    }

    fn restore_state(&mut self, state: Self::State) {
        (self.digest, self.padding) = state;
    }
}

#[derive(Message)]
#[rtype(result = "Digest")]
struct GetDigest;

impl Handler<GetDigest> for View {
    type Result = MessageResult<GetDigest>;

    fn handle(&mut self, _: GetDigest, _: &mut Context<Self>) -> Self::Result {
        MessageResult(self.digest)
    }
}

/// In a replica's process, runs its role until standard input is closed.
pub async fn run_if_replica() {
    let Ok(role) = std::env::var(ROLE_VARIABLE) else { return };
    let stream = RedisStream::new(STREAM).group(GROUP).lease(LEASE);
    let app = match serde_json::from_str(&role).unwrap() {
        Role::View { sentinels, service } => {
            let padding: String =
                std::iter::repeat_with(fastrand::alphanumeric).take(600_000).collect();
            let create_view = move || View { digest: Digest::default(), padding: padding.clone() };
            let policy = SnapshotPolicy::default().interval(Duration::from_millis(400));
            let view = Subscription::actor(stream.retention(Retention::consumed()), create_view);
            App::new("view", RedisBroker::sentinel(sentinels, service))
                .include(view.view().snapshots(policy))
        }
        Role::Effects { url } => {
            let apply = async |posting: Delivery<Posting>| {
                if posting.n.is_multiple_of(200) {
                    tokio::time::sleep(Duration::from_millis(5)).await;
                }
                HandlerOutcome::ack_and_execute(redis::pipe().hincr(
                    GROUP,
                    posting.n % ACCOUNT_COUNT,
                    posting.n,
                ))
            };
            App::new("effects", RedisBroker::standalone(url))
                .include(Subscription::function(stream.workers(2), apply))
        }
    };
    let app = app.start().await.unwrap();
    let stopped = app.clone();
    std::thread::spawn(move || {
        eprintln!("a replica has stopped: {:?}", futures_executor::block_on(stopped.stopped()));
        exit(1)
    });
    // Each line is an entry id, and the reply is the digest once the view has that entry.
    for line in std::io::stdin().lines().map_while(Result::ok) {
        let group = app.group(STREAM, GROUP).unwrap();
        let digest = loop {
            let rebuild = app.health().subscriptions[0].rebuild;
            let is_handled = group.wait_until_handled(line.parse().unwrap()).await.is_ok();
            let digest = app.address::<View>().unwrap().send(GetDigest).await.unwrap();
            // A rebuild may have replaced the actor between the wait and the message.
            if is_handled
                && app.health().is_ready()
                && app.health().subscriptions[0].rebuild == rebuild
            {
                break digest;
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        };
        println!("\ndigest {}", serde_json::to_string(&digest).unwrap());
    }
    exit(0)
}

/// It is killed on drop.
pub struct Replica {
    process: Child,
    output: Lines<BufReader<ChildStdout>>,
}

impl Replica {
    pub fn spawn(role: &Role) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command
            .args([ENTRY_POINT, "--exact", "--nocapture"])
            .env(ROLE_VARIABLE, serde_json::to_string(role).unwrap());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).process_group(0).kill_on_drop(true);
        let mut process = command.spawn().unwrap();
        Self { output: BufReader::new(process.stdout.take().unwrap()).lines(), process }
    }

    /// Whether the subscription that `name` names runs in this process.
    pub fn has_name(&self, name: &str) -> bool {
        name.contains(&format!("-{}-", self.process.id().unwrap()))
    }

    pub async fn restart(&mut self, role: &Role) {
        assert_eq!(self.process.try_wait().unwrap(), None, "a replica has exited");
        self.process.kill().await.unwrap();
        *self = Self::spawn(role);
    }

    pub async fn freeze_for(&self, duration: Duration) {
        use rustix::process::{Pid, Signal, kill_process};

        let pid = Pid::from_raw(self.process.id().unwrap() as i32).unwrap();
        kill_process(pid, Signal::STOP).unwrap();
        tokio::time::sleep(duration).await;
        kill_process(pid, Signal::CONT).unwrap();
    }

    /// The state of its view, once that is ready and has the entry `id`.
    pub async fn fetch_digest(&mut self, id: &str) -> Digest {
        self.process.stdin.as_mut().unwrap().write_all(format!("{id}\n").as_bytes()).await.unwrap();
        loop {
            let line = tokio::time::timeout(Duration::from_secs(60), self.output.next_line()).await;
            let line = line
                .expect("the replica did not become ready")
                .unwrap()
                .expect("the replica has exited");
            if let Some(digest) = line.strip_prefix("digest ") {
                return serde_json::from_str(digest).unwrap();
            }
        }
    }
}
