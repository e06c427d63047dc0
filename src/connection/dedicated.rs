//! A connection for blocking reads.

use std::sync::Arc;
use std::time::Duration;

use redis::Cmd;

use super::failure::Failure;
use super::multiplexed::Connection;
use super::resp::{Reply, ReplyFormat};
use super::topology::TopologyCache;

/// One caller's own connection. It never resends or reconnects, and closes with its last clone.
#[derive(Clone)]
pub(crate) struct Dedicated {
    connection: Arc<Connection>,
    topology_cache: Arc<TopologyCache>,
}

impl Dedicated {
    pub(super) fn new(connection: Connection, topology_cache: Arc<TopologyCache>) -> Self {
        Self { connection: Arc::new(connection), topology_cache }
    }

    /// Whether the server has not closed it, as far as can be told without sending.
    pub fn is_open(&self) -> bool {
        self.connection.is_usable()
    }

    /// Sends a command that may block for `block_time`. Commands are sent in the order in which
    /// their futures are first polled.
    ///
    /// The server starts a command only once it has answered the previous one. From then on it
    /// may be silent for `block_time` plus the timeout.
    pub async fn send_with_format(
        &self,
        command: &Cmd,
        format: ReplyFormat,
        block_time: Duration,
    ) -> Result<Reply, Failure> {
        let Self { connection, topology_cache } = self;
        let reply = if connection.is_usable() {
            let timeout = block_time.saturating_add(topology_cache.dialer.timeout);
            let reply = connection.send_command(command, format, timeout).await;
            reply.and_then(|reply| connection.check_reply(reply))
        } else {
            let address = &connection.address;
            Err(Failure::unreachable(format!("the connection to Redis at {address} is closed")))
        };
        reply.inspect_err(|failure| {
            let code = failure.code.as_deref();
            if matches!(code, None | Some("MOVED" | "CLUSTERDOWN" | "READONLY" | "UNBLOCKED")) {
                topology_cache.start_refresh();
            }
        })
    }

    /// [`Self::send_with_format`] for a reply that carries no entries.
    #[cfg_attr(not(test), allow(dead_code, reason = "every blocking command returns entries"))]
    pub async fn send(&self, command: &Cmd, block_time: Duration) -> Result<redis::Value, Failure> {
        self.send_with_format(command, ReplyFormat::Value, block_time).await.map(Reply::into_value)
    }
}
