//! Where the servers are and how to log in, as configured and as parsed.

use std::fmt;
use std::time::Duration;

use redis::{ConnectionAddr, IntoConnectionInfo};

use super::address::Address;
use super::failure::Failure;
use super::tls::Tls;

/// How the servers are arranged. It has no `Debug`, as URLs hold passwords.
#[derive(Clone)]
pub(crate) enum Topology {
    Standalone(String),
    Cluster(Vec<String>),
    Sentinel { urls: Vec<String>, service: String },
}

/// Everything needed to reach the servers.
#[derive(Clone)]
pub(crate) struct Endpoint {
    pub topology: Topology,
    pub tls: Tls,
    /// For the data servers. Overrides the URL's, which with Sentinel are for the sentinels.
    pub credentials: Option<Credentials>,
    /// Overrides the URL's.
    pub database: Option<i64>,
    /// How long to wait for a connection, and how long a server may be silent while a reply is due.
    pub timeout: Duration,
}

#[derive(Clone)]
pub(crate) struct Credentials {
    pub user: Option<String>,
    pub password: String,
}

/// The parameters of the handshake.
#[derive(Clone, Default)]
pub(super) struct Login {
    pub credentials: Option<Credentials>,
    pub database: i64,
    pub resp3: bool,
}

/// A server that a URL names.
#[derive(Clone)]
pub(super) struct Seed {
    pub address: Address,
    pub login: Login,
    encrypted: bool,
}

/// An endpoint whose URLs have been checked.
pub(super) struct ParsedEndpoint {
    /// Never empty.
    pub seeds: Vec<Seed>,
    /// For the data servers.
    pub login: Login,
    pub tls: Option<Tls>,
}

impl Endpoint {
    pub fn new(topology: Topology) -> Self {
        let timeout = Duration::from_secs(3);
        Self { topology, tls: Tls::default(), credentials: None, database: None, timeout }
    }

    pub(super) fn parse(&self) -> Result<ParsedEndpoint, Failure> {
        let reject = |text: &str| Err(Failure::misconfigured(text));
        let urls = match &self.topology {
            Topology::Standalone(url) => std::slice::from_ref(url),
            Topology::Cluster(urls) | Topology::Sentinel { urls, .. } => urls,
        };
        let seeds = urls.iter().enumerate().map(|(index, url)| {
            Seed::parse(url.trim()).map_err(|cause| {
                // The URL is never quoted: one that does not parse cannot be redacted.
                let subject = match urls.len() {
                    1 => "the Redis URL".into(),
                    count => format!("Redis URL {} of {count}", index + 1),
                };
                Failure::misconfigured(format!(
                    "{subject} {cause}; write redis://[user:password@]host[:port][/database], \
                     rediss://… for TLS or redis+unix:///path, and percent-encode the password"
                ))
            })
        });
        let mut seeds = seeds.collect::<Result<Vec<_>, _>>()?;
        let Some(first) = seeds.first() else {
            return reject("the list of Redis URLs is empty; give at least one");
        };
        if seeds.iter().any(|seed| seed.encrypted != first.encrypted) {
            return reject("only some of the Redis URLs use TLS; write rediss:// in all or none");
        }
        if !first.encrypted && self.tls.is_customised() {
            return reject(&format!(
                "TLS certificates are set, but the URL of {} is not encrypted; write rediss://",
                first.address
            ));
        }
        if self.timeout.is_zero() {
            return reject("the Redis timeout is zero, so no reply could arrive; raise it");
        }
        let tls = first.encrypted.then(|| self.tls.clone());

        let has_sentinels = matches!(self.topology, Topology::Sentinel { .. });
        let in_urls = seeds.iter().find_map(|seed| seed.login.credentials.clone());
        let login = Login {
            credentials: self.credentials.clone().or(in_urls.filter(|_| !has_sentinels)),
            database: self.database.unwrap_or(first.login.database),
            resp3: first.login.resp3,
        };
        // A sentinel has no databases.
        seeds.iter_mut().for_each(|seed| seed.login.database = 0);
        Ok(ParsedEndpoint { seeds, login, tls })
    }
}

impl Seed {
    fn parse(text: &str) -> Result<Self, &'static str> {
        let url = redis::parse_redis_url(text).ok_or("does not parse")?;
        // A bare `/`, `?` or `#` in a password would make the start of it parse as the host.
        let tail = [Some(url.path()), url.query(), url.fragment()];
        if !url.scheme().ends_with("unix") && tail.iter().flatten().any(|part| part.contains('@')) {
            return Err("has a `/`, `?` or `#` before its `@`");
        }
        let info = url.into_connection_info();
        let info = info.map_err(|_| "has an invalid host, database or option")?;
        let (address, encrypted) = match info.addr() {
            ConnectionAddr::Tcp(host, port) => (Address::Tcp(host.as_str().into(), *port), false),
            ConnectionAddr::TcpTls { host, port, insecure: false, .. } => {
                (Address::Tcp(host.as_str().into(), *port), true)
            }
            ConnectionAddr::Unix(path) => (Address::Unix(path.as_path().into()), false),
            _ => return Err("asks not to verify certificates (trust a private CA with `Tls::ca`)"),
        };
        let settings = info.redis_settings();
        let user = settings.username().map(str::to_owned);
        // A user without a password must not log in as the default user.
        let password = settings.password().or(user.as_ref().map(|_| ""));
        let login = Login {
            credentials: password.map(|password| Credentials { user, password: password.into() }),
            database: settings.db(),
            resp3: settings.protocol().supports_resp3(),
        };
        Ok(Self { address, login, encrypted })
    }
}

/// Lists the addresses, and no secret.
impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seeds = self.parse().map(|parsed| parsed.seeds).unwrap_or_default();
        let servers: Vec<_> = seeds.iter().map(|seed| seed.address.to_string()).collect();
        f.debug_struct("Endpoint").field("servers", &servers).finish_non_exhaustive()
    }
}
