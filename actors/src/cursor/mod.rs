//! The cursor owns what a process knows of one group: the last epoch that it has seen, and the
//! changes that are queued or in doubt. It is the only actor that moves the group.
//!
//! It takes [`Seek`], [`DryRun`], [`Pause`] and [`Resume`]. Each change is planned from the state of
//! the group, committed only if no other came between, and answered once the barrier has passed.

mod barrier;
mod change;
mod client;
mod entries_read;
mod handle;
mod overlap;
mod plan;
mod replay_record;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use actix::dev::{MessageResponse, channel};
use actix::{Actor, Addr, AsyncContext, Context, Handler, Message, ResponseFuture};
use futures_util::future::OptionFuture;
use tokio::sync::oneshot;

pub use handle::SeekHandle;

use crate::runtime;
use crate::store::Store;
use crate::types::{
    Action, DryRun, Epoch, GroupId, Pause, Result, Resume, Seek, SeekPlan, SeekReceipt, Token,
};
use change::{ChangeRequest, ChangeTask};
use client::GroupClient;
use plan::Command;

type ReplySender = oneshot::Sender<Result<SeekReceipt>>;

/// The actor that moves one group. It takes [`Seek`], [`DryRun`], [`Pause`] and [`Resume`].
///
/// If the future of a `send` is dropped before the change has been sent to Redis, it never is.
pub struct Cursor {
    client: GroupClient,
    /// Who is named in the group's history, unless a seek says otherwise.
    process: Arc<str>,
    /// The epoch of the last change that it has committed.
    epoch: Epoch,
    /// Changes are committed one at a time, in the order in which they arrived.
    queue: VecDeque<(Command, oneshot::Receiver<Option<ReplySender>>)>,
    is_committing: bool,
    /// The members' seeks that have not succeeded yet, each with an epoch from before it was first
    /// sent. A repeat looks for its token in the log from there on.
    unconfirmed_seeks: HashMap<Token, Epoch>,
}

/// The change at the head of the queue has been committed at this epoch, or has failed.
#[derive(Message)]
#[rtype(result = "()")]
struct CommitFinished(Option<Epoch>);

/// The member's seek with this token has succeeded.
#[derive(Message)]
#[rtype(result = "()")]
struct SeekConfirmed(Token);

/// Sends [`CommitFinished`] when it is dropped, so that a panic does not block the queue.
struct CommitGuard {
    cursor: Addr<Cursor>,
    epoch: Option<Epoch>,
}

impl Drop for CommitGuard {
    fn drop(&mut self) {
        self.cursor.do_send(CommitFinished(self.epoch));
    }
}

/// Passes the caller's channel to the queued change, which can then see that the caller is gone.
pub struct DeferredReply(oneshot::Sender<Option<ReplySender>>);

impl<M: Message<Result = Result<SeekReceipt>>> MessageResponse<Cursor, M> for DeferredReply {
    fn handle(self, _: &mut Context<Cursor>, reply: Option<ReplySender>) {
        let _ = self.0.send(reply);
    }
}

impl Actor for Cursor {
    type Context = Context<Self>;
}

impl Cursor {
    /// Starts the actor on the runtime's thread. It runs while an address of it exists.
    #[doc(hidden)]
    pub fn launch(store: Arc<dyn Store>, group: GroupId, process: &str) -> Addr<Self> {
        let cursor = Self {
            client: GroupClient { store, group },
            process: process.into(),
            epoch: Epoch::default(),
            queue: VecDeque::new(),
            is_committing: false,
            unconfirmed_seeks: HashMap::new(),
        };
        let (sender, mailbox) = channel::channel(16);
        runtime::shared().spawn(|| Context::with_receiver(mailbox).into_future(cursor));
        Addr::new(sender)
    }

    fn enqueue(&mut self, command: Command, context: &mut Context<Self>) -> DeferredReply {
        let (sender, receiver) = oneshot::channel();
        self.queue.push_back((command, receiver));
        self.start_next_change(context);
        DeferredReply(sender)
    }

    /// Runs the next change as a task of its own, so that a panic loses only its reply.
    fn start_next_change(&mut self, context: &mut Context<Self>) {
        let Some((command, reply)) = self.queue.pop_front_if(|_| !self.is_committing) else {
            return;
        };
        self.is_committing = true;
        let member_token = command.get_member_token().cloned();
        let repeats_since = member_token.as_ref().and_then(|token| {
            let since = self.unconfirmed_seeks.get(token).copied();
            self.unconfirmed_seeks.insert(token.clone(), since.unwrap_or(self.epoch));
            since
        });
        let token = member_token.clone().unwrap_or_else(Token::unique);
        let request =
            ChangeRequest { command, token, process: self.process.clone(), repeats_since };
        let (change, cursor) = (ChangeTask::new(self.client.clone(), request), context.address());
        let mut guard = CommitGuard { cursor: cursor.clone(), epoch: None };
        actix::spawn(async move {
            // A message from `do_send` has no reply channel, and is never cancelled.
            let mut reply = reply.await.ok().flatten();
            let cancellation = async {
                if OptionFuture::from(reply.as_mut().map(ReplySender::closed)).await.is_none() {
                    std::future::pending::<()>().await;
                }
            };
            let Some(commits) = change.commit(cancellation).await else { return };
            guard.epoch = commits.get_epoch();
            drop(guard);
            let result = change.confirm(commits).await;
            if let Some(token) = member_token.filter(|_| result.is_ok()) {
                cursor.do_send(SeekConfirmed(token));
            }
            if let Some(reply) = reply {
                let _ = reply.send(result);
            }
        });
    }
}

impl Handler<CommitFinished> for Cursor {
    type Result = ();

    fn handle(&mut self, CommitFinished(epoch): CommitFinished, context: &mut Context<Self>) {
        (self.is_committing, self.epoch) = (false, epoch.unwrap_or(self.epoch));
        self.start_next_change(context);
    }
}

impl Handler<SeekConfirmed> for Cursor {
    type Result = ();

    fn handle(&mut self, SeekConfirmed(token): SeekConfirmed, _: &mut Context<Self>) {
        self.unconfirmed_seeks.remove(&token);
    }
}

impl Handler<Seek> for Cursor {
    type Result = DeferredReply;

    fn handle(&mut self, seek: Seek, context: &mut Context<Self>) -> DeferredReply {
        self.enqueue(Command::Seek(seek), context)
    }
}

impl Handler<Pause> for Cursor {
    type Result = DeferredReply;

    fn handle(&mut self, _: Pause, context: &mut Context<Self>) -> DeferredReply {
        self.enqueue(Command::Toggle(Action::Pause), context)
    }
}

impl Handler<Resume> for Cursor {
    type Result = DeferredReply;

    fn handle(&mut self, _: Resume, context: &mut Context<Self>) -> DeferredReply {
        self.enqueue(Command::Toggle(Action::Resume), context)
    }
}

impl Handler<DryRun> for Cursor {
    type Result = ResponseFuture<Result<SeekPlan>>;

    fn handle(&mut self, DryRun(seek): DryRun, _: &mut Context<Self>) -> Self::Result {
        let client = self.client.clone();
        Box::pin(async move { overlap::measure_seek(&client, seek).await })
    }
}
