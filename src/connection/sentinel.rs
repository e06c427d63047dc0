//! Queries one sentinel for the primary.

use std::collections::HashMap;

use redis::{FromRedisValue, Value, cmd};

use super::dialer::Dialer;
use super::endpoint::Seed;
use super::failure::Failure;
use super::handshake::ServerKind;
use super::multiplexed::Connection;
use super::primary_tracker::PrimaryReport;

/// One sentinel, and the connection to it.
pub(super) struct SentinelClient {
    sentinel: Seed,
    service: String,
    connection: Option<Connection>,
}

impl SentinelClient {
    pub fn new(sentinel: &Seed, service: &str) -> Self {
        Self { sentinel: sentinel.clone(), service: service.into(), connection: None }
    }

    pub async fn query_primary(&mut self, dialer: &Dialer) -> Result<PrimaryReport, Failure> {
        let (Seed { address, login, .. }, service) = (&self.sentinel, &self.service);
        let connection = match self.connection.take().filter(Connection::is_usable) {
            Some(connection) => connection,
            None => dialer.dial(address, login, ServerKind::Sentinel).await?,
        };
        let connection = &*self.connection.insert(connection);
        let query = async |subcommand| {
            connection.query(cmd("SENTINEL").arg(subcommand).arg(service), dialer.timeout).await
        };
        // During a failover, MASTER has the new epoch but still the old address.
        let (details, primary) =
            futures_util::future::join(query("MASTER"), query("GET-MASTER-ADDR-BY-NAME")).await;
        let unreadable = || Failure::unreadable(address, "SENTINEL");
        let primary = Option::<(String, u16)>::from_redis_value(primary?);
        let (host, port) = primary.map_err(|_| unreadable())?.ok_or_else(|| {
            Failure::misconfigured(format!(
                "the sentinel at {address} has no service {service:?}; use a name that \
                 SENTINEL MASTERS lists"
            ))
        })?;
        let epoch = parse_config_epoch(details?).ok_or_else(unreadable)?;
        Ok(PrimaryReport { primary: address.resolve_peer(&host, port), epoch })
    }
}

fn parse_config_epoch(details: Value) -> Option<u64> {
    let mut details = HashMap::<String, Value>::from_redis_value(details).ok()?;
    u64::from_redis_value(details.remove("config-epoch")?).ok()
}
