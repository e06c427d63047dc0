//! The connection options. None takes a password, which `ps` would show.

use std::path::{Path, PathBuf};
use std::time::Duration;

use cuestream::{RedisBroker, Tls};

use crate::error::{CliResult, ExitStatus};
use crate::position;

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// redis://[user:password@]host[:port][/database], rediss://… for TLS, or redis+unix:///path.
    /// Separate several nodes or sentinels by commas. Default: redis://127.0.0.1
    #[arg(long, global = true, env = "REDIS_URL", hide_env_values = true)]
    url: Option<String>,
    /// The URLs are nodes of a Redis Cluster
    #[arg(long, global = true, env = "CUESTREAM_CLUSTER", conflicts_with = "sentinel")]
    #[arg(value_parser = clap::builder::BoolishValueParser::new())]
    cluster: bool,
    /// The URLs are sentinels, which monitor the primary under this name
    #[arg(long, global = true, env = "CUESTREAM_SENTINEL", value_name = "SERVICE")]
    sentinel: Option<String>,
    /// The ACL user that REDIS_PASSWORD or --password-file belongs to
    #[arg(long, global = true, env = "REDIS_USERNAME")]
    user: Option<String>,
    /// A file with the data servers' password. Default: the variable REDIS_PASSWORD, or the URL's
    #[arg(long, global = true, value_name = "FILE")]
    password_file: Option<PathBuf>,
    /// Trust the certificate authorities in this PEM file, instead of the system's
    #[arg(long, global = true, env = "CUESTREAM_TLS_CA", value_name = "FILE")]
    tls_ca: Option<PathBuf>,
    /// Present the client certificate in this PEM file
    #[arg(long, global = true, env = "CUESTREAM_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// That certificate's private key, if it is in another file
    #[arg(long, global = true, env = "CUESTREAM_TLS_KEY", value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// The services' key_prefix(..), if they set one
    #[arg(long, global = true, env = "CUESTREAM_KEY_PREFIX", value_name = "PREFIX")]
    key_prefix: Option<String>,
    /// The timeout for a connection or a reply
    #[arg(long, global = true, default_value = "3s", value_parser = position::parse_duration)]
    timeout: Duration,
}

impl Connection {
    pub fn build_broker(&self) -> CliResult<RedisBroker> {
        let urls = split_urls(get_non_empty(&self.url).unwrap_or("127.0.0.1"));
        let mut broker = match (get_non_empty(&self.sentinel), &urls[..]) {
            (Some(service), _) => RedisBroker::sentinel(urls, service),
            (None, _) if self.cluster => RedisBroker::cluster(urls),
            (None, [url]) => RedisBroker::standalone(url),
            (None, _) => {
                return Err(ExitStatus::Usage
                    .with_message("several URLs need --cluster or --sentinel SERVICE"));
            }
        };
        match (get_non_empty(&self.user), self.read_password()?) {
            (user, Some(password)) => {
                broker = broker.credentials(user.unwrap_or("default"), password)
            }
            (Some(_), None) => {
                return Err(ExitStatus::Usage
                    .with_message("--user needs REDIS_PASSWORD or --password-file"));
            }
            (None, None) => {}
        }
        if let Some(prefix) = get_non_empty(&self.key_prefix) {
            broker = broker.key_prefix(prefix);
        }
        Ok(broker.tls(self.load_tls()?).timeout(self.timeout))
    }

    fn read_password(&self) -> CliResult<Option<String>> {
        Ok(match &self.password_file {
            Some(file) => Some(
                read_option_file("--password-file", file)?.trim_end_matches(['\r', '\n']).into(),
            ),
            None => std::env::var("REDIS_PASSWORD").ok().filter(|password| !password.is_empty()),
        })
    }

    fn load_tls(&self) -> CliResult<Tls> {
        let mut tls = Tls::default();
        if let Some(ca) = &self.tls_ca {
            tls = tls.ca(read_option_file("--tls-ca", ca)?);
        }
        match (&self.tls_cert, &self.tls_key) {
            (Some(certificate), key) => {
                let chain = read_option_file("--tls-cert", certificate)?;
                Ok(tls.identity(
                    chain,
                    read_option_file("--tls-key", key.as_ref().unwrap_or(certificate))?,
                ))
            }
            (None, Some(_)) => Err(ExitStatus::Usage.with_message("--tls-key needs --tls-cert")),
            (None, None) => Ok(tls),
        }
    }
}

/// An empty environment variable counts as unset.
fn get_non_empty(option: &Option<String>) -> Option<&str> {
    option.as_deref().map(str::trim).filter(|value| !value.is_empty())
}

fn read_option_file(option: &str, file: &Path) -> CliResult<String> {
    // The path is omitted, as a secret may have been passed by mistake.
    let text = std::fs::read_to_string(file).map_err(|error| {
        ExitStatus::Usage.caused_by(format!("cannot read the file of {option}"), &error)
    })?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

/// Splits a list at its commas, but not at those of a password. `host:port` is short for a URL.
fn split_urls(list: &str) -> Vec<String> {
    let mut urls: Vec<String> = Vec::new();
    let mut pieces = list.split(',');
    while let Some(piece) = pieces.next() {
        let mut url = piece.trim_start().to_owned();
        let same_url = pieces.clone().take_while(|piece| !piece.contains("://"));
        let credentials_end = same_url.enumerate().filter(|(_, piece)| piece.contains('@')).last();
        for piece in pieces.by_ref().take(credentials_end.map_or(0, |(index, _)| index + 1)) {
            url = format!("{url},{piece}");
        }
        // A bare host takes the scheme of the previous URL.
        let scheme = urls.last().and_then(|url| url.split_once("://")).map_or("redis", |url| url.0);
        match url.trim() {
            "" => {}
            url if url.contains(":/") => urls.push(url.into()),
            host => urls.push(format!("{scheme}://{host}")),
        }
    }
    urls
}

#[test]
fn a_list_of_urls_is_not_split_within_a_password() {
    assert_eq!(
        split_urls("redis://:a,b@one, redis://:c,,d@two,"),
        ["redis://:a,b@one", "redis://:c,,d@two"]
    );
    assert_eq!(split_urls("rediss://one:1,two:2"), ["rediss://one:1", "rediss://two:2"]);
    assert_eq!(split_urls("one:1"), ["redis://one:1"]);
}
