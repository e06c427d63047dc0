//! The cached map from keys to primaries, and its refresh.

use std::sync::{Arc, Once, Weak};
use std::time::Duration;

use cuestream_actors::runtime;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use redis::cmd;
use tokio::time::{Instant, sleep, sleep_until};

use super::address::Address;
use super::dialer::Dialer;
use super::endpoint::{Endpoint, Login, ParsedEndpoint, Seed, Topology};
use super::failure::Failure;
use super::handshake::ServerKind;
use super::multiplexed::Connection;
use super::primary_tracker::PrimaryTracker;
use super::sentinel::SentinelClient;
use super::single_flight::SingleFlight;
use super::slots::{SlotMap, deduplicate};

/// The minimum time between refreshes, however many callers fail.
const MIN_REFRESH_INTERVAL: Duration = Duration::from_millis(50);
/// How often each sentinel is queried. Unlike a subscription to `+switch-master`, polling misses
/// nothing across a reconnect, and has the result before the other replicas are reconfigured.
const SENTINEL_POLL_INTERVAL: Duration = Duration::from_millis(200);
/// The delay after a query to a sentinel has failed.
const SENTINEL_RETRY_DELAY: Duration = Duration::from_secs(1);
/// The delay before the next server is queried too, so that an unresponsive one costs little.
const HEDGE_DELAY: Duration = Duration::from_millis(100);

/// Shared by a connector and those that were separated from it.
pub(super) struct TopologyCache {
    pub dialer: Dialer,
    /// For the data servers.
    pub login: Login,
    /// With Sentinel, which server is the primary.
    pub primary_tracker: PrimaryTracker,
    sentinel_polling: Once,
    topology: Topology,
    seeds: Vec<Seed>,
    map: SingleFlight<Arc<SlotMap>>,
    next_refresh_at: Mutex<Option<Instant>>,
}

impl TopologyCache {
    pub fn new(endpoint: Endpoint) -> Result<Self, Failure> {
        let ParsedEndpoint { seeds, login, tls } = endpoint.parse()?;
        Ok(Self {
            dialer: Dialer::new(tls, endpoint.timeout),
            login,
            primary_tracker: PrimaryTracker::default(),
            sentinel_polling: Once::new(),
            topology: endpoint.topology,
            seeds,
            map: SingleFlight::default(),
            next_refresh_at: Mutex::default(),
        })
    }

    pub fn is_cluster(&self) -> bool {
        matches!(self.topology, Topology::Cluster(_))
    }

    /// The last map that was found, which may be out of date.
    pub fn get_cached_map(&self) -> Option<Arc<SlotMap>> {
        self.map.get()
    }

    /// Refreshes the map. Falls back to the cached one if no server responds.
    pub async fn refresh_map(self: &Arc<Self>) -> Result<Arc<SlotMap>, Failure> {
        match self.join_refresh().await {
            Err(failure) if !failure.is_misconfigured() => self.get_cached_map().ok_or(failure),
            found => found,
        }
    }

    /// Refreshes the map in the background, without delaying keys whose primary is healthy.
    pub fn start_refresh(self: &Arc<Self>) {
        drop(self.join_refresh());
    }

    /// Opens a connection to a data server, on the shared thread.
    pub fn dial(
        self: &Arc<Self>,
        address: &Address,
    ) -> impl Future<Output = Result<Connection, Failure>> + use<> {
        let expected = match self.topology {
            Topology::Standalone(_) => ServerKind::Standalone,
            Topology::Cluster(_) => ServerKind::ClusterNode,
            Topology::Sentinel { .. } => ServerKind::Primary,
        };
        let (this, address) = (self.clone(), address.clone());
        runtime::shared().run(async move {
            let connection = this.dialer.dial(&address, &this.login, expected).await?;
            if expected == ServerKind::Primary {
                this.primary_tracker.register_connection(connection)
            } else {
                Ok(connection)
            }
        })
    }

    fn join_refresh(
        self: &Arc<Self>,
    ) -> impl Future<Output = Result<Arc<SlotMap>, Failure>> + use<> {
        let (this, is_fixed) = (self.clone(), matches!(self.topology, Topology::Standalone(_)));
        self.map
            .get_or_init(move |_| is_fixed, async move { this.discover_map().await.map(Arc::new) })
    }

    async fn discover_map(self: &Arc<Self>) -> Result<SlotMap, Failure> {
        let next_refresh_at = *self.next_refresh_at.lock();
        if let Some(deadline) = next_refresh_at {
            sleep_until(deadline).await;
        }
        *self.next_refresh_at.lock() = Some(Instant::now() + MIN_REFRESH_INTERVAL);

        match &self.topology {
            Topology::Standalone(_) => Ok(SlotMap::single(self.seeds[0].address.clone())),
            Topology::Cluster(_) => {
                let members =
                    self.get_cached_map().map(|map| map.members.clone()).unwrap_or_default();
                let seeds = self.seeds.iter().map(|seed| seed.address.clone());
                let nodes = deduplicate(seeds.chain(members));
                race_queries(nodes.iter().map(|node| self.query_slots(node)).collect()).await
            }
            Topology::Sentinel { service, .. } => {
                let create_clients =
                    || self.seeds.iter().map(|seed| SentinelClient::new(seed, service));
                let query =
                    async |mut client| self.query_sentinel(&mut client).await.map(SlotMap::single);
                let map = race_queries(create_clients().map(query).collect()).await?;
                self.sentinel_polling.call_once(|| {
                    for client in create_clients() {
                        tokio::spawn(Self::poll_sentinel(Arc::downgrade(self), client));
                    }
                });
                Ok(map)
            }
        }
    }

    /// Records the sentinel's report, and returns the primary according to all reports.
    async fn query_sentinel(&self, client: &mut SentinelClient) -> Result<Address, Failure> {
        let report = client.query_primary(&self.dialer).await?;
        Ok(self.primary_tracker.record_report(report, Instant::now().into_std()))
    }

    /// Runs until the cache is dropped.
    async fn poll_sentinel(cache: Weak<Self>, mut client: SentinelClient) {
        let mut delay = SENTINEL_POLL_INTERVAL;
        loop {
            sleep(delay).await;
            let Some(cache) = cache.upgrade() else { return };
            delay = match cache.query_sentinel(&mut client).await {
                Ok(_) => SENTINEL_POLL_INTERVAL,
                Err(failure) => {
                    tracing::debug!("a sentinel did not report the primary: {failure}");
                    SENTINEL_RETRY_DELAY
                }
            };
        }
    }

    async fn query_slots(&self, node: &Address) -> Result<SlotMap, Failure> {
        let connection = self.dialer.dial(node, &self.login, ServerKind::ClusterNode).await?;
        let reply = connection.query(cmd("CLUSTER").arg("SLOTS"), self.dialer.timeout).await;
        let reply = reply.map_err(|failure| {
            // Judged by this reply, not by the mode: some proxies are standalone yet serve slots.
            if !failure.to_string().contains("cluster support disabled") {
                return failure;
            }
            Failure::misconfigured(format!(
                "Redis at {node} is not a cluster node; connect to it with \
                 `RedisBroker::standalone`"
            ))
        })?;
        SlotMap::parse(&reply, node).ok_or_else(|| {
            Failure::unreachable(format!(
                "the cluster node at {node} reports no slots; check that the cluster has formed"
            ))
        })
    }
}

/// Returns the first success. Otherwise it prefers a misconfiguration, which is more informative.
async fn race_queries(
    mut queries: Vec<impl Future<Output = Result<SlotMap, Failure>>>,
) -> Result<SlotMap, Failure> {
    // In a new order each time, so that a server with a stale view does not always win.
    fastrand::shuffle(&mut queries);
    let mut in_flight = FuturesUnordered::new();
    let mut reported: Option<Failure> = None;
    loop {
        in_flight.extend(queries.pop());
        tokio::select! {
            answer = in_flight.next() => match answer {
                Some(Ok(map)) => return Ok(map),
                Some(Err(failure)) => {
                    reported = reported.filter(Failure::is_misconfigured).or(Some(failure.mark_unsent()));
                }
                None => return Err(reported.expect("an endpoint has at least one server")),
            },
            () = sleep(HEDGE_DELAY), if !queries.is_empty() => {}
        }
    }
}
