//! A handler whose outcomes, durations and seeks are random, and recorded.

use std::pin::Pin;
use std::time::Duration;

use actix::{Actor, Context};
use cuestream_actors::worker::Dispatch;
use cuestream_actors::{Entry, Fields, FollowUp, HandlerOutcome, Notice, OutgoingEntry};
use tokio::sync::oneshot;

use super::environment::{Delay, Environment};
use super::history::{Event, EventIndex, Outcome, RequestedChange, Worker, add_assignment_index};
use super::seeker::Seeker;

/// The limit on one worker's seeks to its own position, as each causes more deliveries.
const MAX_OWN_SEEKS: u8 = 2;

pub struct Handler {
    worker: Worker,
    rng: fastrand::Rng,
    slow: bool,
    seeks_left: u8,
    seeker: Seeker,
}

impl Actor for Handler {
    type Context = Context<Self>;
}

impl Handler {
    pub fn new(worker: Worker, slow: bool, seeker: Seeker) -> Self {
        let rng = seeker.connection.environment.fork_rng();
        Self { worker, rng, slow, seeks_left: MAX_OWN_SEEKS, seeker }
    }

    pub fn notify(&mut self, _: &mut Context<Self>, notice: Notice) -> oneshot::Receiver<()> {
        let worker = self.worker;
        self.seeker.connection.environment.record(match notice {
            Notice::Seek(change) => Event::NotifiedOfSeek { worker, epoch: change.epoch },
            Notice::CaughtUp => Event::NotifiedCaughtUp { worker },
        });
        oneshot::channel().1
    }

    /// Resolves to `None` to simulate a crash.
    fn handle(
        &mut self,
        entries: &[Entry],
    ) -> impl Future<Output = Option<HandlerOutcome>> + use<> {
        let (environment, worker) = (self.seeker.connection.environment.clone(), self.worker);
        // A batch that fails as a whole is retried in halves.
        let view = environment.config.view;
        let fails_whole = (entries.len() > 1 || view) && self.rng.u8(..10) == 0
            || view && entries.iter().any(|entry| is_in_failing_run(&environment, entry));
        let crashes = view && self.rng.u8(..60) == 0 && !environment.is_draining();
        let mut planned_outcomes = Vec::new();
        for entry in entries {
            let (assignment, failures, deliveries) =
                (environment.resolve_assignment(entry), entry.failures, entry.deliveries);
            environment.record(Event::Started { worker, assignment, failures, deliveries });
            let outcome = match self.rng.u8(..100) {
                _ if fails_whole => Outcome::Retry,
                _ if is_in_failing_run(&environment, entry) => Outcome::Retry,
                _ if view => Outcome::Ack,
                0..10 => Outcome::Retry,
                10..13 => Outcome::Reject,
                13..30 if environment.config.stressors.has_follow_ups => Outcome::Publish,
                30..35 if environment.config.stressors.has_follow_ups => Outcome::PublishInvalid,
                _ => Outcome::Ack,
            };
            planned_outcomes.push((assignment, outcome));
        }
        let seeks = self.seeks_left > 0 && self.rng.u8(..30) == 0 && !environment.is_draining();
        let seek = seeks.then(|| {
            self.seeks_left -= 1;
            self.seeker.request_change(
                RequestedChange::OwnPosition(planned_outcomes[0].0),
                Some(entries[0].position().into()),
            )
        });
        let delay = if self.slow && !environment.is_draining() {
            Delay::Time(Duration::from_millis(self.rng.u64(1..40)))
        } else {
            Delay::sample(&mut self.rng)
        };
        async move {
            delay.wait().await;
            if let Some(seek) = seek {
                seek.await;
            }
            let [valid_stream, invalid_stream] = environment.get_follow_up_streams();
            let outcomes = planned_outcomes.into_iter().map(|(assignment, outcome)| {
                environment.record(Event::Ended { assignment, outcome });
                match outcome {
                    Outcome::Ack => HandlerOutcome::ack(),
                    Outcome::Retry => HandlerOutcome::retry(),
                    Outcome::Reject => HandlerOutcome::reject(),
                    Outcome::Publish => publish_follow_up(&valid_stream, assignment),
                    Outcome::PublishInvalid => publish_follow_up(&invalid_stream, assignment),
                }
            });
            let each = HandlerOutcome::each(outcomes);
            (!crashes).then_some(if fails_whole { HandlerOutcome::retry() } else { each })
        }
    }
}

/// Failures end with the drain, as an open circuit breaker retries without limit.
fn is_in_failing_run(environment: &Environment, entry: &Entry) -> bool {
    environment.config.stressors.has_failing_runs
        && entry.id.millis() % 40 >= 25
        && !environment.is_draining()
}

fn publish_follow_up(stream: &str, assignment: EventIndex) -> HandlerOutcome {
    HandlerOutcome::ack_and_publish([FollowUp(OutgoingEntry {
        stream: stream.into(),
        fields: add_assignment_index(&Fields::default(), assignment),
        cap: None,
        partitioning: (stream.into(), None),
    })])
}

/// Passes entries to the handler undecoded.
pub struct RawDispatch;

impl Dispatch for RawDispatch {
    type Actor = Handler;
    type Message = Vec<Entry>;
    type Reply = Pin<Box<dyn Future<Output = Option<HandlerOutcome>>>>;

    fn decode(&self, entries: &mut Vec<Entry>, _: &mut Vec<(usize, String)>) -> Option<Vec<Entry>> {
        Some(std::mem::take(entries))
    }

    fn deliver(
        &self,
        handler: &mut Handler,
        _: &mut Context<Handler>,
        entries: Vec<Entry>,
    ) -> Self::Reply {
        Box::pin(handler.handle(&entries))
    }
}
