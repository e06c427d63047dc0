//! A connection for users' own commands, in the terms of the `redis` crate.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use cuestream_actors::{Cause, StoreError, runtime};
use redis::aio::ConnectionLike;
use redis::cluster::ClusterClient;
use redis::cluster_async::ClusterConnection;
use redis::io::tcp::TcpSettings;
use redis::{
    Cmd, ErrorKind, IntoConnectionInfo, Pipeline, ProtocolVersion, RedisConnectionInfo, RedisError,
    RedisFuture, RedisResult, ServerErrorKind, Value,
};
use tokio::sync::oneshot;

use super::address::Address;
use super::dialer::create_keepalive;
use super::driver::Request;
use super::failure::Failure;
use super::pool::ConnectionPool;
use super::resp::{Reply, ReplyFormat};
use super::single_flight::SingleFlight;
use super::topology::TopologyCache;

/// A user's command may be slow, or block on purpose.
const USER_COMMAND_TIMEOUT: Duration = Duration::from_secs(60);

/// Takes commands for any key. It follows a failover, and reconnects when it is next used.
///
/// On a cluster it is the `redis` crate's client, which may resend a command whose connection
/// dropped.
#[derive(Clone)]
pub(crate) struct UserConnection(Route);

#[derive(Clone)]
enum Route {
    Primary(Arc<ConnectionPool>),
    Cluster(ClusterConnection),
}

/// Opens a connector's [`UserConnection`] when it is first needed.
pub(super) struct UserConnections {
    pool: Arc<ConnectionPool>,
    cluster: SingleFlight<ClusterConnection>,
}

impl UserConnections {
    pub fn new(topology_cache: Arc<TopologyCache>) -> Self {
        Self {
            pool: Arc::new(ConnectionPool::new(topology_cache)),
            cluster: SingleFlight::default(),
        }
    }

    pub async fn get_connection(&self) -> Result<UserConnection, Failure> {
        let topology_cache = &self.pool.topology_cache;
        Ok(UserConnection(if topology_cache.is_cluster() {
            let open = open_cluster(topology_cache.clone());
            Route::Cluster(self.cluster.get_or_init(|_| true, open).await?)
        } else {
            self.pool.get_for_key("").await?;
            Route::Primary(self.pool.clone())
        }))
    }
}

async fn open_cluster(topology_cache: Arc<TopologyCache>) -> Result<ClusterConnection, Failure> {
    // The topology is refreshed first, as that distinguishes a misconfiguration from an outage.
    let map = topology_cache.refresh_map().await?;
    // Naming the library to the server would need a permission of its own.
    let unnamed = RedisConnectionInfo::default().set_skip_set_lib_name();
    let members = map.members.iter().filter_map(|member| match member {
        Address::Tcp(host, port) => {
            let node = (host.to_string(), *port).into_connection_info().ok()?;
            Some(node.set_redis_settings(unnamed.clone()))
        }
        Address::Unix(_) => None,
    });
    let (login, dialer) = (&topology_cache.login, &topology_cache.dialer);
    let mut builder = ClusterClient::builder(members)
        .tcp_settings(TcpSettings::default().set_nodelay(true).set_keepalive(create_keepalive()))
        .connection_timeout(dialer.timeout)
        .response_timeout(USER_COMMAND_TIMEOUT.max(dialer.timeout))
        .database_id(login.database)
        .use_protocol(if login.resp3 { ProtocolVersion::RESP3 } else { ProtocolVersion::RESP2 });
    if let Some(credentials) = &login.credentials {
        builder = builder.password(&credentials.password);
        if let Some(user) = &credentials.user {
            builder = builder.username(user);
        }
    }
    if let Some(tls) = &dialer.tls {
        builder = builder.certs(tls.to_redis_certificates());
    }
    async { builder.build()?.get_async_connection().await }.await.map_err(|error| {
        let server = map.get_primary("");
        let message = format!("cannot connect to the Redis cluster at {server}: {error}");
        Failure::unreachable(Cause::new(message, error))
    })
}

impl ConnectionLike for UserConnection {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        match &self.0 {
            Route::Primary(pool) => Box::pin(async move {
                let reply_count = usize::from(!command.is_no_response());
                let mut values =
                    send_bytes(pool, command.get_packed_command(), reply_count).await?;
                Ok(values.pop().unwrap_or(Value::Nil))
            }),
            Route::Cluster(cluster) => {
                let (mut cluster, command) = (cluster.clone(), command.clone());
                Box::pin(run_cancellable(async move { cluster.req_packed_command(&command).await }))
            }
        }
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        commands: &'a Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        match &self.0 {
            Route::Primary(pool) => Box::pin(send_pipeline(pool, commands, offset, count)),
            Route::Cluster(cluster) => {
                let (mut cluster, commands) = (cluster.clone(), commands.clone());
                Box::pin(run_cancellable(async move {
                    cluster.req_packed_commands(&commands, offset, count).await
                }))
            }
        }
    }

    fn get_db(&self) -> i64 {
        match &self.0 {
            Route::Primary(pool) => pool.topology_cache.login.database,
            Route::Cluster(cluster) => cluster.get_db(),
        }
    }
}

/// Runs `request` on the shared thread, as the `redis` crate's timers need tokio and the caller may
/// have none. Drops `request` if the caller is cancelled.
async fn run_cancellable<T: Send + 'static>(
    request: impl Future<Output = RedisResult<T>> + Send + 'static,
) -> RedisResult<T> {
    let (_cancel_on_drop, cancelled) = oneshot::channel::<()>();
    let task = async move {
        tokio::select! {
            biased;
            _ = cancelled => Err(io::Error::from(io::ErrorKind::Interrupted).into()),
            result = request => result,
        }
    };
    runtime::shared().run(task).await
}

async fn send_bytes(
    pool: &ConnectionPool,
    bytes: Vec<u8>,
    reply_count: usize,
) -> RedisResult<Vec<Value>> {
    let (format, timeout) = (ReplyFormat::Value, USER_COMMAND_TIMEOUT.max(pool.timeout()));
    let request = Request { bytes: bytes.into(), reply_count, format, timeout };
    let replies = pool.get_for_key("").await?.send_request(request).await?;
    Ok(replies.into_iter().map(Reply::into_value).collect())
}

/// Returns the `count` replies that follow the first `offset`.
async fn send_pipeline(
    pool: &ConnectionPool,
    commands: &Pipeline,
    offset: usize,
    count: usize,
) -> RedisResult<Vec<Value>> {
    let mut skipped = send_bytes(pool, commands.get_packed_pipeline(), offset + count).await?;
    let values = skipped.split_off(offset);
    // In a transaction these are the replies to queueing, which explain why EXEC ran nothing.
    match skipped.into_iter().find_map(|value| value.extract_error().err()) {
        Some(error) if commands.is_transaction() => {
            let kind = ServerErrorKind::ExecAbort.into();
            Err((kind, "the transaction was aborted", error.to_string()).into())
        }
        _ => Ok(values),
    }
}

impl From<Failure> for RedisError {
    fn from(failure: Failure) -> Self {
        match failure.error {
            StoreError::Misconfigured(text) => {
                (ErrorKind::InvalidClientConfig, "Redis is misconfigured", text.to_string()).into()
            }
            StoreError::Interrupted(text) => {
                io::Error::new(io::ErrorKind::ConnectionAborted, text).into()
            }
            unsent => io::Error::new(io::ErrorKind::ConnectionRefused, unsent).into(),
        }
    }
}
