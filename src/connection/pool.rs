//! The connections that a connector keeps to each primary.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use cuestream_actors::StoreError;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::address::Address;
use super::failure::Failure;
use super::multiplexed::Connection;
use super::single_flight::SingleFlight;
use super::topology::TopologyCache;

/// The maximum number of leased connections to one server, and so of idle ones.
const MAX_LEASES: usize = 16;

pub(super) struct ConnectionPool {
    pub topology_cache: Arc<TopologyCache>,
    nodes: Mutex<HashMap<Address, Arc<Node>>>,
}

struct Node {
    shared: SingleFlight<Arc<Connection>>,
    idle: Mutex<Vec<Arc<Connection>>>,
    lease_permits: Arc<Semaphore>,
}

/// A leased connection. Unless it is released it is closed, as it may still be blocked.
pub(super) struct ConnectionGuard {
    pub connection: Arc<Connection>,
    node: Arc<Node>,
    _permit: OwnedSemaphorePermit,
}

impl ConnectionPool {
    pub fn new(topology_cache: Arc<TopologyCache>) -> Self {
        Self { topology_cache, nodes: Mutex::default() }
    }

    pub fn timeout(&self) -> Duration {
        self.topology_cache.dialer.timeout
    }

    /// The shared connection to the primary of `key`.
    ///
    /// A failover may have closed the previous connection, so a new one is opened only after the
    /// topology has been refreshed.
    pub async fn get_for_key(&self, key: &str) -> Result<Arc<Connection>, Failure> {
        match self.get_if_open(key) {
            Some(connection) => Ok(connection),
            // Boxed, to keep the future small for the usual case.
            None => Box::pin(self.get_after_refresh(key)).await,
        }
    }

    pub fn get_if_open(&self, key: &str) -> Option<Arc<Connection>> {
        self.get_node(self.topology_cache.get_cached_map()?.get_primary(key)).get_if_open()
    }

    pub async fn get_after_refresh(&self, key: &str) -> Result<Arc<Connection>, Failure> {
        self.get_for_address(self.topology_cache.refresh_map().await?.get_primary(key)).await
    }

    pub async fn get_for_address(&self, address: &Address) -> Result<Arc<Connection>, Failure> {
        let (node, dial) = (self.get_node(address), self.topology_cache.dial(address));
        node.shared
            .get_or_init(|connection| connection.is_usable(), async { dial.await.map(Arc::new) })
            .await
    }

    /// Leases a connection to the server of `shared`, waiting up to `timeout` for a free one.
    pub async fn lease_connection(
        &self,
        shared: &Connection,
        timeout: Duration,
    ) -> Result<ConnectionGuard, Failure> {
        let (address, node) = (&shared.address, self.get_node(&shared.address));
        let _permit = tokio::select! {
            biased;
            Ok(permit) = node.lease_permits.clone().acquire_owned() => permit,
            () = shared.sleep(timeout) => return Err(StoreError::Refused(format!(
                "all {MAX_LEASES} connections to Redis at {address} that wait for replicas are busy; \
                 check the replicas, or send larger batches"
            ).into()).into()),
        };
        let idle =
            std::iter::from_fn(|| node.idle.lock().pop()).find(|connection| connection.is_usable());
        let connection = match idle {
            Some(connection) => connection,
            None => Arc::new(
                self.topology_cache
                    .dial(address)
                    .await
                    .inspect_err(|_| self.topology_cache.start_refresh())?,
            ),
        };
        Ok(ConnectionGuard { connection, node, _permit })
    }

    pub fn release_connection(&self, guard: ConnectionGuard) {
        if guard.connection.is_usable() {
            guard.node.idle.lock().push(guard.connection);
        } else {
            // The idle connections to this server have probably failed too.
            guard.node.idle.lock().clear();
            self.topology_cache.start_refresh();
        }
    }

    fn get_node(&self, address: &Address) -> Arc<Node> {
        let mut nodes = self.nodes.lock();
        if let Some(node) = nodes.get(address) {
            return node.clone();
        }
        // Addresses change over time, so remove those that are unused.
        nodes.retain(|_, node| Arc::strong_count(node) > 1 || node.get_if_open().is_some());
        let lease_permits = Arc::new(Semaphore::new(MAX_LEASES));
        let node = Arc::new(Node {
            shared: SingleFlight::default(),
            idle: Mutex::default(),
            lease_permits,
        });
        nodes.insert(address.clone(), node.clone());
        node
    }
}

impl Node {
    fn get_if_open(&self) -> Option<Arc<Connection>> {
        self.shared.get().filter(|connection| connection.is_usable())
    }
}
