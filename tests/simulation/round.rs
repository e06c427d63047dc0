//! One round: seeded actions on a new group, which is then drained.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use cuestream::__store::{Backend, NewEntry};
use cuestream_actors::store::{CreateRequest, GroupState, IdRange, Pending, TrimRequest};
use cuestream_actors::{EntryId, Epoch, Fields, RedisGroupPosition, Seek, Subscription};
use tokio::time::{sleep, timeout};

use super::config::RoundConfig;
use super::connection::Connection;
use super::environment::{Delay, Environment};
use super::history::{Event, HandlerConfig, History, Outcome, RequestedChange};
use super::instance::Instance;
use super::seeker::Seeker;

const ACTION_COUNT: usize = 120;
const MAX_INSTANCES: usize = 4;
const TIMEOUT: Duration = Duration::from_secs(60);

struct Round {
    environment: Arc<Environment>,
    rng: fastrand::Rng,
    exclusive: bool,
    /// Entries have the ids `1-0` to `published-0`, so that a seed means the same on every run.
    published: u64,
    operator: Seeker,
    instances: Vec<Instance>,
    stopping: Vec<Instance>,
    launched: Vec<Arc<Subscription>>,
}

/// Runs a round. It must be called on the runtime's thread.
pub async fn run_round(store: Arc<dyn Backend>, config: RoundConfig) -> History {
    let environment = Environment::new(store, config);
    let Environment { store, group, .. } = &*environment;
    let mut rng = environment.fork_rng();
    let mut round = Round {
        exclusive: rng.u8(..8) == 0 && !config.has_one_instance(),
        published: 0,
        operator: Seeker::new(&environment, usize::MAX),
        instances: Vec::new(),
        stopping: Vec::new(),
        launched: Vec::new(),
        environment: environment.clone(),
        rng,
    };
    round.publish(8).await;
    let trimmed = EntryId::new(round.rng.u64(..3), 0);
    store.trim_entries(group.stream(), &TrimRequest::force(trimmed.next())).await.unwrap();
    store.create_group(group, &CreateRequest::after(Some(EntryId::ZERO))).await.unwrap();
    let follow_up_streams = environment.get_follow_up_streams();
    store.get_partition_count(&follow_up_streams[1], Some(2)).await.unwrap();
    if config.stressors.rejects_writes {
        actix::spawn(environment.clone().toggle_write_rejection());
    }
    for _ in 0..round.rng.usize(1..MAX_INSTANCES) {
        round.launch();
    }
    for _ in 0..ACTION_COUNT {
        round.perform_random_action().await;
        Delay::sample(&mut round.rng).wait().await;
    }
    let timed_out_on = round.finish().await.err();

    let end = round.describe_group(Some(Epoch(0))).await;
    round.instances.iter().chain(&round.stopping).for_each(Instance::crash);
    store.destroy_group(group).await.unwrap();
    let timed_out_on =
        timed_out_on.or(wait_until("the last store calls", async || environment.calls.is_zero())
            .await
            .err());
    store.delete_stream(group.stream()).await.unwrap();
    let mut follow_up_counts = [0; 2];
    for (stream, count) in follow_up_streams.iter().zip(&mut follow_up_counts) {
        *count = store.describe_stream(stream).await.unwrap().map_or(0, |info| info.length);
        store.delete_stream(stream).await.unwrap();
    }
    let restarts = round.launched.iter().map(|each| each.get_health().counts.restarts).sum();
    History {
        events: environment.get_events(),
        is_fault_free: config.is_fault_free,
        view: config.view,
        is_private: config.is_private,
        trimmed,
        end,
        follow_up_counts,
        restarts,
        timed_out_on,
    }
}

impl Round {
    async fn perform_random_action(&mut self) {
        let instance_index = self.rng.usize(..self.instances.len().max(1));
        match self.rng.u8(..100) {
            0..30 => {
                let count = self.rng.u64(1..6);
                self.publish(count).await;
            }
            30..52 => self.seek(),
            52..54 => self.request_change(RequestedChange::Pause, None),
            54..60 => self.request_change(RequestedChange::Resume, None),
            60..62 if self.environment.config.view => self.request_change(
                RequestedChange::Cursor { at: EntryId::ZERO, rewind_only: false },
                Some(RedisGroupPosition::beginning().into()),
            ),
            60..71 if self.environment.config.has_one_instance() => {}
            60..66 if self.instances.len() < MAX_INSTANCES => self.launch(),
            66..69 if !self.instances.is_empty() => {
                let instance = self.instances.swap_remove(instance_index);
                instance.subscription.stop();
                self.stopping.push(instance);
            }
            69..71 if !self.instances.is_empty() && !self.environment.config.is_fault_free => {
                let instance = self.instances.swap_remove(instance_index);
                // It continues to deliver until its lease expires by its own clock.
                instance.seeker.connection.disconnect();
                let environment = self.environment.clone();
                actix::spawn(async move {
                    let _ = wait_until("the round's end", async || environment.is_draining()).await;
                    instance.crash();
                });
            }
            _ => sleep(Duration::from_millis(self.rng.u64(1..15))).await,
        }
    }

    async fn publish(&mut self, count: u64) {
        let ids = (1..=count).map(|next| Some(EntryId::new(self.published + next, 0)));
        let fields = Fields::single(b"data", b"");
        let entries: Vec<_> =
            ids.map(|id| NewEntry { id, fields: fields.clone(), cap: None }).collect();
        for id in
            self.environment.store.append_entries(self.environment.group.stream(), &entries).await
        {
            self.environment.record(Event::Published(id.unwrap()));
        }
        self.published += count;
    }

    fn launch(&mut self) {
        if self.environment.config.has_one_instance() && !self.launched.is_empty() {
            return;
        }
        let rng = &mut self.rng;
        let handler_config = HandlerConfig {
            workers: rng.choice([1, 1, 2, 4]).unwrap(),
            keyed: rng.u8(..3) == 0,
            batch: (rng.u8(..3) == 0).then(|| rng.usize(2..6)),
            notices: rng.bool(),
            retries_in_place: rng.u8(..4) == 0 || self.exclusive,
            slow: rng.bool(),
        };
        let instance = Instance::launch(
            &self.environment,
            self.launched.len(),
            handler_config,
            self.exclusive,
        );
        self.launched.push(instance.subscription.clone());
        self.instances.push(instance);
    }

    fn seek(&mut self) {
        let recent_id = EntryId::new(self.published.saturating_sub(self.rng.u64(..30)), 0);
        let (position, at) = match self.rng.u8(..20) {
            0 => (RedisGroupPosition::beginning(), EntryId::ZERO),
            1..4 => (RedisGroupPosition::end(), EntryId::MAX),
            4..7 => {
                (RedisGroupPosition::at_time(recent_id.time()).allow_skip(), recent_id.previous())
            }
            7..9 => return self.request_change(RequestedChange::Undo, Some(Seek::undo(None))),
            9 => {
                let id = RedisGroupPosition::after(EntryId::new(1_000_000, 0));
                let time = RedisGroupPosition::at_time(SystemTime::now() + Duration::from_hours(1));
                let beyond = if self.rng.bool() { id } else { time };
                return self.request_change(RequestedChange::BeyondStream, Some(beyond.into()));
            }
            _ => (RedisGroupPosition::after(recent_id), recent_id),
        };
        let rewind_only = self.rng.u8(..3) == 0;
        let seek = Seek::to(if rewind_only { position.rewind_only() } else { position });
        let seek = if self.rng.u8(..12) == 0 { seek.clearing() } else { seek };
        self.request_change(RequestedChange::Cursor { at, rewind_only }, Some(seek));
    }

    /// Sends the request from a random process, and does not wait for the result.
    fn request_change(&mut self, requested: RequestedChange, seek: Option<Seek>) {
        let instance = self.instances.get(self.rng.usize(..=MAX_INSTANCES));
        let seeker = instance.map_or(&self.operator, |each| &each.seeker);
        let may_cancel = self.environment.config.stressors.cancels_seeks && seek.is_some();
        let cancel_after =
            (may_cancel && self.rng.u8(..3) == 0).then(|| Delay::sample(&mut self.rng));
        actix::spawn(seeker.request_cancellable_change(requested, seek, cancel_after));
    }

    async fn describe_group(&self, since: Option<Epoch>) -> GroupState {
        self.environment
            .store
            .describe_group(&self.environment.group, since)
            .await
            .unwrap()
            .unwrap()
    }

    async fn finish(&mut self) -> Result<(), String> {
        self.environment.start_draining();
        wait_until("every seek to return", async || self.environment.changes.is_zero()).await?;
        self.wait_for_stops().await?;
        self.launch();
        run_with_timeout("a resume", self.operator.request_change(RequestedChange::Resume, None))
            .await?;
        if self.environment.config.view {
            wait_until("the view to reach the last entry", async || self.is_last_entry_acked())
                .await?;
        }
        wait_until("the group to be drained", async || self.is_finished().await).await?;
        for Instance { subscription, .. } in &self.instances {
            run_with_timeout("an instance to catch up", subscription.wait_until_caught_up())
                .await?
                .unwrap();
        }
        self.instances.iter().for_each(|instance| instance.subscription.stop());
        self.stopping.append(&mut self.instances);
        self.wait_for_stops().await
    }

    async fn wait_for_stops(&mut self) -> Result<(), String> {
        while let Some(instance) = self.stopping.last_mut() {
            match run_with_timeout("an instance to stop", &mut instance.running).await?.unwrap() {
                // With faults, a stopping instance may reach its shutdown deadline first.
                Err(cuestream_actors::Error::Unsettled { .. })
                    if !self.environment.config.is_fault_free => {}
                // A shutdown does not wait for follow-ups that cannot be written.
                Err(cuestream_actors::Error::Unsettled { entries, .. })
                    if entries <= count_invalid_follow_ups(&instance.seeker.connection) => {}
                result => result.map_err(|error| format!("a clean exit, but got: {error}"))?,
            }
            self.stopping.pop();
        }
        Ok(())
    }

    fn is_last_entry_acked(&self) -> bool {
        let events = self.environment.get_events();
        events.iter().any(|event| {
            let Event::Ended { assignment, outcome: Outcome::Ack } = event else { return false };
            matches!(&events[*assignment], Event::Assigned(it) if it.id.millis() == self.published)
        })
    }

    /// Whether every entry is settled, or some entry never will be.
    async fn is_finished(&self) -> bool {
        let group = self.describe_group(None).await;
        let is_read = group.cursor == group.stream.last && group.delayed + group.due == 0;
        // Untracked entries are in no pending list.
        let is_private = self.environment.config.is_private;
        if is_private
            && self.instances.iter().any(|it| {
                it.subscription.get_health().held > 0 || !it.subscription.get_health().caught_up
            })
        {
            return false;
        }
        let is_settled = group.consumers.iter().all(|consumer| consumer.pending == 0);
        is_read && (is_settled || self.has_stranded_entry().await)
    }

    /// Whether an entry is pending under a member that does not hold it. Passing the barrier
    /// between the two listings rules out that its page is still in flight.
    async fn has_stranded_entry(&self) -> bool {
        let Environment { store, group, .. } = &*self.environment;
        let pending = async || store.list_pending(group, IdRange::ALL, 1000).await.unwrap();
        let are_all_empty =
            || self.instances.iter().all(|each| each.subscription.get_health().held == 0);
        if !are_all_empty() {
            return false;
        }
        let before = pending().await;
        self.operator.request_change(RequestedChange::Resume, None).await;
        let are_still_empty = are_all_empty();
        let (after, group_state) = (pending().await, self.describe_group(None).await);
        let is_unmoved = |entry: &Pending| {
            before.iter().any(|old| (old.id, &old.consumer) == (entry.id, &entry.consumer))
                && group_state.iter_live_members().any(|member| member.name == entry.consumer)
        };
        are_still_empty && after.iter().any(is_unmoved)
    }
}

impl Instance {
    fn crash(&self) {
        self.seeker.connection.disconnect();
        self.subscription.stop();
    }
}

/// Counts the instance's deliveries whose invalid follow-up has not become a dead letter.
fn count_invalid_follow_ups(connection: &Connection) -> usize {
    let (events, mut unsettled) = (connection.environment.get_events(), BTreeSet::new());
    for event in &events {
        match event {
            Event::Ended { assignment, outcome: Outcome::PublishInvalid } => {
                unsettled.insert(*assignment);
            }
            Event::Settled { dead_lettered, .. } => {
                unsettled.retain(|assignment| !dead_lettered.contains(assignment));
            }
            _ => {}
        }
    }
    let is_own = |index: &&usize| matches!(&events[**index], Event::Assigned(it) if it.instance == connection.instance);
    unsettled.iter().filter(is_own).count()
}

async fn run_with_timeout<T>(
    description: &str,
    work: impl Future<Output = T>,
) -> Result<T, String> {
    timeout(TIMEOUT, work).await.map_err(|_| description.into())
}

async fn wait_until(
    description: &str,
    mut condition: impl AsyncFnMut() -> bool,
) -> Result<(), String> {
    let poll = async {
        let mut pause = Duration::from_millis(5);
        while !condition().await {
            sleep(pause).await;
            pause = pause.mul_f64(1.2).min(Duration::from_millis(200));
        }
    };
    run_with_timeout(description, poll).await
}
