//! A server with one stream of numbered entries, and a proxy to it.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use cuestream::prelude::*;
use cuestream::{Group, GroupInfo};
use fixture::{Proxy, Server, unique, wait_until};

use crate::instance::{Instance, InstanceBuilder};
use crate::logs;

pub const GROUP: &str = "workers";
/// For tests that wait for a lease to end, or for a renewal.
pub const SHORT_LEASE: Duration = Duration::from_secs(2);

pub fn id(entry: u64) -> EntryId {
    EntryId::new(entry, 0)
}

pub fn numbers(entries: RangeInclusive<u64>) -> Vec<u64> {
    entries.collect()
}

pub fn sorted(mut entries: Vec<u64>) -> Vec<u64> {
    entries.sort_unstable();
    entries
}

pub fn distinct(entries: Vec<u64>) -> Vec<u64> {
    let mut entries = sorted(entries);
    entries.dedup();
    entries
}

pub struct TestHarness {
    pub server: Server,
    pub proxy: Proxy,
    pub key: String,
    /// Reached without the proxy.
    pub group: Group,
}

impl TestHarness {
    pub fn new() -> Self {
        Self::on(Server::start())
    }

    pub fn on(server: Server) -> Self {
        logs::install();
        let key = unique("jobs");
        let group = RedisBroker::standalone(server.url()).group(&key, GROUP);
        Self { proxy: Proxy::to(&server), server, key, group }
    }

    /// A broker with connections of its own, through the proxy.
    pub fn broker(&self) -> RedisBroker {
        RedisBroker::standalone(self.proxy.url())
    }

    pub fn setup(&self) -> InstanceBuilder {
        InstanceBuilder::new(self.broker(), RedisStream::new(&self.key).group(GROUP))
    }

    /// An instance on default settings that acks everything.
    pub async fn start(&self) -> Instance {
        self.setup().start().await
    }

    pub fn publish(&self, entries: RangeInclusive<u64>) {
        self.server.append_numbered(&self.key, entries).unwrap();
    }

    #[track_caller]
    pub fn run(&self, command: &[&str]) {
        self.server.query::<()>(command);
    }

    /// One of the group's own keys.
    pub fn format_group_key(&self, part: &str) -> String {
        format!("cuestream:{{{}}}:{GROUP}:{part}", self.key)
    }

    pub fn keys(&self, pattern: &str) -> Vec<String> {
        self.server.query(&["KEYS", pattern])
    }

    pub fn pending(&self) -> Vec<u64> {
        self.server.numbers_pending(&self.key, GROUP)
    }

    /// Reads as a consumer of another library would, in a group that is created if it is missing.
    pub fn read_as_foreign_consumer(&self, consumer: &str, count: usize) -> Vec<u64> {
        type Entries = Vec<(String, (String, u64))>;
        let _ = self.server.try_query::<()>(&["XGROUP", "CREATE", &self.key, GROUP, "0"]);
        let count = count.to_string();
        let read =
            ["XREADGROUP", "GROUP", GROUP, consumer, "COUNT", &count, "STREAMS", &self.key, ">"];
        let streams: Option<Vec<(String, Entries)>> = self.server.query(&read);
        let entries = streams.into_iter().flatten().flat_map(|(_, entries)| entries);
        entries.map(|(_, (_, n))| n).collect()
    }

    pub async fn info(&self) -> GroupInfo {
        self.group.info_within(0).await.unwrap()
    }

    pub async fn dead_letters(&self) -> Vec<u64> {
        let letters = self.group.dead_letters(DeadLetterFilter::all()).collect().await.unwrap();
        letters.iter().map(|letter| letter.id.millis()).collect()
    }

    /// Waits until nothing is unread, pending or waiting for a retry.
    pub async fn wait_until_drained(&self) {
        wait_until("the group to be drained", async || {
            let info = self.group.info_within(0).await;
            info.is_ok_and(|info| info.cursor == info.last && info.pending + info.retries == 0)
        })
        .await;
    }

    pub async fn wait_for_pending(&self, entries: &[u64]) {
        wait_until("outcomes to be settled", async || self.pending() == entries).await;
    }

    pub async fn wait_for_blocked_reader(&self) {
        self.wait_for_blocked_command("xreadgroup").await;
    }

    pub async fn wait_for_blocked_command(&self, command: &str) {
        let field = format!(" cmd={command} ");
        wait_until("a client to block", async || {
            let clients: String = self.server.query(&["CLIENT", "LIST"]);
            clients.lines().any(|line| line.contains(" flags=b ") && line.contains(&field))
        })
        .await;
    }

    pub async fn wait_for_injected_fault(&self) {
        wait_until("the proxy to lose a reply", async || !self.proxy.is_armed()).await;
    }

    /// Watches a fault for a while. A slow machine only makes for fewer commands.
    pub async fn assert_low_request_rate(&self) {
        let traffic = || self.proxy.accepted() + self.proxy.requests();
        let (start_time, commands, lines) =
            (Instant::now(), traffic(), logs::count_lines(&self.key));
        tokio::time::sleep(Duration::from_millis(1500)).await;
        let (commands, lines) = (traffic() - commands, logs::count_lines(&self.key) - lines);
        let seconds = start_time.elapsed().as_secs() as usize + 1;
        assert!(commands <= 40 * seconds, "{commands} commands within {seconds} s");
        assert!(lines <= 2 * seconds, "{lines} log lines within {seconds} s");
    }
}
