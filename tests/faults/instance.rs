//! An app whose handler records what it is given, and can be blocked.

use std::sync::Arc;

use cuestream::actix::{Actor, Context, Handler, ResponseFuture};
use cuestream::prelude::*;
use cuestream::{Event, EventKind, Status, SubscriptionHealth};
use fixture::wait_until;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::sync::{broadcast, watch};

#[derive(Deserialize)]
pub struct Job {
    pub n: u64,
}

type HandlerFunction = Box<dyn Fn(&Delivery<Job>) -> HandlerOutcome + Send + Sync>;

pub struct InstanceBuilder {
    broker: RedisBroker,
    stream: RedisStream,
    probe: Probe,
}

struct Probe {
    handler: HandlerFunction,
    /// The delivery of this many, counting from one, and those after it wait.
    block_from: watch::Sender<usize>,
    started: Mutex<Vec<u64>>,
    /// For a view, what each of its actors has applied.
    actor_states: Mutex<Vec<Vec<u64>>>,
}

impl Probe {
    async fn handle(self: Arc<Self>, job: Delivery<Job>) -> HandlerOutcome {
        let count = {
            let mut started = self.started.lock();
            started.push(job.n);
            started.len()
        };
        if count >= *self.block_from.borrow() {
            self.block_from.subscribe().wait_for(|block_from| count < *block_from).await.unwrap();
        }
        (self.handler)(&job)
    }
}

impl InstanceBuilder {
    pub fn new(broker: RedisBroker, stream: RedisStream) -> Self {
        let (started, actor_states) = Default::default();
        let (handler, block_from) =
            (Box::new(|_: &_| HandlerOutcome::ack()), watch::Sender::new(usize::MAX));
        Self { broker, stream, probe: Probe { handler, block_from, started, actor_states } }
    }

    pub fn with_broker(self, broker: RedisBroker) -> Self {
        Self { broker, ..self }
    }

    pub fn with(self, options: impl FnOnce(RedisStream) -> RedisStream) -> Self {
        Self { stream: options(self.stream), ..self }
    }

    pub fn with_handler(
        mut self,
        handler: impl Fn(&Delivery<Job>) -> HandlerOutcome + Send + Sync + 'static,
    ) -> Self {
        self.probe.handler = Box::new(handler);
        self
    }

    /// The delivery numbered `count` waits for [`Instance::release`].
    pub fn blocking_at(self, count: usize) -> Self {
        self.probe.block_from.send_replace(count);
        self
    }

    pub async fn start(self) -> Instance {
        self.try_start().await.unwrap()
    }

    pub async fn try_start(self) -> cuestream::Result<Instance> {
        self.launch(|stream, probe| {
            Subscription::function(stream, move |job| probe.clone().handle(job))
        })
        .await
    }

    pub async fn start_view(self) -> Instance {
        let view = |stream, probe: Arc<Probe>| {
            let factory = move || {
                probe.actor_states.lock().push(Vec::new());
                View(probe.clone())
            };
            Subscription::actor(stream, factory).view()
        };
        self.launch(view).await.unwrap()
    }

    async fn launch<S: cuestream::IntoSubscription>(
        self,
        subscribe: impl FnOnce(RedisStream, Arc<Probe>) -> S,
    ) -> cuestream::Result<Instance> {
        let probe = Arc::new(self.probe);
        let app = App::new("service", self.broker).include(subscribe(self.stream, probe.clone()));
        let events = Mutex::new((app.events(), Vec::new()));
        Ok(Instance { app: app.start().await?, probe, events })
    }
}

struct View(Arc<Probe>);

impl Actor for View {
    type Context = Context<Self>;
}

impl Handler<Delivery<Job>> for View {
    type Result = ResponseFuture<HandlerOutcome>;

    fn handle(&mut self, job: Delivery<Job>, _: &mut Context<Self>) -> Self::Result {
        self.0.actor_states.lock().last_mut().unwrap().push(job.n);
        Box::pin(self.0.clone().handle(job))
    }
}

/// It is stopped on drop.
pub struct Instance {
    pub app: Running,
    probe: Arc<Probe>,
    events: Mutex<(broadcast::Receiver<Event>, Vec<EventKind>)>,
}

impl Instance {
    pub fn started(&self) -> Vec<u64> {
        self.probe.started.lock().clone()
    }

    pub fn list_actor_states(&self) -> Vec<Vec<u64>> {
        self.probe.actor_states.lock().clone()
    }

    pub fn block_at(&self, count: usize) {
        self.probe.block_from.send_replace(count);
    }

    pub fn release(&self) {
        self.block_at(usize::MAX);
    }

    pub fn health(&self) -> SubscriptionHealth {
        self.app.health().subscriptions.remove(0)
    }

    /// Every event so far.
    pub fn events(&self) -> Vec<EventKind> {
        let (receiver, seen) = &mut *self.events.lock();
        while !receiver.is_empty() {
            seen.push(receiver.try_recv().expect("no flood of events").kind);
        }
        seen.clone()
    }

    pub fn count_recreations(&self) -> usize {
        self.events().iter().filter(|event| **event == EventKind::GroupRecreated).count()
    }

    pub async fn wait_for_deliveries(&self, count: usize) {
        wait_until("deliveries to start", async || self.probe.started.lock().len() >= count).await;
    }

    pub async fn wait_for_status(&self, status: Status) {
        wait_until(&format!("it to be {status:?}"), async || self.health().status == status).await;
    }

    /// Waits until its health shows an error that contains `text`.
    pub async fn wait_for_error(&self, text: &str) {
        let shown = async || self.health().error.is_some_and(|error| error.contains(text));
        wait_until(&format!("an error with {text:?}"), shown).await;
    }

    /// Waits for the end of an outage, and checks that its start and end are all that was reported.
    pub async fn assert_one_outage(&self) {
        let over = async || self.events().last() == Some(&EventKind::StoreRecovered);
        wait_until("the outage to end", over).await;
        let events = self.events();
        assert!(matches!(&*events, [EventKind::StoreFailing { .. }, _]), "{events:#?}");
        assert_eq!(self.health().error, None);
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        self.app.stop();
        self.release();
    }
}
