//! Error replies that say that a command did not run, and where or when to retry it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::address::Address;
use super::failure::{self, Failure};
use super::multiplexed::Connection;
use super::pool::ConnectionPool;
use super::resp::Reply;

const MIN_BACKOFF: Duration = Duration::from_millis(5);
const MAX_BACKOFF: Duration = Duration::from_millis(200);
/// How many redirects are followed without a backoff. More may be a redirect loop.
const IMMEDIATE_REDIRECTS: u32 = 2;

#[derive(PartialEq, Eq)]
pub(super) enum Redirect {
    /// The slot has a new primary.
    Moved(Address),
    /// The slot is migrating, and this command's keys are already on the target.
    Ask(Address),
    /// The server is loading, or the command's keys are on both sides of a migration.
    TryAgain,
    /// The cluster is down, perhaps until a failover ends.
    ClusterDown,
    /// The server has become a replica.
    ReadOnly,
}

impl Redirect {
    pub fn from_reply(reply: &Reply, server: &Address) -> Option<Self> {
        let error = reply.as_error()?;
        let parse_target = || {
            let (_slot, target) = error.details()?.split_once(' ')?;
            let (host, port) = target.rsplit_once(':')?;
            Some(server.resolve_peer(host, port.parse().ok()?))
        };
        match failure::get_code(error) {
            "MOVED" => parse_target().map(Self::Moved),
            "ASK" => parse_target().map(Self::Ask),
            "TRYAGAIN" | "LOADING" => Some(Self::TryAgain),
            "CLUSTERDOWN" => Some(Self::ClusterDown),
            "READONLY" => Some(Self::ReadOnly),
            _ => None,
        }
    }
}

/// Redirect state (MOVED, ASK, TRYAGAIN) of one request.
pub(super) struct RedirectState<'a> {
    pool: &'a ConnectionPool,
    key: &'a str,
    first_redirect_at: Option<Instant>,
    /// The redirect that is being followed.
    redirect: Option<Redirect>,
    redirect_count: u32,
}

impl<'a> RedirectState<'a> {
    pub fn new(pool: &'a ConnectionPool, key: &'a str) -> Self {
        Self { pool, key, first_redirect_at: None, redirect: None, redirect_count: 0 }
    }

    /// The shared connection to the server to try next.
    pub async fn get_connection(&self) -> Result<Arc<Connection>, Failure> {
        match &self.redirect {
            Some(Redirect::Moved(target) | Redirect::Ask(target)) => {
                self.pool.get_for_address(target).await
            }
            Some(Redirect::ReadOnly) => self.pool.get_after_refresh(self.key).await,
            _ => self.pool.get_for_key(self.key).await,
        }
    }

    /// Whether commands must be preceded by `ASKING`.
    pub fn is_asking(&self) -> bool {
        matches!(self.redirect, Some(Redirect::Ask(_)))
    }

    /// Targets the key's own primary again.
    pub fn reset_target(&mut self) {
        self.redirect = None;
    }

    /// Applies a `redirect` that `connection` returned, after any backoff. Returns false if the
    /// request should fail instead.
    pub async fn follow_redirect(&mut self, redirect: Redirect, connection: &Connection) -> bool {
        let topology_cache = &self.pool.topology_cache;
        let has_target = matches!(redirect, Redirect::Moved(_) | Redirect::Ask(_));
        if matches!(redirect, Redirect::Moved(_) | Redirect::ClusterDown) {
            topology_cache.start_refresh();
        }
        // One refresh is enough: a replica may stay a replica permanently.
        let is_read_only = redirect == Redirect::ReadOnly;
        if (is_read_only && self.redirect == Some(Redirect::ReadOnly))
            || (has_target && !topology_cache.is_cluster())
        {
            return false;
        }
        let started = *self.first_redirect_at.get_or_insert_with(Instant::now);
        if self.redirect_count >= IMMEDIATE_REDIRECTS || !(has_target || is_read_only) {
            let backoff = (MIN_BACKOFF * (1 << self.redirect_count.min(8))).min(MAX_BACKOFF);
            if started.elapsed() + backoff > self.pool.timeout() {
                return false;
            }
            connection.sleep(backoff).await;
        }
        self.redirect_count += 1;
        self.redirect = Some(redirect);
        true
    }
}
