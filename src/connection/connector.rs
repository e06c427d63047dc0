//! The entry point for every command.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use cuestream_actors::EntryId;
use redis::{Cmd, FromRedisValue, Pipeline, Value, cmd};

use super::dedicated::Dedicated;
use super::endpoint::Endpoint;
use super::failure::Failure;
use super::pipeline::{PipelineReplies, PipelineRun, ReplicaWait};
use super::pool::ConnectionPool;
use super::request::EncodedCommands;
use super::resp::{Reply, ReplyFormat};
use super::slots::compute_slot;
use super::topology::TopologyCache;
use super::user::{UserConnection, UserConnections};

/// Sends commands to whichever primary holds their key. Clones share their connections.
#[derive(Clone)]
pub(crate) struct Connector(Arc<Result<Connections, Failure>>);

struct Connections {
    pool: ConnectionPool,
    user_connections: UserConnections,
}

impl Connector {
    /// Does not connect yet. An invalid URL is reported on first use.
    pub fn new(endpoint: Endpoint) -> Self {
        Self::from_topology(TopologyCache::new(endpoint).map(Arc::new))
    }

    /// A connector with the same topology cache and connections of its own, so that the traffic of
    /// one cannot delay the other.
    pub fn separate(&self) -> Self {
        Self::from_topology(self.get_pool().map(|pool| pool.topology_cache.clone()))
    }

    fn from_topology(topology_cache: Result<Arc<TopologyCache>, Failure>) -> Self {
        Self(Arc::new(topology_cache.map(|topology_cache| Connections {
            pool: ConnectionPool::new(topology_cache.clone()),
            user_connections: UserConnections::new(topology_cache),
        })))
    }

    /// Runs a command, which must not block, on the primary that holds `key`.
    pub async fn send(&self, key: &str, command: &Cmd) -> Result<Value, Failure> {
        self.send_with_format(key, command, ReplyFormat::Value).await.map(Reply::into_value)
    }

    /// As [`Connector::send`], and decodes the reply as `format`.
    pub async fn send_with_format(
        &self,
        key: &str,
        command: &Cmd,
        format: ReplyFormat,
    ) -> Result<Reply, Failure> {
        let commands = EncodedCommands::from_command(command, format);
        let mut replies = self.send_encoded(key, &commands, None).await?;
        replies.results.pop().expect("there is a result for each command")
    }

    /// Runs commands for the slot of `key` in order, and returns a result for each, even for those
    /// marked `ignore`. The outer error applies to all of them.
    pub async fn send_all(
        &self,
        key: &str,
        commands: &Pipeline,
    ) -> Result<Vec<Result<Value, Failure>>, Failure> {
        let commands = EncodedCommands::from_pipeline(commands);
        Ok(self.send_encoded(key, &commands, None).await?.into_values())
    }

    /// As [`Connector::send_all`]. With `wait`, it then waits for replicas to acknowledge the writes.
    pub async fn send_encoded(
        &self,
        key: &str,
        commands: &EncodedCommands,
        wait: Option<ReplicaWait>,
    ) -> Result<PipelineReplies, Failure> {
        // Boxed, to keep the futures of callers small.
        Box::pin(PipelineRun::new(self.get_pool()?, key, commands, wait).run()).await
    }

    /// Waits until [`Connector::send_encoded`] with these arguments could start to write at once.
    pub async fn wait_until_writable(
        &self,
        key: &str,
        wait: Option<ReplicaWait>,
    ) -> Result<(), Failure> {
        let pool = self.get_pool()?;
        let shared = pool.get_for_key(key).await?;
        let Some(wait) = wait else { return shared.wait_until_writable(pool.timeout()).await };
        let timeout = wait.timeout.saturating_add(pool.timeout());
        pool.release_connection(pool.lease_connection(&shared, timeout).await?);
        Ok(())
    }

    /// A lower bound of the time since the Unix epoch on the primary that holds `key`, if known.
    pub async fn get_server_time(&self, key: &str) -> Result<Option<Duration>, Failure> {
        let pool = self.get_pool()?;
        let connection = pool.get_for_key(key).await?;
        let query_time = async { connection.query(&cmd("TIME"), pool.timeout()).await };
        connection.clock.get_time(query_time).await
    }

    /// Updates the estimate of the server's time from `id`, which `XADD key *` has just returned.
    pub fn record_generated_id(&self, key: &str, id: EntryId) {
        if let Some(connection) = self.get_pool().ok().and_then(|pool| pool.get_if_open(key)) {
            connection.clock.record_id(id);
        }
    }

    /// Opens a connection for the caller alone to the primary that holds `key`.
    pub async fn dedicated(&self, key: &str) -> Result<Dedicated, Failure> {
        let pool = self.get_pool()?;
        // The shared connection is opened first, so that in an outage callers share one attempt.
        let shared = pool.get_after_refresh(key).await?;
        let connection = pool.topology_cache.dial(&shared.address).await?;
        Ok(Dedicated::new(connection, pool.topology_cache.clone()))
    }

    /// Whether one command may name both keys.
    pub fn same_slot(&self, first_key: &str, second_key: &str) -> bool {
        !self.get_pool().is_ok_and(|pool| pool.topology_cache.is_cluster())
            || compute_slot(first_key) == compute_slot(second_key)
    }

    /// The keys of a type, such as `stream`, on all primaries, sorted and without duplicates.
    pub async fn scan(&self, key_type: &str) -> Result<Vec<Vec<u8>>, Failure> {
        let pool = self.get_pool()?;
        let mut keys = BTreeSet::new();
        for primary in pool.topology_cache.refresh_map().await?.list_primaries() {
            let connection = pool.get_for_address(&primary).await?;
            let mut cursor = 0;
            loop {
                let mut scan = cmd("SCAN");
                scan.arg(cursor).arg("COUNT").arg(1000).arg("TYPE").arg(key_type);
                let reply = connection.query(&scan, pool.timeout()).await?;
                let (next, page) = <(u64, Vec<Vec<u8>>)>::from_redis_value(reply)
                    .map_err(|_| Failure::unreadable(&primary, "SCAN"))?;
                keys.extend(page);
                cursor = next;
                if cursor == 0 {
                    break;
                }
            }
        }
        Ok(keys.into_iter().collect())
    }

    /// A connection for users' own commands. All calls share one, which nothing else uses.
    pub async fn user_connection(&self) -> Result<UserConnection, Failure> {
        self.get_connections()?.user_connections.get_connection().await
    }

    fn get_pool(&self) -> Result<&ConnectionPool, Failure> {
        Ok(&self.get_connections()?.pool)
    }

    fn get_connections(&self) -> Result<&Connections, Failure> {
        (*self.0).as_ref().map_err(Failure::clone)
    }
}
