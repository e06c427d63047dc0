//! Keeps a member running: it joins the group, and joins again after each fault.

use std::panic::AssertUnwindSafe;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use futures_util::FutureExt;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::member::Member;
use super::membership::Membership;
use super::messages::Fault;
use super::session::ConsumerContext;
use crate::policy::Backoff;
use crate::runtime::describe_panic;
use crate::state::MemberHandle;
use crate::store::StoreError;
use crate::telemetry::Operation;
use crate::types::Error;

struct Supervisor {
    consumer: Arc<ConsumerContext>,
    membership: Rc<Membership>,
    state: MemberHandle,
    /// Faults since a member last ran for a while.
    fault_count: u32,
    /// Whether the last member ended because the server rejected a command.
    was_rejected: bool,
    first_attempt: Option<oneshot::Sender<()>>,
}

/// Runs until the subscription has left its group or has failed. `first_attempt` is dropped once it
/// has joined, or has found that Redis is unreachable.
pub(crate) async fn supervise_member(
    consumer: Arc<ConsumerContext>,
    first_attempt: oneshot::Sender<()>,
) {
    let mut supervisor = Supervisor {
        membership: Rc::new(Membership::new(consumer.clone())),
        state: MemberHandle::new(&consumer.state),
        fault_count: 0,
        was_rejected: false,
        first_attempt: Some(first_attempt),
        consumer,
    };
    loop {
        let started_at = Instant::now();
        let fault = match AssertUnwindSafe(supervisor.run_members()).catch_unwind().await {
            Ok(Ok(())) => return,
            Ok(Err(fault)) => fault,
            Err(panic) => Fault::Panic(describe_panic(&*panic)),
        };
        match supervisor.record_fault(fault, started_at) {
            Some(delay) if delay.is_zero() => {}
            Some(delay) => sleep(delay).await,
            None => return,
        }
    }
}

impl Supervisor {
    /// Joins, and runs a member and its voluntary successors until a fault or the end.
    async fn run_members(&mut self) -> Result<(), Fault> {
        let ConsumerContext { store, group, reporter, .. } = &*self.consumer;
        // An instance that cannot read must not rejoin: it would be ready, and keep its partitions.
        if self.fault_count > 0 && self.membership.may_have_joined() && !self.state.is_stopping() {
            store.probe_reader(group).await?;
        }
        let mut next = self.membership.enter_group().await?;
        while let Some(incarnation) = next {
            let mut member =
                pin!(Member::run(self.consumer.clone(), self.membership.clone(), incarnation));
            self.first_attempt = None;
            // A successful join does not show that another command is accepted again.
            if self.was_rejected
                && let Ok(exit) = timeout(Backoff::STORE.longest, &mut member).await
            {
                next = exit?;
                continue;
            }
            reporter.set_error(Operation::Membership, None);
            next = member.await?;
        }
        Ok(())
    }

    /// Returns the delay before the next attempt, or `None` if the subscription has failed.
    fn record_fault(&mut self, fault: Fault, started_at: Instant) -> Option<std::time::Duration> {
        let was_joined = self.state.end_incarnation();
        if was_joined {
            self.was_rejected = matches!(&fault, Fault::Store(error) if error.is_rejection());
        }
        let was_stable = was_joined && started_at.elapsed() > Backoff::STORE.longest;
        self.fault_count = if was_stable { 0 } else { self.fault_count.saturating_add(1) };
        match fault {
            Fault::Panic(cause) => self.state.record_restart(cause),
            // After a first join, the same error may be a password or an ACL that is being changed.
            Fault::Store(cause @ StoreError::Misconfigured(_))
                if !self.membership.may_have_joined() =>
            {
                self.state.fail(Error::store(&self.consumer.group)(cause));
                None
            }
            fault => {
                self.consumer.reporter.set_error(Operation::Membership, Some(fault.to_string()));
                self.first_attempt = None;
                Some(if was_stable {
                    Default::default()
                } else {
                    Backoff::STORE.get_jittered_delay(self.fault_count)
                })
            }
        }
    }
}
