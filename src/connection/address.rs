//! The address of one server.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Address {
    Tcp(Arc<str>, u16),
    Unix(Arc<Path>),
}

impl Address {
    /// An address that this server reported. Servers omit a host that is the same as their own.
    pub fn resolve_peer(&self, host: &str, port: u16) -> Self {
        match (host, self) {
            ("" | "?", Self::Tcp(own_host, _)) => Self::Tcp(own_host.clone(), port),
            _ => Self::Tcp(host.trim_matches(['[', ']']).into(), port),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(host, port) if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp(host, port) => write!(f, "{host}:{port}"),
            Self::Unix(path) => path.display().fmt(f),
        }
    }
}
