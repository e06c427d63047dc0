//! The task that owns a socket: it writes queued requests, decodes replies and detects silence.
//!
//! A request stays in the queue, where its caller can cancel it, until the socket accepts its
//! first byte. The timeout belongs to the driver, so it also applies if every caller is gone.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use bytes::{Buf, Bytes};
use cuestream_actors::{Cause, StoreError};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
use tokio::sync::oneshot;
use tokio::time::{Instant, Sleep, sleep};

use super::address::Address;
use super::failure::Failure;
use super::queue::{Queued, RequestQueue};
use super::resp::{DecodeError, Reply, ReplyDecoder, ReplyFormat};

/// The read buffer doubles, up to the maximum, whenever one read fills it.
const MIN_READ_BUFFER: usize = 8 << 10;
const MAX_READ_BUFFER: usize = 256 << 10;
/// How much is read before other tasks run. It is less once a caller has its replies, as the
/// server may be idle until that caller sends its next request.
const YIELD_BYTES: usize = 256 << 10;
const YIELD_BYTES_AFTER_REPLY: usize = 16 << 10;
const MAX_REQUESTS_PER_WRITE: usize = 256;
/// Longer timeouts are reduced to this, so that a deadline cannot overflow.
const MAX_TIMEOUT: Duration = Duration::from_hours(24 * 365);

pub(super) struct Request {
    pub bytes: Bytes,
    pub reply_count: usize,
    pub format: ReplyFormat,
    /// How long the server may be silent while this is the oldest unanswered request.
    pub timeout: Duration,
}

pub(super) type Response = Result<Vec<Reply>, Failure>;
pub(super) type WriteQueue = RequestQueue<Request, Response, DriverState>;

#[derive(Default)]
pub(super) struct DriverState {
    pub waker: Option<Waker>,
    /// Whether the socket refused part of the last write.
    pub is_write_blocked: bool,
    /// Once the driver has ended, the result of every request that it did not send.
    pub closed: Option<Failure>,
}

#[derive(Debug, thiserror::Error)]
enum CloseReason {
    #[error("the connection broke ({0})")]
    Io(#[from] io::Error),
    #[error("the reply is malformed ({0})")]
    Malformed(#[from] DecodeError),
    #[error("it timed out after {0:?} without data")]
    Timeout(Duration),
    #[error("the connection was closed by this client")]
    Aborted,
}

struct InFlightRequest {
    reply_count: usize,
    format: ReplyFormat,
    timeout: Duration,
    replies: Vec<Reply>,
    responder: oneshot::Sender<Response>,
}

pub(super) struct Driver<S> {
    socket: S,
    address: Address,
    queue: Arc<Mutex<WriteQueue>>,
    in_flight: VecDeque<InFlightRequest>,
    /// The rest of the last request that was started.
    unwritten: Bytes,
    /// While the socket accepts nothing, the timeout of the request that waits for it.
    write_timeout: Option<Duration>,
    write_error: Option<io::Error>,
    read_buffer: Vec<u8>,
    decoder: ReplyDecoder,
    /// When bytes last arrived, or bytes of the oldest unanswered request were last written.
    last_progress: Instant,
    close_reason: CloseReason,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Driver<S> {
    pub fn new(socket: S, address: Address, queue: Arc<Mutex<WriteQueue>>) -> Self {
        Self {
            socket,
            address,
            queue,
            in_flight: VecDeque::new(),
            unwritten: Bytes::new(),
            write_timeout: None,
            write_error: None,
            read_buffer: Vec::with_capacity(MIN_READ_BUFFER),
            decoder: ReplyDecoder::default(),
            last_progress: Instant::now(),
            close_reason: CloseReason::Aborted,
        }
    }

    /// Runs until the connection fails. Dropping the future closes the connection too.
    pub async fn run(mut self) {
        let mut timer = pin!(sleep(MAX_TIMEOUT));
        self.close_reason = loop {
            match poll_fn(|context| self.poll_io(context, timer.as_mut())).await {
                Ok(()) => tokio::task::yield_now().await,
                Err(reason) => break reason,
            }
        };
    }

    /// Is ready with `Ok` when other tasks should run.
    fn poll_io(
        &mut self,
        context: &mut Context<'_>,
        mut timer: Pin<&mut Sleep>,
    ) -> Poll<Result<(), CloseReason>> {
        if self.get_timeout().is_none() {
            self.last_progress = Instant::now();
        }
        // Reading goes on after a failed write: the server's last message, such as a TLS alert,
        // explains more, and the read fails next.
        if self.write_error.is_none() {
            let written = self.poll_write(context);
            let state = &mut self.queue.lock().state;
            state.is_write_blocked = !matches!(written, Poll::Ready(Ok(())));
            if let Poll::Ready(Err(error)) = written {
                self.write_error = Some(error);
            }
        }
        if let Poll::Ready(result) = self.poll_read(context) {
            return Poll::Ready(result);
        }
        let Some(timeout) = self.get_timeout() else { return Poll::Pending };
        let deadline = self.last_progress + timeout.min(MAX_TIMEOUT);
        // A later deadline is applied only when the timer fires, which saves a reset for each reply.
        if deadline < timer.deadline() {
            timer.as_mut().reset(deadline);
        }
        loop {
            ready!(timer.as_mut().poll(context));
            if timer.deadline() >= deadline {
                let error = self.write_error.take();
                return Poll::Ready(Err(error.map_or(CloseReason::Timeout(timeout), Into::into)));
            }
            timer.as_mut().reset(deadline);
        }
    }

    /// The timeout that applies now, or `None` if the connection is idle.
    fn get_timeout(&self) -> Option<Duration> {
        self.in_flight.front().map(|oldest| oldest.timeout).or(self.write_timeout)
    }

    /// Is ready when the queue is empty and everything is flushed.
    fn poll_write(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        loop {
            while !self.unwritten.is_empty() {
                let length =
                    ready!(Pin::new(&mut self.socket).poll_write(context, &self.unwritten));
                self.unwritten.advance(check_written(length)?);
                // The kernel accepts later requests whether or not the server is responding.
                if self.in_flight.len() <= 1 {
                    self.last_progress = Instant::now();
                }
            }
            let requests = {
                let mut queue = self.queue.lock();
                queue.state.waker.get_or_insert_with(|| context.waker().clone());
                let mut indexes = 0..MAX_REQUESTS_PER_WRITE;
                queue.take_while(|_| indexes.next().is_some())
            };
            let Some(first) = requests.first() else { break };
            self.write_timeout = Some(first.request.timeout);
            let slices: Vec<_> =
                requests.iter().map(|queued| IoSlice::new(&queued.request.bytes)).collect();
            let written = if slices.iter().all(|slice| slice.is_empty()) {
                Poll::Ready(Ok(0))
            } else {
                Pin::new(&mut self.socket).poll_write_vectored(context, &slices).map(check_written)
            };
            let length = if let Poll::Ready(Ok(length)) = written { length } else { 0 };
            self.start_requests(requests, length);
            ready!(written)?;
        }
        ready!(Pin::new(&mut self.socket).poll_flush(context))?;
        self.write_timeout = None;
        Poll::Ready(Ok(()))
    }

    /// Marks the requests that the first `length` bytes reach as sent, and queues the rest again.
    fn start_requests(&mut self, requests: Vec<Queued<Request, Response>>, mut length: usize) {
        let mut requests = requests.into_iter().peekable();
        while self.unwritten.is_empty()
            && let Some(Queued { request, responder, .. }) =
                requests.next_if(|queued| length > 0 || queued.request.bytes.is_empty())
        {
            let Request { bytes, reply_count, format, timeout } = request;
            if length < bytes.len() {
                self.unwritten = bytes.slice(length..);
            }
            length = length.saturating_sub(bytes.len());
            if self.in_flight.is_empty() {
                self.last_progress = Instant::now();
            }
            if reply_count == 0 {
                let _ = responder.send(Ok(Vec::new()));
                continue;
            }
            let replies = Vec::with_capacity(reply_count);
            let request = InFlightRequest { reply_count, format, timeout, replies, responder };
            self.in_flight.push_back(request);
        }
        if requests.peek().is_some() {
            self.queue.lock().restore(requests);
        }
    }

    /// Reads while idle too, so that a closed connection is detected before its next use.
    fn poll_read(&mut self, context: &mut Context<'_>) -> Poll<Result<(), CloseReason>> {
        let (mut total, in_flight_count) = (0, self.in_flight.len());
        loop {
            let length = ready!(pin!(self.socket.read_buf(&mut self.read_buffer)).poll(context))?;
            if length == 0 {
                let error = io::Error::new(io::ErrorKind::UnexpectedEof, "closed by the server");
                return Poll::Ready(Err(error.into()));
            }
            let capacity = self.read_buffer.capacity();
            let is_full = self.read_buffer.len() == capacity;
            self.decode_replies()?;
            self.last_progress = Instant::now();
            if is_full && capacity < MAX_READ_BUFFER {
                self.read_buffer.reserve_exact(2 * capacity - self.read_buffer.len());
            }
            total += length;
            let has_replied = self.in_flight.len() < in_flight_count;
            if total >= if has_replied { YIELD_BYTES_AFTER_REPLY } else { YIELD_BYTES } {
                return Poll::Ready(Ok(()));
            }
        }
    }

    fn decode_replies(&mut self) -> Result<(), DecodeError> {
        let mut input = &self.read_buffer[..];
        loop {
            let Some(oldest) = self.in_flight.front_mut() else {
                // Push frames, and messages for a user who has subscribed, are discarded.
                while self.decoder.decode(&mut input, &mut ReplyFormat::Value)?.is_some() {}
                break;
            };
            let Some(reply) = self.decoder.decode(&mut input, &mut oldest.format)? else { break };
            oldest.replies.push(reply);
            if oldest.replies.len() == oldest.reply_count
                && let Some(InFlightRequest { replies, responder, .. }) = self.in_flight.pop_front()
            {
                let _ = responder.send(Ok(replies));
            }
        }
        let consumed = self.read_buffer.len() - input.len();
        self.read_buffer.drain(..consumed);
        Ok(())
    }
}

fn check_written(result: io::Result<usize>) -> io::Result<usize> {
    match result? {
        0 => Err(io::ErrorKind::WriteZero.into()),
        length => Ok(length),
    }
}

impl<S> Drop for Driver<S> {
    fn drop(&mut self) {
        let reason = std::mem::replace(&mut self.close_reason, CloseReason::Aborted);
        let message = format!("no reply from Redis at {}: {reason}", self.address);
        let cause = match reason {
            CloseReason::Io(error) => Cause::new(message, error),
            CloseReason::Malformed(error) => Cause::new(message, error),
            CloseReason::Timeout(_) => {
                Cause::new(message, io::Error::from(io::ErrorKind::TimedOut))
            }
            CloseReason::Aborted => message.into(),
        };
        let unsent_failure = Failure::from(StoreError::Unreachable(cause.clone()));
        let unsent = {
            let mut queue = self.queue.lock();
            queue.state.closed = Some(unsent_failure.clone());
            queue.take_while(|_| true)
        };
        for request in self.in_flight.drain(..) {
            let _ = request.responder.send(Err(StoreError::Interrupted(cause.clone()).into()));
        }
        for request in unsent {
            let _ = request.responder.send(Err(unsent_failure.clone()));
        }
    }
}
