//! The program that a child process runs.

use std::path::PathBuf;
use std::process::exit;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use cuestream::actix::{Actor, Context, Handler, ResponseFuture};
use cuestream::prelude::*;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, mpsc};

use crate::journal::{Journal, Record, Step};

pub const ARGUMENTS_VARIABLE: &str = "CUESTREAM_TEST_CHILD";
pub const STREAM: &str = "jobs";
pub const GROUP: &str = "workers";
pub const FOLLOW_UPS: &str = "receipts";
const HOUR: Duration = Duration::from_hours(1);
const SLOW_DELIVERY: Duration = Duration::from_millis(450);

/// The configuration of a child process.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ChildConfig {
    /// `None` leaves every interval at its default. Otherwise reads block for an hour, and by
    /// default the lease lasts as long, so that no test can pass because a timer fired.
    pub lease: Option<Duration>,
    pub workers: usize,
    /// How many entries it acks before each delivery waits for a [`ChildCommand`].
    pub unblocked_count: usize,
    /// It publishes a follow-up for each multiple of this.
    pub follow_up_every: Option<u64>,
    /// The entry that kills the process.
    pub fatal_entry: Option<u64>,
    /// These entries take [`SLOW_DELIVERY`], and the fatal entry a third of that, so that they are
    /// in flight when it kills the process.
    pub slow_entries: Vec<u64>,
    /// From this entry on, the process cannot open a file descriptor. It records its readiness.
    pub exhausts_descriptors_at: Option<u64>,
    pub partitions: Option<u32>,
    pub attempts: Option<u32>,
    /// Some entries fail or panic at their first attempt, and those that [`is_rejected`] always.
    pub has_failures: bool,
    /// The mean duration of a delivery.
    pub mean_duration: Duration,
    /// The handler is an actor that takes notices.
    pub notices: bool,
    /// It subscribes to nothing, seeks to each of these in turn, and exits.
    pub seeks: Vec<EntryId>,
}

impl Default for ChildConfig {
    fn default() -> Self {
        Self {
            lease: Some(HOUR),
            workers: 1,
            unblocked_count: usize::MAX,
            follow_up_every: None,
            fatal_entry: None,
            slow_entries: Vec::new(),
            exhausts_descriptors_at: None,
            partitions: None,
            attempts: None,
            has_failures: false,
            mean_duration: Duration::ZERO,
            notices: false,
            seeks: Vec::new(),
        }
    }
}

pub fn is_rejected(entry: u64) -> bool {
    entry.is_multiple_of(1999)
}

/// The action for the blocked delivery. It is read as a line of standard input.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum ChildCommand {
    /// Ack it, and all that follow.
    Unblock,
    Ack,
    Retry,
    /// Seek to the end, then ack.
    SkipToEnd,
    /// Seek to its own position, then ack.
    Rewind,
}

#[derive(Serialize, Deserialize)]
pub struct ChildArguments {
    pub number: u16,
    pub url: String,
    pub journal: PathBuf,
    pub config: ChildConfig,
}

/// The prefix of an instance's consumer names.
pub fn format_name(number: u16) -> String {
    format!("instance{number}-")
}

#[derive(Deserialize)]
struct Job {
    n: u64,
}

struct Service {
    number: u16,
    config: ChildConfig,
    journal: Journal,
    unblocked_count: AtomicUsize,
    commands: Mutex<mpsc::UnboundedReceiver<ChildCommand>>,
    follow_ups: Publisher<u64>,
}

/// In a child process, runs its configuration and never returns.
pub async fn run_if_child() {
    let Ok(arguments) = std::env::var(ARGUMENTS_VARIABLE) else { return };
    let result = run(serde_json::from_str(&arguments).unwrap()).await;
    exit(result.inspect_err(|error| eprintln!("a child failed: {error}")).map_or(1, |()| 0))
}

async fn run(
    ChildArguments { number, url, journal, config }: ChildArguments,
) -> cuestream::Result<()> {
    let (commands, broker) = (spawn_command_reader(), RedisBroker::standalone(url));
    if !config.seeks.is_empty() {
        for id in config.seeks {
            let seek = Seek::to(RedisGroupPosition::after(id)).by(format_name(number));
            broker.group(STREAM, GROUP).seek(seek).await?;
        }
        return Ok(());
    }

    let mut stream = RedisStream::new(STREAM).group(GROUP).workers(config.workers);
    if let Some(lease) = config.lease {
        stream = stream.lease(lease).block(HOUR).claiming(HOUR);
    }
    if let Some(count) = config.partitions {
        stream = stream.partitions(count);
    }
    if let Some(attempts) = config.attempts {
        stream = stream.retry(Retry::default().attempts(attempts));
    }
    if config.has_failures {
        // More entries panic than the default restart limit allows.
        stream = stream.supervision(Supervision::default().limit(20, Duration::from_millis(100)));
    }
    let service = Arc::new(Service {
        number,
        journal: Journal::open(&journal),
        unblocked_count: config.unblocked_count.into(),
        commands: commands.into(),
        follow_ups: broker.publisher(FOLLOW_UPS),
        config,
    });
    let readiness_recorder = service.config.exhausts_descriptors_at.map(|_| service.clone());
    let app = App::new(format_name(number), broker);
    let app = if service.config.notices {
        app.include(Subscription::actor(stream, move || NoticeActor(service.clone())).notices())
    } else {
        app.include(Subscription::function(stream, move |job| service.clone().handle(job)))
    };
    match readiness_recorder {
        Some(service) => service.record_readiness(app.start().await?).await,
        None => app.run().await,
    }
}

/// Forwards the test's commands, and exits this process when the test closes standard input.
fn spawn_command_reader() -> mpsc::UnboundedReceiver<ChildCommand> {
    let (sender, commands) = mpsc::unbounded_channel();
    std::thread::spawn(move || {
        for line in std::io::stdin().lines().map_while(Result::ok) {
            let _ = sender.send(serde_json::from_str(&line).unwrap());
        }
        exit(2)
    });
    commands
}

impl Service {
    fn record_step(&self, step: Step, entry: u64) {
        self.journal.write(Record { instance: self.number, step, entry });
    }

    async fn record_readiness(&self, app: Running) -> ! {
        let mut was_ready = false;
        loop {
            let is_ready = app.health().is_ready();
            if is_ready != std::mem::replace(&mut was_ready, is_ready) {
                self.record_step(if is_ready { Step::Ready } else { Step::NotReady }, 0);
            }
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    async fn handle(self: Arc<Self>, job: Delivery<Job>) -> HandlerOutcome {
        let n = job.n;
        self.record_step(Step::Started, n);
        if self.config.fatal_entry == Some(n) {
            if !self.config.slow_entries.is_empty() {
                tokio::time::sleep(SLOW_DELIVERY / 3).await;
            }
            exit(3);
        }
        if self.config.slow_entries.contains(&n) {
            tokio::time::sleep(SLOW_DELIVERY).await;
        }
        if self.config.exhausts_descriptors_at == Some(n) {
            // Open descriptors keep working, and one that is closed cannot be reused.
            let limit = Rlimit { current: Some(3), ..getrlimit(Resource::Nofile) };
            setrlimit(Resource::Nofile, limit).unwrap();
        }
        if self.config.has_failures {
            let first = job.context(keys::Attempt).retries == 0;
            match () {
                () if is_rejected(n) => return HandlerOutcome::reject(),
                // A panic, without the usual report on the terminal.
                () if first && n.is_multiple_of(1009) => std::panic::resume_unwind(Box::new("bug")),
                () if first && n.is_multiple_of(97) => return HandlerOutcome::retry(),
                () => {}
            }
        }
        // Timers are too coarse to sleep in every delivery.
        if !self.config.mean_duration.is_zero() && n.is_multiple_of(20) {
            tokio::time::sleep(20 * self.config.mean_duration).await;
        }
        match self.receive_command().await {
            ChildCommand::Ack => {}
            ChildCommand::Unblock => self.unblocked_count.store(usize::MAX, SeqCst),
            ChildCommand::Retry => return HandlerOutcome::retry(),
            ChildCommand::SkipToEnd => self.seek(&job, RedisGroupPosition::end()).await,
            ChildCommand::Rewind => self.seek(&job, job.context(keys::Position)).await,
        }
        self.record_step(Step::Handled, n);
        let trigger = self.config.follow_up_every.filter(|every| n.is_multiple_of(*every));
        let follow_up = trigger.map(|_| self.follow_ups.publish(&n).follow_up().unwrap());
        HandlerOutcome::ack_and_publish(follow_up)
    }

    async fn receive_command(&self) -> ChildCommand {
        match self.unblocked_count.try_update(SeqCst, SeqCst, |left| left.checked_sub(1)) {
            Ok(_) => ChildCommand::Ack,
            Err(_) => self.commands.lock().await.recv().await.unwrap(),
        }
    }

    async fn seek(&self, job: &Delivery<Job>, position: RedisGroupPosition) {
        match job.context(keys::SeekHandle).seek(position).await {
            Ok(_) => self.record_step(Step::SeekReturned, job.n),
            Err(cuestream::Error::SeekRefused { .. }) => self.record_step(Step::SeekRefused, job.n),
            Err(error) => panic!("{error}"),
        }
    }
}

struct NoticeActor(Arc<Service>);

impl Actor for NoticeActor {
    type Context = Context<Self>;
}

impl Handler<Delivery<Job>> for NoticeActor {
    type Result = ResponseFuture<HandlerOutcome>;

    fn handle(&mut self, job: Delivery<Job>, _: &mut Context<Self>) -> Self::Result {
        Box::pin(self.0.clone().handle(job))
    }
}

impl Handler<Notice> for NoticeActor {
    type Result = ();

    fn handle(&mut self, notice: Notice, _: &mut Context<Self>) {
        match notice {
            Notice::Seek(change) => self.0.record_step(Step::NotifiedOfSeek, change.to.millis()),
            Notice::CaughtUp => self.0.record_step(Step::NotifiedCaughtUp, 0),
        }
    }
}
