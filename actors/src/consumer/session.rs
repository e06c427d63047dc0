//! What the consumer's actors share.

use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, Instant};

use actix::{Actor, ActorContext, AsyncContext, Context, Recipient, fut};
use tokio::sync::{Notify, oneshot};

use super::messages::{ChildFailed, EpochChanged, Fault};
use crate::policy::Settings;
use crate::state::{IsolationScope, SharedState};
use crate::store::Store;
use crate::telemetry::Reporter;
use crate::types::{GroupId, Seek};

/// What does not change for the life of a subscription.
pub(crate) struct ConsumerContext {
    pub group: GroupId,
    /// The prefix of this subscription's consumer names.
    pub name_prefix: String,
    pub settings: Arc<Settings>,
    pub store: Arc<dyn Store>,
    pub cursor: Recipient<Seek>,
    pub reporter: Arc<Reporter>,
    pub isolation_scope: Arc<IsolationScope>,
    /// From which each actor gets its handle.
    pub state: SharedState,
    /// Notified when a test has made delayed retries due sooner.
    pub time_advanced: Notify,
}

/// What the member shares with its children while one consumer name lasts.
pub(super) struct Session {
    pub consumer: Arc<ConsumerContext>,
    pub name: String,
    pub epoch_changes: Recipient<EpochChanged>,
    pub failures: Recipient<ChildFailed>,
    /// The shortest round trip seen.
    pub round_trip: Cell<Duration>,
}

impl Session {
    /// Awaits `request`, and updates the round trip time from it.
    pub async fn measure_round_trip<T>(self: &Rc<Self>, request: impl Future<Output = T>) -> T {
        let sent_at = Instant::now();
        let reply = request.await;
        self.round_trip.update(|shortest| shortest.min(sent_at.elapsed()));
        reply
    }

    /// Resolves once the member has applied every change that happened before this call.
    pub fn sync_epoch(&self) -> impl Future<Output = ()> + use<> {
        let (reply, receiver) = oneshot::channel();
        self.epoch_changes.do_send(EpochChanged(reply));
        async {
            if receiver.await.is_err() {
                // The member has stopped, and is about to drop the caller.
                std::future::pending::<()>().await;
            }
        }
    }

    /// Makes the child that owns `context` handle nothing until [`sync_epoch`](Self::sync_epoch).
    pub fn wait_for_epoch<A: Actor<Context = Context<A>>>(&self, context: &mut Context<A>) {
        context.wait(fut::wrap_future(self.sync_epoch()));
    }

    /// Stops the child that owns `context`, and reports `fault` to the member.
    pub fn fail_child<A: Actor<Context = Context<A>>>(
        &self,
        context: &mut Context<A>,
        fault: impl Into<Fault>,
    ) {
        self.failures.do_send(ChildFailed(fault.into()));
        context.terminate();
    }
}
