//! A server, and the child processes that connect to it.

use std::cell::Cell;
use std::io::Write;
use std::ops::RangeInclusive;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use cuestream::{EntryId, Group, GroupInfo, RedisBroker};
use fixture::{Server, wait_until};
use tempfile::TempDir;

use crate::child::{self, ChildArguments, ChildCommand, ChildConfig, GROUP, STREAM};
use crate::journal::{Journal, Records, Step};

/// More entries than two instances can prefetch.
pub const BACKLOG: u64 = 10_000;
/// Enough entries for an instance to raise its prefetch limit.
const WARM_UP: usize = 100;
/// Short enough to wait for, and long enough to begin a seek in.
pub const SHORT_LEASE: Option<Duration> = Some(Duration::from_secs(2));

pub fn to_id(entry: u64) -> EntryId {
    EntryId::new(entry, 0)
}

pub fn list_backlog() -> Vec<u64> {
    (1..=BACKLOG).collect()
}

pub fn sort_entries(mut entries: Vec<u64>) -> Vec<u64> {
    entries.sort_unstable();
    entries
}

pub fn deduplicate_entries(entries: Vec<u64>) -> Vec<u64> {
    let mut entries = sort_entries(entries);
    entries.dedup();
    entries
}

pub struct TestEnvironment {
    pub server: Server,
    pub group: Group,
    pub journal: Journal,
    child_count: Cell<u16>,
    _dir: TempDir,
}

impl TestEnvironment {
    pub fn new() -> Self {
        Self::with_server(Server::start())
    }

    pub fn with_server(server: Server) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let group = RedisBroker::standalone(server.url()).group(STREAM, GROUP);
        let journal = Journal::open(&dir.path().join("journal"));
        Self { server, group, journal, child_count: Cell::new(0), _dir: dir }
    }

    pub fn publish(&self, entries: RangeInclusive<u64>) {
        self.server.append_numbered(STREAM, entries).unwrap();
    }

    pub fn list_pending(&self) -> Vec<u64> {
        self.server.numbers_pending(STREAM, GROUP)
    }

    pub async fn get_info(&self) -> Option<GroupInfo> {
        self.group.info_within(0).await.ok()
    }

    pub fn spawn(&self, config: ChildConfig) -> Instance {
        self.spawn_at(self.server.url(), config)
    }

    pub fn spawn_at(&self, url: String, config: ChildConfig) -> Instance {
        let number = self.child_count.replace(self.child_count.get() + 1);
        let arguments = ChildArguments { number, url, journal: self.journal.path.clone(), config };
        let process = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", crate::CHILD_ENTRY_POINT, "--nocapture"])
            .env(child::ARGUMENTS_VARIABLE, serde_json::to_string(&arguments).unwrap())
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            // If this process dies, the kernel terminates a stopped child in its orphaned process
            // group.
            .process_group(0)
            .spawn()
            .unwrap();
        Instance { number, process }
    }

    /// Starts an instance, and waits until it has joined.
    pub async fn start(&self, config: ChildConfig) -> Instance {
        let instance = self.spawn(config);
        wait_until("an instance to join", async || self.is_member(&instance).await).await;
        instance
    }

    pub async fn is_member(&self, instance: &Instance) -> bool {
        let consumers = self.get_info().await.map_or(Vec::new(), |info| info.consumers);
        consumers.iter().any(|each| each.lease.is_some() && instance.has_name(&each.name))
    }

    /// Starts an instance on the backlog. It blocks in a delivery until it gets a command, and
    /// holds other entries that it has not started.
    pub async fn start_busy(&self, config: ChildConfig) -> Instance {
        self.publish(1..=BACKLOG);
        let instance = self.start(ChildConfig { unblocked_count: WARM_UP, ..config }).await;
        self.wait_until_started(&instance, WARM_UP + 1).await;
        wait_until("an instance to settle what it has handled, and prefetch", async || {
            let (pending, running) = (self.list_pending(), self.get_running_entry(&instance));
            let handled = self.read_records(&instance).list_handled();
            pending.last() > Some(&running) && !pending.iter().any(|entry| handled.contains(entry))
        })
        .await;
        instance
    }

    /// Calls [`start_busy`](Self::start_busy) twice. The first instance gets the earlier entries.
    pub async fn start_two_busy(&self, config: ChildConfig) -> [Instance; 2] {
        [self.start_busy(config.clone()).await, self.start_busy(config).await]
    }

    pub fn read_records(&self, instance: &Instance) -> Records {
        self.journal.read().filter_instance(instance.number)
    }

    /// The entry that `instance` started last.
    pub fn get_running_entry(&self, instance: &Instance) -> u64 {
        self.read_records(instance).list_started().pop().unwrap()
    }

    pub async fn wait_until_started(&self, instance: &Instance, count: usize) {
        wait_until("deliveries to start", async || {
            self.read_records(instance).list_started().len() >= count
        })
        .await;
    }

    pub async fn wait_until_step(&self, instance: &Instance, step: Step) {
        let reached = async || !self.read_records(instance).list_entries(step).is_empty();
        wait_until(&format!("an instance to reach {step:?}"), reached).await;
    }

    pub async fn wait_until_epoch(&self, epoch: u64) {
        let reached = async || self.get_info().await.is_some_and(|info| info.epoch.0 >= epoch);
        wait_until("a change to be committed", reached).await;
    }

    /// Waits until `readers` connections are blocked in `command`.
    pub async fn wait_until_blocked(&self, readers: usize, command: &str) {
        let command = format!(" cmd={command} ");
        let blocked = async || {
            let clients: String = self.server.query(&["CLIENT", "LIST"]);
            let waits = |line: &&str| line.contains(" flags=b ") && line.contains(&command);
            clients.lines().filter(waits).count() == readers
        };
        wait_until("readers to block", blocked).await;
    }

    pub async fn is_drained(&self) -> bool {
        let info = self.get_info().await;
        info.is_some_and(|info| info.cursor == info.last && info.pending + info.retries == 0)
    }

    /// Waits until nothing is unread, pending or waiting for a retry.
    pub async fn wait_until_drained(&self) {
        wait_until("the group to be drained", async || self.is_drained().await).await;
    }
}

/// A child process. It is killed on drop.
pub struct Instance {
    pub number: u16,
    process: Child,
}

impl Instance {
    pub fn has_name(&self, name: &str) -> bool {
        name.starts_with(&child::format_name(self.number))
    }

    pub fn send_command(&mut self, command: ChildCommand) {
        let line = serde_json::to_string(&command).unwrap() + "\n";
        // It may have exited, which the test checks separately.
        let _ = self.process.stdin.as_mut().unwrap().write_all(line.as_bytes());
    }

    pub fn unblock(&mut self) {
        self.send_command(ChildCommand::Unblock);
    }

    /// Sends a signal, such as `STOP`.
    pub fn send_signal(&mut self, name: &str) {
        assert_eq!(
            self.get_exit_status(),
            None,
            "instance {} has exited unexpectedly",
            self.number
        );
        let kill = format!("kill -{name} {}", self.process.id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success(), "{kill}");
    }

    pub fn kill(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }

    pub fn get_exit_status(&mut self) -> Option<ExitStatus> {
        self.process.try_wait().unwrap()
    }

    pub async fn wait_for_exit(&mut self) -> ExitStatus {
        wait_until("an instance to exit", async || self.get_exit_status().is_some()).await;
        self.get_exit_status().unwrap()
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        self.kill();
    }
}
