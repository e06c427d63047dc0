//! Trusted authorities and the client certificate.

use std::fmt;
use std::sync::Arc;

use cuestream_actors::Cause;
use tokio_rustls::rustls::crypto::{CryptoProvider, ring};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

/// Certificates for `rediss://` URLs.
///
/// The server's certificate is always verified, by default against the system's roots. Setting
/// either option with a URL that is not `rediss://` is an error, so nothing is sent in the clear
/// by mistake.
///
/// The cryptography is that of the rustls provider that the application has installed, or else ring.
#[derive(Clone, Default)]
pub struct Tls {
    ca: Option<Vec<u8>>,
    identity: Option<redis::ClientTlsConfig>,
}

impl Tls {
    /// Trusts the authorities in this PEM text, in place of the system's.
    #[must_use]
    pub fn ca(mut self, pem: impl AsRef<[u8]>) -> Self {
        self.ca = Some(pem.as_ref().to_vec());
        self
    }

    /// Presents a client certificate: its chain and its private key, both as PEM text.
    #[must_use]
    pub fn identity(mut self, certificate: impl AsRef<[u8]>, key: impl AsRef<[u8]>) -> Self {
        let (client_cert, client_key) = (certificate.as_ref().to_vec(), key.as_ref().to_vec());
        self.identity = Some(redis::ClientTlsConfig { client_cert, client_key });
        self
    }

    pub(super) fn is_customised(&self) -> bool {
        self.ca.is_some() || self.identity.is_some()
    }

    /// It may read the system's roots from disk.
    pub(super) fn build_client_config(&self) -> Result<ClientConfig, Cause> {
        let provider = CryptoProvider::get_default().cloned();
        let provider = provider.unwrap_or_else(|| Arc::new(create_ring_provider()));
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| {
                Cause::new(format!("the installed crypto provider is unusable: {error}"), error)
            })?
            .with_root_certificates(self.load_roots()?);
        let Some(identity) = &self.identity else { return Ok(builder.with_no_client_auth()) };
        let chain = parse_certificates(&identity.client_cert, "Tls::identity")?;
        // The parser's own error may quote the key.
        let key = PrivateKeyDer::from_pem_slice(&identity.client_key)
            .map_err(|_| "`Tls::identity` was given no private key in PEM form")?;
        builder.with_client_auth_cert(chain, key).map_err(|error| {
            let message =
                format!("the certificate and key of `Tls::identity` do not match: {error}");
            Cause::new(message, error)
        })
    }

    fn load_roots(&self) -> Result<RootCertStore, String> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &self.ca {
            Some(pem) => parse_certificates(pem, "Tls::ca")?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        if roots.is_empty() {
            return Err("there is no authority's certificate to verify the server with; \
                        install the system's, or give a valid one to `Tls::ca`"
                .into());
        }
        Ok(roots)
    }

    /// The same settings for the `redis` crate's own connections, which need a global provider.
    pub(super) fn to_redis_certificates(&self) -> redis::TlsCertificates {
        // Fails, and changes nothing, if the application has installed one.
        let _ = create_ring_provider().install_default();
        redis::TlsCertificates { client_tls: self.identity.clone(), root_cert: self.ca.clone() }
    }
}

#[allow(deprecated, reason = "ring has no post-quantum key exchange, but it builds anywhere")]
fn create_ring_provider() -> CryptoProvider {
    ring::default_provider()
}

fn parse_certificates(pem: &[u8], option: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    let parsed = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>();
    parsed.ok().filter(|all| !all.is_empty()).ok_or_else(|| {
        format!("`{option}` was given no certificate in PEM form; pass the file's contents")
    })
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls")
            .field("own_ca", &self.ca.is_some())
            .field("identity", &self.identity.is_some())
            .finish()
    }
}
