//! The broker: connection settings, and the source of publishers and admin handles.

use std::fmt;
use std::sync::{Arc, LazyLock, OnceLock};
use std::time::Duration;

use actix::Addr;
use cuestream_actors::{Cursor, GroupId};
use parking_lot::Mutex;
use redis::IntoConnectionInfo;

use super::cursor_registry::CursorRegistry;
use crate::codec::Encode;
use crate::connection::{Connector, Credentials, Endpoint, Topology};
use crate::store::{Backend, Keys, MemoryStore, RedisStore, Replication};
use crate::{Group, IntoStream, Publisher, RedisPool, Stream, Tls};

/// The host and the process id, which a group's history names by default.
pub(crate) static PROCESS: LazyLock<String> = LazyLock::new(|| {
    format!("{}-{}", gethostname::gethostname().to_string_lossy(), std::process::id())
});

/// The Redis deployment that holds the streams. It connects on first use, and clones share their
/// connections.
///
/// A URL is `redis://[user:password@]host[:port][/database]`, `rediss://…` for TLS, or
/// `redis+unix:///path`. Add `?protocol=resp3` for RESP3.
#[derive(Clone)]
#[must_use]
pub struct RedisBroker {
    backend_config: BackendConfig,
    shared: Arc<SharedState>,
}

#[derive(Clone)]
enum BackendConfig {
    Memory(MemoryStore),
    Redis(Arc<RedisConfig>),
}

#[derive(Clone)]
struct RedisConfig {
    endpoint: Endpoint,
    /// The database number in the first URL.
    url_database: i64,
    keys: Keys,
    replication: Option<Replication>,
}

#[derive(Default)]
struct SharedState {
    backend: OnceLock<Arc<dyn Backend>>,
    cursors: Mutex<CursorRegistry>,
}

impl RedisBroker {
    /// One server.
    pub fn standalone(url: impl Into<String>) -> Self {
        Self::redis(Topology::Standalone(url.into()))
    }

    /// A Redis Cluster, discovered through any of these nodes.
    pub fn cluster(urls: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self::redis(Topology::Cluster(urls.into_iter().map(Into::into).collect()))
    }

    /// The primary that these sentinels monitor as `service`. Credentials in the URLs are for the
    /// sentinels; give the data servers' with [`credentials`](Self::credentials).
    pub fn sentinel(
        urls: impl IntoIterator<Item = impl Into<String>>,
        service: impl Into<String>,
    ) -> Self {
        let urls = urls.into_iter().map(Into::into).collect();
        Self::redis(Topology::Sentinel { urls, service: service.into() })
    }

    /// Streams in this process's memory, which last as long as a clone of the broker does. The
    /// connection settings below have no effect on it.
    pub fn in_memory() -> Self {
        Self {
            backend_config: BackendConfig::Memory(MemoryStore::default()),
            shared: Arc::default(),
        }
    }

    fn redis(topology: Topology) -> Self {
        let keys = Keys { prefix: "cuestream".into(), namespace: String::new() };
        let first_url = match &topology {
            Topology::Standalone(url) => Some(url),
            Topology::Cluster(urls) | Topology::Sentinel { urls, .. } => urls.first(),
        };
        // An invalid URL is reported on first use.
        let url_info = first_url.and_then(|url| url.trim().into_connection_info().ok());
        let url_database = url_info.map_or(0, |info| info.redis_settings().db());
        let config = RedisConfig {
            endpoint: Endpoint::new(topology),
            url_database,
            keys,
            replication: None,
        };
        Self { backend_config: BackendConfig::Redis(Arc::new(config)), shared: Arc::default() }
    }

    fn configure(mut self, change: impl FnOnce(&mut RedisConfig)) -> Self {
        if let BackendConfig::Redis(config) = &mut self.backend_config {
            change(Arc::make_mut(config));
            self.shared = Arc::default();
        }
        self
    }

    /// The ACL user and password for the data servers, instead of the URL's. Without ACLs, the
    /// user is `"default"`.
    pub fn credentials(self, user: impl Into<String>, password: impl Into<String>) -> Self {
        let credentials = Credentials { user: Some(user.into()), password: password.into() };
        self.configure(|config| config.endpoint.credentials = Some(credentials))
    }

    /// The database number, instead of the URL's.
    pub fn database(self, number: u32) -> Self {
        self.configure(|config| config.endpoint.database = Some(number.into()))
    }

    /// Certificates for `rediss://` URLs. By default the server's is checked against the system's
    /// roots.
    pub fn tls(self, tls: Tls) -> Self {
        self.configure(|config| config.endpoint.tls = tls)
    }

    /// How long a connection attempt may take, and how long the server may be silent while a reply
    /// is expected. Default: 3 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.configure(|config| config.endpoint.timeout = timeout)
    }

    /// The prefix of cuestream's auxiliary keys for each stream. Every instance and tool must
    /// use the same prefix. Default: `cuestream`. Braces, which would select the hash
    /// slot, become parentheses.
    pub fn key_prefix(self, prefix: impl AsRef<str>) -> Self {
        self.configure(|config| {
            config.keys.prefix = prefix.as_ref().replace('{', "(").replace('}', ")")
        })
    }

    /// Makes each publish, seek, pause and resume wait until this many replicas have it, and fail
    /// if they do not within `wait`. The write is not rolled back then.
    pub fn wait_for_replicas(self, replicas: usize, wait: Duration) -> Self {
        self.configure(|config| config.replication = Some(Replication { replicas, wait }))
    }

    pub(crate) fn namespace(self, namespace: String) -> Self {
        self.configure(|config| config.keys.namespace = namespace)
    }

    /// Publishes values of `T` to `stream`.
    pub fn publisher<T>(&self, stream: impl IntoStream<Codec: Encode<T>>) -> Publisher<T> {
        Publisher::new(self.backend().clone(), stream.into_stream())
    }

    /// A group, to seek or inspect. It need not be subscribed to here, and is never created.
    pub fn group(&self, stream: impl AsRef<str>, name: impl AsRef<str>) -> Group {
        let id = GroupId::new(stream.as_ref(), name.as_ref());
        let cursor = self.shared.cursors.lock().get_or_launch(&id, || self.launch_cursor(&id));
        Group::new(self.backend().clone(), id, cursor)
    }

    pub(crate) fn launch_cursor(&self, group: &GroupId) -> Addr<Cursor> {
        Cursor::launch(self.backend().clone(), group.clone(), &PROCESS)
    }

    /// A stream, to read or trim without a group.
    pub fn stream(&self, key: impl Into<String>) -> Stream {
        Stream::new(self.backend().clone(), key.into())
    }

    /// Every stream's key, in order. This scans all keys incrementally.
    pub async fn streams(&self) -> crate::Result<Vec<String>> {
        self.backend().list_streams().await.map_err(crate::Error::store(&"listing streams"))
    }

    /// A connection for your own commands.
    pub fn pool(&self) -> RedisPool {
        let database = match &self.backend_config {
            BackendConfig::Memory(_) => 0,
            BackendConfig::Redis(config) => config.endpoint.database.unwrap_or(config.url_database),
        };
        RedisPool::new(self.backend().clone(), database)
    }

    #[doc(hidden)]
    pub fn backend(&self) -> &Arc<dyn Backend> {
        self.shared.backend.get_or_init(|| match &self.backend_config {
            BackendConfig::Memory(store) => Arc::new(store.clone()),
            BackendConfig::Redis(config) => {
                let RedisConfig { endpoint, keys, replication, .. } = RedisConfig::clone(config);
                Arc::new(RedisStore::new(Connector::new(endpoint), keys, replication))
            }
        })
    }
}

/// Prints the server addresses, and no credentials.
impl fmt::Debug for RedisBroker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.backend_config {
            BackendConfig::Memory(_) => f.write_str("RedisBroker(in memory)"),
            BackendConfig::Redis(config) => {
                f.debug_tuple("RedisBroker").field(&config.endpoint).finish()
            }
        }
    }
}
