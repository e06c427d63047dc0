//! A handler that records its deliveries, can be blocked, and returns the outcome of a script.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;

use cuestream::actix::{
    Actor, ActorFutureExt, Context, Handler, Message, MessageResult, ResponseActFuture, Supervised,
    WrapFuture,
};
use cuestream::prelude::*;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;
use parking_lot::Mutex;

use super::{Gate, Log};

/// A panic, without the report on the terminal.
pub fn crash() -> ! {
    std::panic::resume_unwind(Box::new("a bug"))
}

/// One delivery, as a script sees it.
pub struct ProbeDelivery {
    pub number: u32,
    /// How often the probe had this number before.
    pub repeat: usize,
    delivery: Delivery<u32>,
}

impl ProbeDelivery {
    pub fn is_first_of(&self, number: u32) -> bool {
        (self.number, self.repeat) == (number, 0)
    }

    pub fn seeker(&self) -> SeekHandle {
        self.context(keys::SeekHandle)
    }

    /// Seeks to this delivery's own position.
    pub async fn rewind(&self) -> cuestream::Result<()> {
        self.seeker().seek(self.context(keys::Position)).await.map(drop)
    }
}

impl Deref for ProbeDelivery {
    type Target = Delivery<u32>;

    fn deref(&self) -> &Delivery<u32> {
        &self.delivery
    }
}

type Script = dyn Fn(ProbeDelivery) -> LocalBoxFuture<'static, HandlerOutcome> + Send + Sync;

#[derive(Clone)]
pub struct Probe {
    /// Each delivery, recorded as it starts.
    pub seen: Log<u32>,
    /// Each notice to its actor, with how many deliveries came before.
    pub notices: Log<(usize, Notice)>,
    /// An item for each actor that was created.
    pub created_actors: Log<()>,
    repeats: Arc<Mutex<HashMap<u32, usize>>>,
    script: Arc<Script>,
    block_from: u32,
    gate: Gate,
}

#[derive(Clone, Copy, Debug)]
pub enum HandlerForm {
    Function,
    Actor,
}

impl Probe {
    pub fn acking() -> Self {
        Self::answering(|_| HandlerOutcome::ack())
    }

    pub fn answering(
        script: impl Fn(&ProbeDelivery) -> HandlerOutcome + Send + Sync + 'static,
    ) -> Self {
        Self::running(async move |delivery| script(&delivery))
    }

    /// Returns `outcome` to the first delivery of `number`, and acks all others.
    pub fn failing_once(number: u32, outcome: HandlerOutcome) -> Self {
        Self::answering(move |delivery| {
            if delivery.is_first_of(number) { outcome.clone() } else { HandlerOutcome::ack() }
        })
    }

    /// Panics at the first `times` deliveries of `number`, and acks all others.
    pub fn crashing(number: u32, times: usize) -> Self {
        Self::answering(move |delivery| {
            if delivery.number == number && delivery.repeat < times {
                crash();
            }
            HandlerOutcome::ack()
        })
    }

    pub fn running(
        script: impl AsyncFn(ProbeDelivery) -> HandlerOutcome + Send + Sync + 'static,
    ) -> Self {
        let script = Arc::new(script);
        let script = Arc::new(move |delivery| {
            let script = script.clone();
            async move { script(delivery).await }.boxed_local()
        });
        let (seen, notices, created_actors, repeats, gate) = Default::default();
        Self { seen, notices, created_actors, repeats, script, block_from: u32::MAX, gate }
    }

    /// Deliveries of `number` and above start, and then wait for [`release`](Self::release).
    pub fn blocking_at(self, number: u32) -> Self {
        Self { block_from: number, ..self }
    }

    pub fn release(&self) {
        self.gate.open();
    }

    /// Waits until a delivery of `number` has started.
    pub async fn wait_for_delivery(&self, number: u32) {
        self.seen.wait_until(|seen| seen.contains(&number)).await;
    }

    pub fn function(&self, stream: RedisStream) -> Subscription<u32> {
        let probe = self.clone();
        Subscription::function(stream, move |delivery| probe.clone().handle_delivery(delivery))
    }

    pub fn actor(&self, stream: RedisStream) -> Subscription<u32, ProbeActor> {
        let probe = self.clone();
        Subscription::actor(stream, move || {
            probe.created_actors.push(());
            ProbeActor { probe: probe.clone(), applied: Vec::new() }
        })
    }

    async fn handle_delivery(self, delivery: Delivery<u32>) -> HandlerOutcome {
        let number = *delivery;
        let repeat =
            *self.repeats.lock().entry(number).and_modify(|count| *count += 1).or_default();
        self.seen.push(number);
        if number >= self.block_from {
            self.gate.wait_until_open().await;
        }
        (self.script)(ProbeDelivery { number, repeat, delivery }).await
    }
}

/// A probe as an actor, whose state is the numbers that it has acked.
pub struct ProbeActor {
    probe: Probe,
    applied: Vec<u32>,
}

impl ProbeActor {
    /// The state of the app's one actor, once it has caught up.
    pub async fn state(app: &Running) -> Vec<u32> {
        app.caught_up().await.unwrap();
        app.address::<Self>().unwrap().send(GetApplied).await.unwrap()
    }
}

impl Actor for ProbeActor {
    type Context = Context<Self>;
}

impl Supervised for ProbeActor {}

impl Handler<Delivery<u32>> for ProbeActor {
    type Result = ResponseActFuture<Self, HandlerOutcome>;

    fn handle(&mut self, delivery: Delivery<u32>, _: &mut Context<Self>) -> Self::Result {
        let number = *delivery;
        let future = self.probe.clone().handle_delivery(delivery).into_actor(self);
        Box::pin(future.map(move |outcome, actor, _| {
            actor.applied.extend((outcome == HandlerOutcome::ack()).then_some(number));
            outcome
        }))
    }
}

impl Handler<Notice> for ProbeActor {
    type Result = ();

    fn handle(&mut self, notice: Notice, _: &mut Context<Self>) {
        self.probe.notices.push((self.probe.seen.all().len(), notice));
    }
}

/// Asks for the actor's state.
pub struct GetApplied;

impl Message for GetApplied {
    type Result = Vec<u32>;
}

impl Handler<GetApplied> for ProbeActor {
    type Result = MessageResult<GetApplied>;

    fn handle(&mut self, _: GetApplied, _: &mut Context<Self>) -> Self::Result {
        MessageResult(self.applied.clone())
    }
}

/// Makes the actor panic outside any delivery.
pub struct Crash;

impl Message for Crash {
    type Result = ();
}

impl Handler<Crash> for ProbeActor {
    type Result = ();

    fn handle(&mut self, _: Crash, _: &mut Context<Self>) {
        crash();
    }
}
