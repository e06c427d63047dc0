//! Connections to a standalone server, a cluster or a Sentinel service, behind one [`Connector`].
//!
//! A command is sent again only when a server has replied that it did not run it, and is never
//! sent if its caller is cancelled first. The timeout limits silence, not the duration of a
//! transfer. Sockets and timers are on the shared thread, so every method here can be awaited from
//! any thread or executor.
//!
//! Each row imports only from itself and from the rows below it.
//!
//! | Module | Job |
//! |---|---|
//! | `connector`, `dedicated`, `user` | Shared connections, blocking reads, users' own commands |
//! | `pipeline`, `redirect` | Following redirects in order |
//! | `pool` | The connections to each primary |
//! | `topology`, `slots`, `single_flight` | Which primary holds a key |
//! | `sentinel`, `primary_tracker` | Following a Sentinel failover |
//! | `dialer`, `handshake` | Opening a connection and validating its server |
//! | `multiplexed`, `driver`, `queue`, `clock` | One open connection |
//! | `request`, `resp` | Encoded commands, and decoding replies |
//! | `failure`, `endpoint`, `address`, `tls` | Errors and configuration |

mod address;
mod clock;
mod connector;
mod dedicated;
mod dialer;
mod driver;
mod endpoint;
mod failure;
mod handshake;
mod multiplexed;
mod pipeline;
mod pool;
mod primary_tracker;
mod queue;
mod redirect;
mod request;
mod resp;
mod sentinel;
mod single_flight;
mod slots;
#[cfg(test)]
mod tests;
mod tls;
mod topology;
mod user;

pub(crate) use connector::Connector;
pub(crate) use dedicated::Dedicated;
pub(crate) use endpoint::{Credentials, Endpoint, Topology};
pub(crate) use failure::Failure;
pub(crate) use pipeline::ReplicaWait;
pub(crate) use queue::{Queued, RequestQueue};
pub(crate) use request::{CommandEncoder, EncodedCommands};
pub(crate) use resp::{EntryLimits, Reply, ReplyFormat, StreamRecords};
pub(crate) use slots::hash_tag;
pub use tls::Tls;
