//! Getting into the group: creating it, `start_at`, and joining under a new name.

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::Instant;

use super::messages::Fault;
use super::session::ConsumerContext;
use crate::state::MemberHandle;
use crate::store::{
    CreateRequest, Fenced, GroupState, JoinRequest, RenewRequest, Retirement, StoreError,
    is_same_subscription, partition, views,
};
use crate::types::{
    EntryId, Error, History, RedisGroupPosition, Seek, SeekReceipt, StreamStart, Token,
};

/// Further joins with no reply are left to expire, in the unlikely case that they reached Redis.
const MAX_UNANSWERED_JOINS: usize = 16;
/// A lease ends this much sooner here than in Redis, for clocks that run at different rates.
const LEASE_SAFETY_FACTOR: f64 = 0.98;

/// A consumer name that has joined the group.
pub(super) struct Incarnation {
    pub name: String,
    pub group_state: GroupState,
}

/// A subscription's consumer names, across its incarnations.
pub(super) struct Membership {
    consumer: Arc<ConsumerContext>,
    state: MemberHandle,
    incarnation_count: Cell<u64>,
    /// Names that may still be in the group: the last that joined, then joins with no reply.
    names: RefCell<Vec<String>>,
    /// Whether the group has been created and `start_at` applied.
    is_prepared: Cell<bool>,
    /// Identifies the seek of `start_at`, so that it is made once however often it is sent.
    start_token: Token,
}

impl Membership {
    pub fn new(consumer: Arc<ConsumerContext>) -> Self {
        let (incarnation_count, names, is_prepared) = Default::default();
        let (state, start_token) = (MemberHandle::new(&consumer.state), Token::unique());
        Self { consumer, state, incarnation_count, names, is_prepared, start_token }
    }

    pub fn may_have_joined(&self) -> bool {
        !self.names.borrow().is_empty()
    }

    /// Joins the group, and creates it if it is missing. `None` if the subscription ends instead.
    pub async fn enter_group(&self) -> Result<Option<Incarnation>, Fault> {
        let ConsumerContext { group, settings, store, .. } = &*self.consumer;
        if !self.is_prepared.get() {
            self.prepare_group().await?;
            self.is_prepared.set(true);
        }
        if !self.may_have_joined() && self.state.is_stopping() {
            if settings.per_instance {
                store.destroy_group(group).await?;
            }
            return Ok(None);
        }
        for _ in 0..2 {
            self.register_view().await?;
            let names = self.names.borrow().clone();
            let replaced = (!names.is_empty()).then(|| self.state.create_succession(names));
            if let Fenced::Done(incarnation) = self.join_group(replaced).await? {
                // A rollback can revive an earlier name, with its entries, ownership and lease.
                let Incarnation { name, group_state } = &incarnation;
                let live_names = group_state.iter_live_members().map(|member| &member.name);
                let revived =
                    live_names.filter(|other| *other != name && is_same_subscription(other, name));
                let mut names = self.names.borrow_mut();
                names.extend(revived.cloned());
                return if names.len() > 1 { Err(Fault::Diverged) } else { Ok(Some(incarnation)) };
            }
            self.create_group(CreateRequest::after(Some(self.state.get_resume_position()))).await?;
        }
        Err(Fault::LeaseExpired)
    }

    async fn create_group(&self, request: CreateRequest) -> Result<bool, StoreError> {
        let ConsumerContext { group, settings, store, .. } = &*self.consumer;
        store
            .create_group(group, &CreateRequest { per_instance: settings.per_instance, ..request })
            .await
    }

    /// Before each join, as the registration vanishes with its stream.
    async fn register_view(&self) -> Result<(), StoreError> {
        let ConsumerContext { group, settings, store, .. } = &*self.consumer;
        match group.to_declared().zip(settings.get_view_config(group.stream())) {
            Some((view, config)) => {
                views::register(&**store, &view.to_registration(), &config).await
            }
            None => Ok(()),
        }
    }

    async fn prepare_group(&self) -> Result<(), Fault> {
        let ConsumerContext { group, settings, store, .. } = &*self.consumer;
        let (stream, name) = (group.stream(), group.name());
        match &settings.partition {
            Some(partition) => {
                partition::declare_count(&**store, &partition.stream, Some(partition.count)).await?
            }
            None => partition::declare_count(&**store, stream, None).await?,
        }
        let default_start =
            if settings.stream_start == StreamStart::End { EntryId::MAX } else { EntryId::ZERO };
        // A new group that starts at a time has no backlog that its first seek would skip.
        let start = settings
            .start_at
            .and_then(RedisGroupPosition::get_initial_cursor)
            .unwrap_or(default_start);
        let is_created = self
            .create_group(CreateRequest {
                is_start_clamped: true,
                ..CreateRequest::after(Some(start))
            })
            .await?;

        if settings.is_coordinated_view() {
            // Its coordinator selects the position.
            return Ok(());
        }
        let Some(position) = settings.start_at else {
            if is_created {
                let group_state =
                    store.describe_group(group, None).await?.filter(|_| start == EntryId::ZERO);
                let entries = group_state.map_or(0, |group_state| group_state.stream.length);
                tracing::info!(
                    stream,
                    group = name,
                    entries,
                    "created the group, with entries to read"
                );
            }
            return Ok(());
        };
        if let Some(receipt) = self.seek(Seek::to(position), self.start_token.clone()).await? {
            if receipt.history() == History::Missing {
                tracing::warn!(
                    stream,
                    group = name,
                    "history is missing; starting at the oldest entry"
                );
            }
            self.state.record_start_seek(&receipt.change);
        }
        Ok(())
    }

    /// One attempt to join, in place of the member that `replaced` names.
    pub async fn join_group(
        &self,
        replaced: Option<Retirement>,
    ) -> Result<Fenced<Incarnation>, Fault> {
        let ConsumerContext { group, settings, store, name_prefix, .. } = &*self.consumer;
        self.incarnation_count.update(|count| count + 1);
        let name = format!("{name_prefix}.{}", self.incarnation_count.get());
        let (renewal, lease_expiry) = self.create_renewal(&name);
        let request = JoinRequest {
            renewal,
            view: settings.is_view(),
            refuses_seeks: settings.is_function_view(),
            projection: settings.handler_kind.projection,
            resume_after: self.state.get_untracked_resume_position(),
            replaces: replaced,
        };
        let mut reply = match store.join_group(group, &request).await {
            Ok(Fenced::Done(reply)) => reply,
            Ok(Fenced::Stale) => return Ok(Fenced::Stale),
            Ok(Fenced::Gone) => return Ok(Fenced::Gone),
            Err(error) => {
                let mut names = self.names.borrow_mut();
                if error.may_have_run() && names.len() <= MAX_UNANSWERED_JOINS {
                    names.push(name);
                }
                return Err(error.into());
            }
        };
        self.names.replace(vec![name.clone()]);
        // Entries that went to a departed consumer are for the next owner to recover.
        let succession = request.replaces.filter(|retirement| retirement.has_successor);
        if succession.is_none() {
            reply.kept.clear();
        }
        let predecessor = succession
            .and_then(|retirement| reply.group_state.find_member(retirement.names.first()?));
        self.state.begin_incarnation(&reply, predecessor, &name, lease_expiry);
        Ok(Fenced::Done(Incarnation { name, group_state: reply.group_state }))
    }

    /// A request for a lease, and when that expires here. It counts from before the request is sent.
    pub fn create_renewal(&self, member: &str) -> (RenewRequest, Instant) {
        let settings = &self.consumer.settings;
        let (untracked_count, defers_losses) = self.state.count_untracked();
        let request = RenewRequest {
            member: member.into(),
            lease: settings.lease,
            since: self.state.get_applied_epoch(),
            bid: false,
            idle_in: None,
            untracked_count,
            defers_losses,
            retained_from: self.state.get_retained_from(),
            is_healthy: self.state.is_healthy(),
            per_instance: settings.per_instance,
        };
        (request, Instant::now() + settings.lease.mul_f64(LEASE_SAFETY_FACTOR))
    }

    /// Seeks on the subscription's own behalf, at most once for each `token`. A refusal stops the
    /// subscription.
    pub async fn seek(&self, seek: Seek, token: Token) -> Result<Option<SeekReceipt>, Fault> {
        let ConsumerContext { cursor, name_prefix, settings, .. } = &*self.consumer;
        let seek = seek.by(name_prefix).with_member_token(token, settings.through);
        let reply = cursor.send(seek).await;
        match reply.map_err(|error| Fault::Panic(format!("the cursor actor failed: {error}")))? {
            Ok(receipt) => Ok(Some(receipt)),
            Err(Error::Store { cause, .. } | Error::SeekInDoubt { cause, .. }) => Err(cause.into()),
            Err(error @ Error::SeekRefused { .. }) => {
                self.state.fail(error);
                Ok(None)
            }
            Err(error) => Err(StoreError::Refused(error.to_string().into()).into()),
        }
    }
}
