//! Authenticates, and validates the version, mode and role of the server.
//!
//! `HELLO` reports all three, and unlike `INFO` and `ROLE` no ACL can forbid it.

use std::collections::HashMap;
use std::time::Duration;

use redis::{Cmd, FromRedisValue, ServerError, Value, cmd};

use super::address::Address;
use super::endpoint::Login;
use super::failure::{self, Failure};
use super::multiplexed::Connection;
use super::resp::ReplyFormat;

const MIN_VERSION: (u32, u32) = (6, 2);

/// The kind of server that the configuration specifies.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ServerKind {
    Standalone,
    ClusterNode,
    Sentinel,
    /// The server that a sentinel named.
    Primary,
}

/// What a server reports about itself. A proxy may report nothing, and is then accepted.
#[derive(Default)]
struct Identity {
    version: String,
    mode: String,
    role: String,
}

pub(super) enum HandshakeError {
    /// The connection closed before a reply arrived.
    Transport(Failure),
    /// The server refused the login, or is not of the expected kind.
    Rejected(Failure),
}

pub(super) async fn perform_handshake(
    connection: &Connection,
    login: &Login,
    expected: ServerKind,
) -> Result<(), HandshakeError> {
    let server = &connection.address;
    if let Some(credentials) = &login.credentials {
        let mut auth = cmd("AUTH");
        auth.arg(&credentials.user).arg(&credentials.password);
        let reply = send_step(connection, &auth).await?;
        reply.map_err(|error| classify_rejection(server, &error, get_login_hint(expected)))?;
    }
    let identity = query_identity(connection, login, expected).await?;
    identity.validate_server(server, expected).map_err(HandshakeError::Rejected)?;
    if login.database != 0 {
        let hint = "check the database number, and that the user may run SELECT";
        let reply = send_step(connection, cmd("SELECT").arg(login.database)).await?;
        reply.map_err(|error| classify_rejection(server, &error, hint))?;
    }
    Ok(())
}

async fn query_identity(
    connection: &Connection,
    login: &Login,
    expected: ServerKind,
) -> Result<Identity, HandshakeError> {
    match send_step(connection, cmd("HELLO").arg(if login.resp3 { 3 } else { 2 })).await? {
        Ok(reply) => Ok(Identity::from_hello(reply)),
        // Before 6.0 there is no HELLO.
        Err(error) if failure::quote_reply(&error).contains("unknown command") => {
            let reply = send_step(connection, &cmd("INFO")).await?;
            Ok(reply.map(Identity::from_info).unwrap_or_default())
        }
        Err(error) => {
            Err(classify_rejection(&connection.address, &error, get_login_hint(expected)))
        }
    }
}

/// Has no timeout of its own, as the dialer limits the duration of the whole handshake.
async fn send_step(
    connection: &Connection,
    command: &Cmd,
) -> Result<Result<Value, ServerError>, HandshakeError> {
    let reply = connection.send_command(command, ReplyFormat::Value, Duration::MAX).await;
    match reply.map_err(HandshakeError::Transport)?.into_value() {
        Value::ServerError(error) => Ok(Err(error)),
        value => Ok(Ok(value)),
    }
}

fn get_login_hint(expected: ServerKind) -> &'static str {
    match expected {
        ServerKind::Sentinel => "check the user name and the password in the sentinel's URL",
        ServerKind::Primary => {
            "check the broker's user name and password (those in the URLs are for the sentinels)"
        }
        ServerKind::Standalone | ServerKind::ClusterNode => "check the user name and the password",
    }
}

fn classify_rejection(server: &Address, error: &ServerError, hint: &str) -> HandshakeError {
    let text = failure::quote_reply(error);
    let is_transient = matches!(error.code(), "BUSY" | "LOADING" | "MASTERDOWN" | "TRYAGAIN")
        || text.contains("max number of clients");
    let wrap = |message| failure::wrap_reply(message, error);
    let failure = if is_transient {
        Failure::unreachable(wrap(format!(
            "Redis at {server} is not accepting connections: {text}"
        )))
    } else if error.code() == "NOAUTH" {
        Failure::misconfigured(wrap(format!("Redis at {server} requires a password; {hint}")))
    } else {
        Failure::misconfigured(wrap(format!("Redis at {server} replied {text}; {hint}")))
    };
    HandshakeError::Rejected(Failure { code: Some(error.code().into()), ..failure })
}

impl Identity {
    fn from_hello(reply: Value) -> Self {
        let mut fields = HashMap::<String, Value>::from_redis_value(reply).unwrap_or_default();
        let mut field = |name| {
            let text = fields.remove(name).and_then(|value| String::from_redis_value(value).ok());
            text.unwrap_or_default()
        };
        Self { version: field("version"), mode: field("mode"), role: field("role") }
    }

    fn from_info(reply: Value) -> Self {
        let text = String::from_redis_value(reply).unwrap_or_default();
        let field = |name| {
            text.lines().find_map(|line| line.strip_prefix(name)).unwrap_or_default().to_owned()
        };
        Self { version: field("redis_version:"), mode: field("redis_mode:"), role: field("role:") }
    }

    fn is_too_old(&self) -> bool {
        let mut parts = self.version.split('.').map_while(|part| part.parse::<u32>().ok());
        parts.next().zip(parts.next()).is_some_and(|version| version < MIN_VERSION)
    }

    fn validate_server(&self, server: &Address, expected: ServerKind) -> Result<(), Failure> {
        let reject_kind = |kind: &str, constructor: &str| {
            Err(Failure::misconfigured(format!(
                "Redis at {server} is {kind}; connect to it with `RedisBroker::{constructor}`"
            )))
        };
        match (self.mode.as_str(), expected) {
            // A sentinel holds no data, so any version is accepted.
            ("sentinel", ServerKind::Sentinel) => Ok(()),
            ("sentinel", _) => reject_kind("a sentinel", "sentinel"),
            ("cluster", ServerKind::Standalone | ServerKind::Sentinel | ServerKind::Primary) => {
                reject_kind("a cluster node", "cluster")
            }
            ("standalone", ServerKind::Sentinel) => reject_kind("not a sentinel", "standalone"),
            _ if self.is_too_old() => Err(Failure::misconfigured(format!(
                "the server at {server} is Redis {}; upgrade to Redis {}.{} or later, or Valkey",
                self.version, MIN_VERSION.0, MIN_VERSION.1
            ))),
            (_, ServerKind::Primary) if matches!(self.role.as_str(), "replica" | "slave") => {
                Err(Failure::unreachable(format!(
                    "the sentinels name {server} as the primary, but it is a replica; \
                     a failover may be in progress"
                )))
            }
            _ => Ok(()),
        }
    }
}
