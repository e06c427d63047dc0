//! One stream of a test's own, its group, and the instances that read it.

use std::cell::RefCell;
use std::rc::Rc;

use cuestream::redis::{self, FromRedisValue, Value};
use cuestream::{DeadLetter, Group, GroupInfo, IntoSubscription, Stream};

use super::*;

pub const GROUP: &str = "service";

#[derive(Clone)]
pub struct TestHarness {
    /// A broker that subscribes to nothing.
    pub broker: RedisBroker,
    pub key: String,
    backend: Backend,
    apps: Rc<RefCell<Vec<Running>>>,
    keys: Rc<RefCell<Vec<String>>>,
}

impl TestHarness {
    pub(super) fn new(backend: Backend) -> Self {
        let key = fixture::unique("cuestream-behaviour");
        let keys = Rc::new(RefCell::new(vec![key.clone()]));
        Self { broker: backend.connect(), key, backend, apps: Rc::default(), keys }
    }

    /// A harness for another stream on the same broker.
    pub fn create_sibling(&self) -> Self {
        self.create_for_key(fixture::unique(&self.key))
    }

    pub fn create_for_key(&self, key: String) -> Self {
        self.keys.borrow_mut().push(key.clone());
        Self { key, ..self.clone() }
    }

    /// A harness for each handler form.
    pub fn create_for_each_form(&self) -> [(HandlerForm, Self); 2] {
        [HandlerForm::Function, HandlerForm::Actor].map(|form| (form, self.create_sibling()))
    }

    /// The broker, as another process would have it.
    pub fn connect(&self) -> RedisBroker {
        if self.backend == Backend::Memory { self.broker.clone() } else { self.backend.connect() }
    }

    pub fn stream(&self) -> RedisStream {
        RedisStream::new(&self.key).group(GROUP)
    }

    /// As [`stream`](Self::stream), for an instance that must leave most of a backlog to others.
    pub fn small_prefetch_stream(&self) -> RedisStream {
        self.stream().prefetch_bytes(1000)
    }

    pub fn group(&self) -> Group {
        self.broker.group(&self.key, GROUP)
    }

    pub fn source(&self) -> Stream {
        self.broker.stream(&self.key)
    }

    pub fn publisher(&self) -> Publisher<u32> {
        self.broker.publisher(&self.key)
    }

    pub async fn publish(&self, numbers: impl IntoIterator<Item = u32>) -> Vec<EntryId> {
        self.publisher().publish_batch(&Vec::from_iter(numbers)).await.unwrap()
    }

    /// Publishes each number under an id that many seconds into 1970; see [`Self::second`].
    pub async fn publish_timed(&self, numbers: impl IntoIterator<Item = u32>) {
        let publisher = self.publisher();
        let draft = |number| publisher.publish(&number).id(EntryId::first_at(Self::second(number)));
        publisher.send_batch(numbers.into_iter().map(draft)).await.unwrap();
    }

    pub fn second(number: u32) -> std::time::SystemTime {
        std::time::UNIX_EPOCH + Duration::from_secs(number.into())
    }

    /// The numbers that the stream holds.
    pub async fn read_numbers(&self) -> Vec<u32> {
        let source = self.source();
        let numbers = source.entries(EntryRange::all()).map_ok(|each| parse_number(&each.entry));
        numbers.try_collect().await.unwrap()
    }

    /// A new instance, with connections of its own.
    pub fn app(&self) -> App {
        App::new("test", self.connect())
    }

    pub async fn launch(&self, app: App) -> Running {
        let app = app.start().await.unwrap();
        self.apps.borrow_mut().push(app.clone());
        app
    }

    pub async fn start(&self, subscription: impl IntoSubscription) -> Running {
        self.launch(self.app().include(subscription)).await
    }

    /// Starts an instance with default settings.
    pub async fn start_default(&self, probe: &Probe) -> Running {
        self.start(probe.function(self.stream())).await
    }

    pub async fn start_as(&self, form: HandlerForm, probe: &Probe, stream: RedisStream) -> Running {
        match form {
            HandlerForm::Function => self.start(probe.function(stream)).await,
            HandlerForm::Actor => self.start(probe.actor(stream)).await,
        }
    }

    /// Creates the group, at the oldest entry, and leaves no instance running.
    pub async fn create_group(&self) {
        let idle = self.start(Probe::acking().function(self.stream().reclaim(NEVER))).await;
        idle.shutdown().await.unwrap();
    }

    pub async fn seek(&self, seek: impl Into<Seek>) -> cuestream::SeekReceipt {
        self.group().seek(seek).await.unwrap()
    }

    pub async fn info(&self) -> GroupInfo {
        self.group().info().await.unwrap()
    }

    pub async fn wait_for_info(&self, what: &str, predicate: impl Fn(&GroupInfo) -> bool) {
        wait_until(what, async || predicate(&self.info().await)).await;
    }

    /// Waits until the group has nothing unread, pending or waiting for a retry.
    pub async fn wait_until_drained(&self) {
        let is_empty = |info: &GroupInfo| (info.lag, info.pending, info.retries) == (Some(0), 0, 0);
        self.wait_for_info("the group to drain", is_empty).await;
    }

    /// Checks all that `probe` has seen once the group has drained, so that nothing can follow.
    pub async fn assert_deliveries(&self, probe: &Probe, numbers: impl IntoIterator<Item = u32>) {
        self.wait_until_drained().await;
        assert_eq!(probe.seen.all(), Vec::from_iter(numbers));
    }

    /// Waits until `probe` is held at `number`, with later entries read and not started.
    pub async fn wait_for_prefetch(&self, probe: &Probe, number: u32) {
        probe.wait_for_delivery(number).await;
        let started = probe.seen.all().len() as u64;
        let has_more = |info: &GroupInfo| info.length - info.lag.unwrap() > started;
        self.wait_for_info("entries to be prefetched", has_more).await;
    }

    pub async fn pending(&self) -> Vec<EntryId> {
        self.group().pending().map_ok(|entry| entry.id).try_collect().await.unwrap()
    }

    pub async fn dead_letters(&self) -> Vec<DeadLetter> {
        self.group().dead_letters(DeadLetterFilter::all()).collect().await.unwrap()
    }

    pub async fn list_dead_numbers(&self) -> Vec<u32> {
        self.dead_letters().await.iter().map(|letter| parse_number(&letter.entry)).collect()
    }

    /// Runs a command as another program would. `$key` stands for the stream.
    pub async fn command<T: FromRedisValue>(&self, line: &str) -> T {
        let arguments = line.split(' ').map(|word| if word == "$key" { &self.key } else { word });
        let mut command = redis::Cmd::new();
        command.arg(Vec::from_iter(arguments)).query_async(&mut self.broker.pool()).await.unwrap()
    }

    /// What a group knows of a trim from before it was made. Redis 6.2 keeps no record.
    pub async fn get_history_after_trim(&self) -> History {
        if self.records_removals().await { History::Missing } else { History::Unknown }
    }

    /// The history of a range from which nothing was removed.
    pub async fn get_intact_history(&self) -> History {
        if self.records_removals().await { History::Whole } else { History::Unknown }
    }

    async fn records_removals(&self) -> bool {
        self.backend == Backend::Memory
            || format!("{:?}", self.command::<Value>("XINFO STREAM $key").await)
                .contains("entries-added")
    }

    pub(super) fn print_health(&self) {
        self.apps.borrow().iter().for_each(|app| eprintln!("{app:?}"));
    }

    pub(super) async fn clear(&self) {
        let apps = self.apps.take();
        // Tests that care how an app ends have looked already.
        futures_util::future::join_all(apps.iter().map(Running::shutdown)).await;
        for key in self.keys.take() {
            match self.broker.stream(key).delete().await {
                Ok(()) | Err(Error::NoSuchStream(_)) => {}
                Err(error) => panic!("{error}"),
            }
        }
    }
}
