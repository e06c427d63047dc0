//! The handle to one open connection. It never resends and never reconnects.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;
use redis::{Cmd, Value};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::runtime::Handle;
use tokio::task::AbortHandle;
use tokio::time::Sleep;

use super::address::Address;
use super::clock::ServerClock;
use super::driver::{Driver, DriverState, Request, Response, WriteQueue};
use super::failure::{self, Failure};
use super::resp::{Reply, ReplyFormat};

/// A connection that many callers can use at once. Dropping it closes it.
///
/// Requests are sent in the order in which their futures are first polled. A request whose future
/// is dropped before its first byte is written is never sent.
pub(super) struct Connection {
    pub address: Address,
    pub clock: ServerClock,
    queue: Arc<Mutex<WriteQueue>>,
    driver: AbortHandle,
    /// The runtime of the driver, whose timers serve callers that have none.
    runtime: Handle,
    is_read_only: AtomicBool,
}

impl Connection {
    /// Spawns the driver of `socket` on the current runtime.
    pub fn new(
        address: Address,
        socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    ) -> Self {
        let queue = Arc::new(WriteQueue::new(DriverState::default()));
        let driver = tokio::spawn(Driver::new(socket, address.clone(), queue.clone()).run());
        Self {
            address,
            clock: ServerClock::default(),
            queue,
            driver: driver.abort_handle(),
            runtime: Handle::current(),
            is_read_only: false.into(),
        }
    }

    /// Whether it is open, and its server has not become a replica.
    pub fn is_usable(&self) -> bool {
        !self.is_read_only.load(Ordering::Relaxed) && self.queue.lock().state.closed.is_none()
    }

    /// Returns the replies to `request`. Error replies are `Ok` here; see [`Self::check_reply`].
    pub async fn send_request(&self, request: Request) -> Response {
        let (response, waker) = WriteQueue::submit(&self.queue, request, |queue| {
            queue.state.closed.clone().map_or(Ok(queue.state.waker.take()), Err)
        });
        if let Some(waker) = waker? {
            waker.wake();
        }
        let replies = response.await.unwrap_or_else(|| {
            Err(Failure::interrupted(format!(
                "the connection to Redis at {} panicked",
                self.address
            )))
        })?;
        let mut errors = replies.iter().filter_map(Reply::as_error);
        if errors.any(|error| failure::get_code(error) == "READONLY") {
            // Requests in flight still get their replies.
            self.is_read_only.store(true, Ordering::Relaxed);
        }
        Ok(replies)
    }

    /// [`Self::send_request`] for one command.
    pub async fn send_command(
        &self,
        command: &Cmd,
        format: ReplyFormat,
        timeout: Duration,
    ) -> Result<Reply, Failure> {
        let request =
            Request { bytes: command.get_packed_command().into(), reply_count: 1, format, timeout };
        Ok(self.send_request(request).await?.pop().expect("reply_count is 1"))
    }

    /// Sends one command, and converts an error reply to a failure.
    pub async fn query(&self, command: &Cmd, timeout: Duration) -> Result<Value, Failure> {
        let reply = self.send_command(command, ReplyFormat::Value, timeout).await?;
        self.check_reply(reply).map(Reply::into_value)
    }

    /// Converts an error reply to a failure.
    #[inline]
    pub fn check_reply(&self, reply: Reply) -> Result<Reply, Failure> {
        match reply.as_error() {
            Some(error) => Err(Failure::from_reply(&self.address, error)),
            None => Ok(reply),
        }
    }

    /// Waits until the socket has accepted every earlier request.
    pub async fn wait_until_writable(&self, timeout: Duration) -> Result<(), Failure> {
        let is_writable = {
            let queue = self.queue.lock();
            queue.is_empty() && !queue.state.is_write_blocked
        };
        if !is_writable {
            let (bytes, format) = (Bytes::new(), ReplyFormat::Value);
            self.send_request(Request { bytes, reply_count: 0, format, timeout }).await?;
        }
        Ok(())
    }

    /// Aborting this handle closes the connection, and fails the requests in flight.
    pub fn get_abort_handle(&self) -> AbortHandle {
        self.driver.clone()
    }

    /// A sleep that any executor can poll.
    pub fn sleep(&self, duration: Duration) -> Sleep {
        let _context = self.runtime.enter();
        tokio::time::sleep(duration)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.driver.abort();
    }
}
