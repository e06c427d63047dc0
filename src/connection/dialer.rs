//! Opens a connection: the socket, TLS, then the handshake.

use std::error::Error;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use cuestream_actors::Cause;
use redis::io::tcp::socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;
use tokio::sync::OnceCell;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::{self, pki_types::ServerName};

use super::address::Address;
use super::endpoint::Login;
use super::failure::Failure;
use super::handshake::{self, HandshakeError, ServerKind};
use super::multiplexed::Connection;
use super::tls::Tls;

/// The most unsent bytes that the kernel buffers. By default it takes megabytes, which hides the
/// progress of a slow link from the timeout, and puts requests beyond cancellation.
#[cfg(any(target_os = "linux", target_os = "android"))]
const MAX_UNSENT_BYTES: u32 = 64 << 10;

pub(super) struct Dialer {
    pub tls: Option<Tls>,
    pub timeout: Duration,
    tls_connector: OnceCell<TlsConnector>,
}

/// Frequent enough that gateways do not drop an idle connection.
pub(super) fn create_keepalive() -> TcpKeepalive {
    TcpKeepalive::new().with_time(Duration::from_secs(30))
}

impl Dialer {
    pub fn new(tls: Option<Tls>, timeout: Duration) -> Self {
        Self { tls, timeout, tls_connector: OnceCell::new() }
    }

    /// Opens a connection, driven by the current runtime, which must be the shared thread's.
    pub async fn dial(
        &self,
        server: &Address,
        login: &Login,
        expected: ServerKind,
    ) -> Result<Connection, Failure> {
        let tls_connector = self.get_tls_connector(server).await?;
        let attempt = async {
            let connection = open_socket(server, tls_connector).await;
            let connection = connection.map_err(|error| classify_error(server, error))?;
            match handshake::perform_handshake(&connection, login, expected).await {
                Ok(()) => Ok(connection),
                Err(HandshakeError::Rejected(failure)) => Err(failure),
                Err(HandshakeError::Transport(failure)) => {
                    Err(classify_error(server, extract_io_error(&failure)))
                }
            }
        };
        tokio::time::timeout(self.timeout, attempt).await.unwrap_or_else(|_| {
            let message = format!("no answer within {:?}", self.timeout);
            Err(classify_error(server, io::Error::new(io::ErrorKind::TimedOut, message)))
        })
    }

    async fn get_tls_connector(&self, server: &Address) -> Result<Option<&TlsConnector>, Failure> {
        let Some(tls) = &self.tls else { return Ok(None) };
        let build = || async {
            let tls = tls.clone();
            let config = tokio::task::spawn_blocking(move || tls.build_client_config()).await;
            let config = config.map_err(|error| Cause::new(error.to_string(), error))?;
            config.map(|config| Arc::new(config).into())
        };
        let built: Result<_, Cause> = self.tls_connector.get_or_try_init(build).await;
        built.map(Some).map_err(|cause| {
            let message = format!("cannot use TLS with Redis at {server}: {cause}");
            Failure::misconfigured(Cause::new(message, cause))
        })
    }
}

async fn open_socket(
    address: &Address,
    tls_connector: Option<&TlsConnector>,
) -> io::Result<Connection> {
    match address {
        Address::Tcp(host, port) => {
            let socket = TcpStream::connect((&**host, *port)).await?;
            socket.set_nodelay(true)?;
            SockRef::from(&socket).set_tcp_keepalive(&create_keepalive())?;
            // Some sandboxes lack the option, and the connection works without it.
            #[cfg(any(target_os = "linux", target_os = "android"))]
            let _ = SockRef::from(&socket).set_tcp_notsent_lowat(MAX_UNSENT_BYTES);
            let Some(tls_connector) = tls_connector else {
                return Ok(Connection::new(address.clone(), socket));
            };
            let name = ServerName::try_from(host.to_string()).map_err(io::Error::other)?;
            Ok(Connection::new(address.clone(), tls_connector.connect(name, socket).await?))
        }
        #[cfg(unix)]
        Address::Unix(path) => {
            Ok(Connection::new(address.clone(), tokio::net::UnixStream::connect(path).await?))
        }
        #[cfg(not(unix))]
        Address::Unix(_) => Err(io::ErrorKind::Unsupported.into()),
    }
}

fn get_tls_error(error: &io::Error) -> Option<&rustls::Error> {
    error.get_ref()?.downcast_ref()
}

/// A copy of the error that closed a connection. In TLS 1.3 a server rejects a client certificate
/// only after the TLS handshake, so that alert arrives in place of the first reply.
fn extract_io_error(failure: &Failure) -> io::Error {
    let Some(error) = failure.source().and_then(|source| source.downcast_ref::<io::Error>()) else {
        return io::Error::other(failure.clone());
    };
    match get_tls_error(error) {
        Some(tls_error) => io::Error::new(error.kind(), tls_error.clone()),
        None => io::Error::new(error.kind(), error.to_string()),
    }
}

fn classify_error(server: &Address, error: io::Error) -> Failure {
    let message = match get_tls_error(&error) {
        Some(rustls::Error::InvalidCertificate(_)) => format!(
            "cannot trust Redis at {server}: {error}; connect by a name that its certificate \
             lists, and give a private authority's certificate to `Tls::ca`"
        ),
        Some(rustls::Error::AlertReceived(_)) => format!(
            "Redis at {server} rejected the TLS handshake ({error}); if it requires a client \
             certificate, give one that it trusts to `Tls::identity`"
        ),
        Some(_) => format!(
            "TLS with Redis at {server} failed: {error}; if that port has no TLS, write redis://"
        ),
        None => {
            let message = format!(
                "cannot connect to Redis at {server}: {error}; check that it is running, and the \
                 URL's host, port and scheme (rediss:// for TLS)"
            );
            return Failure::unreachable(Cause::new(message, error));
        }
    };
    Failure::misconfigured(Cause::new(message, error))
}
