//! The reader owns the `XREADGROUP` loop: the reads in flight, and the epoch of the next page.
//!
//! It takes [`CreditGranted`], [`PageReceived`], [`CreditExhausted`] and [`WakeReceived`].
//!
//! Every read includes the member's wake stream, to which each change appends its epoch in the step
//! that moves the cursor. So the last wake entry says which cursor selected a page, and a blocked
//! read returns at once. With no credit, the reader listens to the wake stream alone.

use std::rc::Rc;
use std::task::{self, Poll};
use std::time::{Duration, Instant};

use actix::{Actor, ActorFutureExt, AsyncContext, Context, Handler, Message, fut};
use futures_util::StreamExt;
use futures_util::future::LocalBoxFuture;
use futures_util::stream::FuturesOrdered;

use super::messages::Fault;
use super::session::Session;
use crate::policy::prefetch::get_pipeline_depth;
use crate::runtime::{PollInputs, TaskSlot, Timer};
use crate::state::ReaderHandle;
use crate::store::{Page, ReadRequest, StoreResult, StreamReader, Wake};
use crate::types::{EntryId, Epoch};

/// Credit usually returns within this time, and then no second connection is needed to listen.
const LISTEN_DELAY: Duration = Duration::from_millis(1);
/// A scheduler may give the core straight back to a thread that yields it.
const MAX_YIELD_COUNT: usize = 3;

/// There is room for this read.
#[derive(Message)]
#[rtype(result = "()")]
struct CreditGranted(ReadRequest);

/// No read has been in flight for a while.
#[derive(Message)]
#[rtype(result = "()")]
struct CreditExhausted;

#[derive(Message)]
#[rtype(result = "()")]
struct PageReceived {
    page: StoreResult<Page>,
    request: ReadRequest,
    /// The member's epoch when the read was sent.
    sent_epoch: Epoch,
}

#[derive(Message)]
#[rtype(result = "()")]
struct WakeReceived(StoreResult<Option<Wake>>);

pub(super) struct Reader {
    session: Rc<Session>,
    state: ReaderHandle,
    connection: Rc<dyn StreamReader>,
    reads: FuturesOrdered<LocalBoxFuture<'static, PageReceived>>,
    /// The total `count` of the reads in flight.
    requested_count: usize,
    /// The epoch of the cursor that selects the next page.
    page_epoch: Epoch,
    last_wake_id: EntryId,
    /// With a backlog, reads overlap and never block. At the tail, one read blocks alone.
    has_backlog: bool,
    listener: TaskSlot<WakeReceived>,
    listen_at: Option<Instant>,
    listen_timer: Timer,
    /// Completes once the next read has been written, after a page of a backlog.
    pending_yield: TaskSlot<()>,
}

impl Reader {
    pub fn new(session: Rc<Session>, epoch: Epoch) -> Self {
        let consumer = &session.consumer;
        Self {
            state: ReaderHandle::new(&consumer.state),
            connection: consumer.store.clone().open_reader(&consumer.group, &session.name).into(),
            reads: FuturesOrdered::new(),
            requested_count: 0,
            page_epoch: epoch,
            last_wake_id: EntryId::ZERO,
            has_backlog: true,
            listener: TaskSlot::default(),
            listen_at: None,
            listen_timer: Timer::default(),
            pending_yield: TaskSlot::default(),
            session,
        }
    }

    /// Returns whether `wake` has not been seen before.
    fn record_wake(&mut self, wake: Wake) -> bool {
        let is_new = wake.id > self.last_wake_id;
        self.last_wake_id = self.last_wake_id.max(wake.id);
        is_new
    }

    fn admit_page(
        &mut self,
        page: Page,
        request: &ReadRequest,
        sent_epoch: Epoch,
        context: &mut Context<Self>,
    ) {
        // Either way, reads and renewals no longer go to the same primary.
        if !(sent_epoch..=self.state.get_epoch()).contains(&self.page_epoch) {
            return self.session.fail_child(context, Fault::Diverged);
        }
        self.state.admit_page(page, request, self.page_epoch, !self.reads.is_empty());
        if self.has_backlog {
            self.pending_yield.start(tokio::task::yield_now());
        }
    }
}

impl Actor for Reader {
    type Context = Context<Self>;

    fn started(&mut self, context: &mut Context<Self>) {
        self.start_inputs(context);
    }
}

impl PollInputs for Reader {
    fn poll_inputs(
        &mut self,
        context: &mut Context<Self>,
        task: &mut task::Context<'_>,
    ) -> Poll<()> {
        let depth =
            if self.has_backlog { get_pipeline_depth(self.session.round_trip.get()) } else { 1 };
        if self.reads.len() < depth
            && let Poll::Ready(request) = self.state.poll_credit(task, self.requested_count)
        {
            return self.dispatch(CreditGranted(request), context);
        }
        if let Poll::Ready(Some(received)) = self.reads.poll_next_unpin(task) {
            return self.dispatch(received, context);
        }
        // Workers that share this core would otherwise get it only when credit runs out, and the
        // server would idle and then receive all their acks at once.
        if self.pending_yield.poll(task).is_ready() {
            let yields = (0..MAX_YIELD_COUNT).take_while(|_| self.state.should_yield_to_workers());
            yields.for_each(|_| std::thread::yield_now());
        }
        if let Poll::Ready(received) = self.listener.poll(task) {
            return self.dispatch(received, context);
        }
        if self.reads.is_empty() && self.listener.is_idle() {
            let listen_at = *self.listen_at.get_or_insert_with(|| Instant::now() + LISTEN_DELAY);
            task::ready!(self.listen_timer.poll_deadline(Some(listen_at), task));
            return self.dispatch(CreditExhausted, context);
        }
        Poll::Pending
    }
}

impl Handler<CreditGranted> for Reader {
    type Result = ();

    fn handle(&mut self, CreditGranted(request): CreditGranted, _: &mut Context<Self>) {
        let block =
            (!self.has_backlog && !request.no_ack).then_some(self.session.consumer.settings.block);
        let request = ReadRequest { block, ..request };
        let (connection, sent_epoch) = (self.connection.clone(), self.state.get_epoch());
        self.requested_count += request.count;
        self.listen_at = None;
        self.reads.push_back(Box::pin(async move {
            PageReceived { page: connection.read(request).await, request, sent_epoch }
        }));
    }
}

impl Handler<PageReceived> for Reader {
    type Result = ();

    fn handle(&mut self, received: PageReceived, context: &mut Context<Self>) {
        let PageReceived { page, request, sent_epoch } = received;
        let ReadRequest { count, block, no_ack, .. } = request;
        let page = match page {
            Ok(page) => page,
            Err(error) => return self.session.fail_child(context, error),
        };
        self.requested_count -= count;
        self.has_backlog = page.source.len().max(page.retries.len()) == count
            || (block.is_some() && page.wake.is_some())
            || no_ack;

        let has_changed = page.wake.is_some_and(|wake| {
            self.page_epoch = wake.epoch;
            self.record_wake(wake) || wake.epoch > self.state.get_epoch()
        });
        // A renewal also reports entries that were trimmed unread.
        if has_changed || self.state.is_end_of_replay(&page, &request) {
            let synced = fut::wrap_future(self.session.sync_epoch());
            context.wait(synced.map(move |(), reader: &mut Self, context| {
                reader.admit_page(page, &request, sent_epoch, context);
            }));
        } else {
            self.admit_page(page, &request, sent_epoch, context);
        }
    }
}

impl Handler<CreditExhausted> for Reader {
    type Result = ();

    fn handle(&mut self, _: CreditExhausted, _: &mut Context<Self>) {
        let (connection, after) = (self.connection.clone(), self.last_wake_id);
        let block = self.session.consumer.settings.block;
        self.listen_at = None;
        self.listener.start(async move { WakeReceived(connection.listen(after, block).await) });
    }
}

impl Handler<WakeReceived> for Reader {
    type Result = ();

    fn handle(&mut self, WakeReceived(wake): WakeReceived, context: &mut Context<Self>) {
        match wake {
            Ok(Some(wake)) if self.record_wake(wake) => {
                self.has_backlog = true;
                self.session.wait_for_epoch(context);
            }
            Ok(_) => {}
            Err(error) => self.session.fail_child(context, error),
        }
    }
}
