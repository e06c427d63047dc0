//! A queue of requests from which a caller that is cancelled removes its own.

use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use parking_lot::Mutex;
use tokio::sync::oneshot;

/// A request with the sender for its response.
pub(crate) struct Queued<T, R> {
    sequence: u64,
    pub request: T,
    pub responder: oneshot::Sender<R>,
}

/// Requests in order of arrival, and `state` that the consumer keeps under the same lock.
pub(crate) struct RequestQueue<T, R, S> {
    items: VecDeque<Queued<T, R>>,
    next_sequence: u64,
    pub state: S,
}

impl<T, R, S> RequestQueue<T, R, S> {
    pub fn new(state: S) -> Mutex<Self> {
        Mutex::new(Self { items: VecDeque::new(), next_sequence: 0, state })
    }

    /// Appends `request`, and calls `notify` under the lock.
    pub fn submit<N>(
        queue: &Mutex<Self>,
        request: T,
        notify: impl FnOnce(&mut Self) -> N,
    ) -> (ResponseFuture<'_, T, R, S>, N) {
        let (responder, receiver) = oneshot::channel();
        let mut locked = queue.lock();
        let sequence = locked.next_sequence;
        locked.next_sequence += 1;
        locked.items.push_back(Queued { sequence, request, responder });
        let notified = notify(&mut locked);
        (ResponseFuture { queue: Some(queue), sequence, receiver }, notified)
    }

    pub fn len(&self) -> usize {
        self.items.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.items.iter().map(|item| &item.request)
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    /// Removes requests from the front for as long as `accept` returns true.
    pub fn take_while(&mut self, mut accept: impl FnMut(&T) -> bool) -> Vec<Queued<T, R>> {
        let count = self.items.iter().take_while(|item| accept(&item.request)).count();
        self.items.drain(..count).collect()
    }

    /// Puts back requests that were taken last, except those that were cancelled meanwhile.
    pub fn restore(&mut self, items: impl DoubleEndedIterator<Item = Queued<T, R>>) {
        for item in items.rev().filter(|item| !item.responder.is_closed()) {
            self.items.push_front(item);
        }
    }
}

/// Resolves to the response, or to `None` if the consumer dropped the request. Dropping it
/// removes the request from the queue, unless the consumer has taken it.
pub(crate) struct ResponseFuture<'a, T, R, S> {
    /// `None` once it has resolved.
    queue: Option<&'a Mutex<RequestQueue<T, R, S>>>,
    sequence: u64,
    receiver: oneshot::Receiver<R>,
}

impl<T, R, S> Future for ResponseFuture<'_, T, R, S> {
    type Output = Option<R>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<R>> {
        let response = ready!(Pin::new(&mut self.receiver).poll(context));
        self.queue = None;
        Poll::Ready(response.ok())
    }
}

impl<T, R, S> Drop for ResponseFuture<'_, T, R, S> {
    fn drop(&mut self) {
        let Some(queue) = self.queue else { return };
        // First, so that `restore` drops a request that is out of the queue at this moment.
        self.receiver.close();
        let items = &mut queue.lock().items;
        if let Ok(index) = items.binary_search_by_key(&self.sequence, |item| item.sequence) {
            items.remove(index);
        }
    }
}
