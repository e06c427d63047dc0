//! The tool, a server and a service: the stream `orders`, which the group `billing` reads.

use std::ops::RangeInclusive;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, SystemTime};

use cuestream::prelude::*;
use fixture::{Server, wait_until};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::{Child, Command};

pub const BINARY: &str = env!("CARGO_BIN_EXE_cuestream");
pub const TIMEOUT: Duration = Duration::from_secs(60);

/// The binary, with an environment of these variables alone.
#[derive(Clone)]
pub struct Cli(pub Vec<(String, String)>);

impl Cli {
    pub fn new(url: &str) -> Self {
        Self(Vec::new()).with_env("REDIS_URL", url).with_env("TZ", "UTC0")
    }

    pub fn with_env(&self, name: &str, value: &str) -> Self {
        Self([&self.0[..], &[(name.into(), value.into())]].concat())
    }

    pub fn spawn(&self, line: &str) -> Child {
        let mut command = Command::new(BINARY);
        command.args(split_arguments(line)).env_clear().envs(self.0.clone()).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    pub async fn run(&self, line: &str) -> CommandOutput {
        self.run_with_stdin(line, "").await
    }

    pub async fn run_with_stdin(&self, line: &str, input: impl AsRef<[u8]>) -> CommandOutput {
        let mut child = self.spawn(line);
        let mut stdin = child.stdin.take().unwrap();
        // The tool may stop reading early.
        let write = async move { drop(stdin.write_all(input.as_ref()).await) };
        tokio::join!(write, CommandOutput::collect(child)).1
    }

    /// Runs a command that must succeed with `--json`, and parses its output.
    pub async fn run_json(&self, line: &str) -> Vec<Value> {
        self.run(&format!("{line} --json")).await.assert_exit(0, &[]).parse_json_lines()
    }

    pub async fn run_json_single(&self, line: &str) -> Value {
        let [only] = self.run_json(line).await.try_into().unwrap();
        only
    }
}

/// Splits at spaces, except between single quotes.
pub fn split_arguments(line: &str) -> Vec<&str> {
    let pieces = line.split('\'').enumerate();
    let split = pieces.map(|(index, piece)| match index % 2 {
        0 => piece.split(' ').filter(|word| !word.is_empty()).collect(),
        _ => vec![piece],
    });
    split.flatten().collect()
}

#[derive(Debug)]
pub struct CommandOutput {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl CommandOutput {
    pub async fn collect(child: Child) -> Self {
        let output =
            tokio::time::timeout(TIMEOUT, child.wait_with_output()).await.unwrap().unwrap();
        let [stdout, stderr] =
            [output.stdout, output.stderr].map(|text| String::from_utf8(text).unwrap());
        Self { code: output.status.code(), stdout, stderr }
    }

    /// Checks the exit code, and that each of `phrases` was printed, ignoring differences in
    /// whitespace.
    #[track_caller]
    pub fn assert_exit(self, code: i32, phrases: &[&str]) -> Self {
        let text = format!("{}\n{}", self.stdout, self.stderr);
        let normalized = text.split_whitespace().collect::<Vec<_>>().join(" ");
        assert_eq!(self.code, Some(code), "{text}");
        phrases
            .iter()
            .for_each(|phrase| assert!(normalized.contains(phrase), "no {phrase:?} in:\n{text}"));
        self
    }

    pub fn parse_json_lines(&self) -> Vec<Value> {
        self.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

pub fn get_column<'a>(rows: &'a [Value], name: &str) -> Vec<&'a Value> {
    rows.iter().map(|row| &row[name]).collect()
}

pub fn orders() -> RedisStream {
    RedisStream::new("orders").group("billing")
}

pub struct TestEnvironment {
    pub server: Server,
    pub broker: RedisBroker,
    pub cli: Cli,
}

impl TestEnvironment {
    pub fn new() -> Self {
        let server = Server::start();
        Self { broker: RedisBroker::standalone(server.url()), cli: Cli::new(&server.url()), server }
    }

    /// A group with no member, before the orders 1 to 10, whose ids are `1-0` to `10-0`.
    pub fn with_backlog() -> Self {
        let env = Self::new();
        (1..=10).for_each(|n| env.run_redis_command(&format!("XADD orders {n}-0 _payload {n}")));
        env.run_redis_command("XGROUP CREATE orders billing 0");
        env
    }

    #[track_caller]
    pub fn run_redis_command(&self, command: &str) {
        self.server.query::<()>(&split_arguments(command));
    }

    pub async fn publish(&self, numbers: RangeInclusive<u32>) -> Vec<EntryId> {
        self.broker.publisher(orders()).publish_batch(&numbers.collect::<Vec<_>>()).await.unwrap()
    }

    /// Publishes each of these numbers as if it had been that many minutes ago.
    pub async fn publish_minutes_ago(&self, minutes: &[u32]) {
        for minutes in minutes {
            let id = EntryId::first_at(SystemTime::now() - Duration::from_mins((*minutes).into()));
            self.broker.publisher(orders()).publish(minutes).id(id).await.unwrap();
        }
    }

    pub async fn fetch_info(&self) -> Value {
        self.cli.run_json_single("info orders billing").await
    }

    pub async fn start_service(&self) -> Service {
        Service::start(&self.broker, orders(), |_| HandlerOutcome::ack()).await
    }
}

/// An app that records the numbers that it handles.
pub struct Service {
    pub app: Running,
    delivered: Arc<Mutex<Vec<u32>>>,
    fixed: Arc<AtomicBool>,
}

impl Service {
    /// Until it is [fixed](Self::fix_handler), `faulty_handler` returns the outcome for each
    /// number.
    pub async fn start(
        broker: &RedisBroker,
        stream: RedisStream,
        faulty_handler: fn(u32) -> HandlerOutcome,
    ) -> Self {
        let (delivered, fixed) = (Arc::<Mutex<Vec<_>>>::default(), Arc::<AtomicBool>::default());
        let (recorded, is_fixed) = (delivered.clone(), fixed.clone());
        let handler = Subscription::function(stream, move |number: Delivery<u32>| {
            recorded.lock().push(*number);
            let fixed = is_fixed.load(Ordering::SeqCst);
            std::future::ready(if fixed { HandlerOutcome::ack() } else { faulty_handler(*number) })
        });
        let app = App::new("shop", broker.clone()).include(handler).start().await.unwrap();
        Self { app, delivered, fixed }
    }

    pub fn fix_handler(&self) {
        self.fixed.store(true, Ordering::SeqCst);
    }

    /// The numbers that were delivered since the last call.
    pub fn take_deliveries(&self) -> Vec<u32> {
        std::mem::take(&mut self.delivered.lock())
    }

    /// The same, once at least `count` numbers were delivered and all are settled.
    pub async fn wait_for_deliveries(&self, count: usize) -> Vec<u32> {
        let settled = || self.app.health().subscriptions.iter().all(|each| each.held == 0);
        wait_until("the deliveries", async || self.delivered.lock().len() >= count && settled())
            .await;
        self.take_deliveries()
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        self.app.stop();
    }
}
