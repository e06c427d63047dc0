//! Starts the actors of an app's subscriptions, and supervises them together.

use std::collections::HashSet;
use std::sync::{Arc, LazyLock};

use cuestream_actors::runtime::{self, Thread};
use cuestream_actors::{
    GroupId, IsolationScope, Partition, Settings, Subscription, SubscriptionConfig, Token,
    partition,
};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::{oneshot, watch};

use super::running::{Running, RunningState};
use super::{App, ErasedSubscription, fallback_log};
use crate::stream::Source;
use crate::subscription::{HandlerContext, LaunchedSource};
use crate::{Error, Group, Result, SeekHandle};

/// Any handler can crash the process, whichever app it belongs to.
static ISOLATION_SCOPE: LazyLock<Arc<IsolationScope>> = LazyLock::new(Arc::default);

/// One key that one subscription reads: the whole stream, or a partition.
pub(super) struct SubscriptionPart {
    /// The index in the app's subscriptions.
    subscription_index: usize,
    /// The index in that subscription's sources.
    source_index: usize,
    pub key: String,
    pub settings: Settings,
}

pub(super) struct Launched {
    pub running: Running,
    started_signals: Vec<oneshot::Receiver<()>>,
}

impl Launched {
    /// Waits until each subscription has joined or is waiting for Redis.
    pub async fn wait_until_started(self) -> Result<Running> {
        let mut guard = super::StopOnDrop(Some(self.running.clone()));
        futures_util::future::join_all(self.started_signals).await;
        if !self.running.health().is_live() {
            self.running.stopped().await?;
        }
        guard.0 = None;
        Ok(self.running)
    }
}

impl App {
    /// Checks the subscriptions, and lists what they read. A view's sources are adjacent.
    pub(super) fn list_parts(&self) -> Result<Vec<SubscriptionPart>> {
        if self.included.is_empty() {
            return Err(Error::Invalid(format!(
                "app {:?} has nothing to run; include a handler",
                self.name
            )));
        }
        let (mut parts, mut seen_groups) = (Vec::new(), HashSet::new());
        for (subscription_index, included) in self.included.iter().enumerate() {
            let sources = included.list_sources();
            for source in &sources {
                source.validate()?;
                let group = get_group_id(source)?;
                let fix = match () {
                    () if group.is_registration() => {
                        "a name that ends in @view is reserved, so use another"
                    }
                    () if source.partitions != sources[0].partitions => {
                        "each source of a view needs the same number of partitions"
                    }
                    () if seen_groups.insert((group.clone(), source.settings.reclaim_only)) => {
                        continue;
                    }
                    () => "two handlers would split its entries, so give each a group of its own",
                };
                return Err(Error::Invalid(format!("{group}: {fix}")));
            }
            for index in 0..sources[0].partitions.unwrap_or(1) {
                for (source_index, source) in sources.iter().enumerate() {
                    let (stream, group) = (source.key.clone(), get_group_id(source)?);
                    let partition =
                        source.partitions.map(|count| Partition { stream, index, count });
                    let key = partition
                        .as_ref()
                        .map_or(source.key.clone(), |_| partition::key(&source.key, index));
                    let settings = Settings {
                        partition,
                        retry_jitter: self.observer.is_none(),
                        ..source.settings.clone()
                    };
                    settings.validate().map_err(|fix| Error::Invalid(format!("{group}: {fix}")))?;
                    parts.push(SubscriptionPart {
                        subscription_index,
                        source_index,
                        key,
                        settings,
                    });
                }
            }
        }
        Ok(parts)
    }

    pub(super) fn launch(self, parts: Vec<SubscriptionPart>) -> Result<Launched> {
        let instance = create_instance_name(&self.name);
        let groups = self.included.iter().map(|included| self.open_groups(included, &instance));
        let mut groups = groups.collect::<Result<Vec<_>>>()?;

        let mut threads = ThreadPool { limit: self.threads, started: Vec::new(), next: 0 };
        let (mut subscriptions, mut addresses, mut view_threads) =
            (Vec::new(), Vec::new(), Vec::new());
        for sources in parts.chunk_by(|_, next| next.source_index > 0) {
            let SubscriptionPart { subscription_index, settings, .. } = &sources[0];
            let launched = Vec::from_iter(sources.iter().map(|part| {
                let (declared, group) = &mut groups[*subscription_index][part.source_index];
                self.create_subscription(part, declared, group, &instance)
            }));
            let threads = threads.assign_workers(settings.workers);
            view_threads.extend(threads.first().filter(|_| settings.is_view()).cloned());
            addresses.extend((self.included[*subscription_index].launch)(&launched, &threads));
            subscriptions.extend(launched.into_iter().map(|(subscription, _)| subscription));
        }
        let groups = groups.concat();

        let (senders, started_signals): (Vec<_>, _) =
            subscriptions.iter().map(|_| oneshot::channel()).unzip();
        let (result_sender, result) = watch::channel(None);
        let supervised = subscriptions.clone();
        runtime::shared().spawn(async move || {
            let outcome = supervise_subscriptions(supervised, senders).await;
            drop(threads);
            result_sender.send_replace(Some(outcome));
        });
        let (events, view_threads) =
            (self.events, view_threads.iter().map(Thread::downgrade).collect());
        let shared =
            RunningState { subscriptions, groups, addresses, view_threads, events, result };
        Ok(Launched { running: Running(Arc::new(shared)), started_signals })
    }

    /// For each source of `included`, the group as the user named it and its handle.
    fn open_groups(
        &self,
        included: &ErasedSubscription,
        instance: &str,
    ) -> Result<Vec<(GroupId, Group)>> {
        let broker = &self.broker;
        let open_group = |source: &Source| {
            let declared = get_group_id(source)?;
            let group = if source.settings.per_instance {
                let id =
                    GroupId::new(declared.stream(), &format!("{}@{instance}", declared.name()));
                Group::new(broker.backend().clone(), id.clone(), broker.launch_cursor(&id))
            } else {
                broker.group(declared.stream(), declared.name())
            };
            let handler_context = self.create_handler_context(group.seeker());
            let checked = included.checks.iter().try_for_each(|check| check(&handler_context));
            checked.map_err(|message| Error::Invalid(format!("{declared}: {message}")))?;
            Ok((declared, group))
        };
        included.list_sources().iter().map(open_group).collect()
    }

    fn create_subscription(
        &self,
        part: &SubscriptionPart,
        declared: &GroupId,
        logical_group: &mut Group,
        instance: &str,
    ) -> LaunchedSource {
        let SubscriptionPart { subscription_index, key, settings, .. } = part;
        let group = GroupId::new(key, logical_group.id().name());
        let partition_cursor =
            settings.partition.as_ref().map(|_| self.broker.launch_cursor(&group));
        let seeker = SeekHandle::new(
            logical_group.id().clone(),
            logical_group.cursor(),
            partition_cursor.clone(),
        );
        let subscription = Subscription::new(SubscriptionConfig {
            group,
            label: declared.name().into(),
            name_prefix: format!("{instance}-{subscription_index}"),
            settings: settings.clone(),
            store: self.broker.backend().clone(),
            cursor: partition_cursor.unwrap_or_else(|| logical_group.cursor()),
            events: self.events.clone(),
            observer: self.observer.clone(),
            isolation_scope: ISOLATION_SCOPE.clone(),
        });
        if settings.per_instance {
            logical_group.add_private_subscription(subscription.clone());
        }
        (subscription, Arc::new(self.create_handler_context(seeker)))
    }

    fn create_handler_context(&self, seeker: SeekHandle) -> HandlerContext {
        HandlerContext { seeker, pool: self.broker.pool(), state: self.state.clone() }
    }
}

/// Runs every subscription. When one ends, all are stopped; the first error is the app's.
async fn supervise_subscriptions(
    subscriptions: Vec<Arc<Subscription>>,
    started_signals: Vec<oneshot::Sender<()>>,
) -> Result<()> {
    let tasks = subscriptions
        .iter()
        .zip(started_signals)
        .map(|(subscription, started)| actix::spawn(subscription.clone().run(started)));
    let mut tasks: FuturesUnordered<_> = tasks.collect();
    let mut result = Ok(());
    while let Some(outcome) = tasks.next().await {
        if tasks.len() + 1 == subscriptions.len() {
            subscriptions.iter().for_each(|subscription| subscription.stop());
        }
        result = result.and(
            outcome
                .unwrap_or_else(|panic| Err(Error::Stopped(format!("a subscription ({panic})")))),
        );
    }
    result
}

fn get_group_id(source: &Source) -> Result<GroupId> {
    let (key, group) = (&source.key, source.group.as_deref());
    let fix =
        || Error::Invalid(format!("stream {key:?} has no group to read as; add .group(\"name\")"));
    Ok(GroupId::new(key, group.filter(|name| !name.is_empty()).ok_or_else(fix)?))
}

/// A name that no other instance has or had, even with the same host name and process id.
fn create_instance_name(app: &str) -> String {
    let sanitize = |text: &str| -> String {
        text.chars()
            .take(64)
            .map(|character| if character.is_ascii_alphanumeric() { character } else { '-' })
            .collect()
    };
    format!("{}-{}-{}", sanitize(app), sanitize(&super::broker::PROCESS), &Token::unique().0[..12])
}

/// An app's handler threads, started as they are needed.
struct ThreadPool {
    limit: usize,
    started: Vec<Thread>,
    next: usize,
}

impl ThreadPool {
    fn assign_workers(&mut self, workers: usize) -> Vec<Thread> {
        let next_thread = |_| {
            let index = self.next % self.limit;
            self.next += 1;
            if index == self.started.len() {
                let thread = Thread::start(format!("cuestream-{index}"));
                fallback_log::install_on(&thread);
                self.started.push(thread);
            }
            self.started[index].clone()
        };
        (0..workers).map(next_thread).collect()
    }
}
