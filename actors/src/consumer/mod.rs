//! The actors that take part in a consumer group for one subscription, on the runtime's thread.
//!
//! The `supervisor` joins the group through `membership` and starts a `member` for each consumer
//! name. The member keeps the lease, and supervises a `reader`, a `settler` and `recovery`. After a
//! fault or a panic in any of them all four stop, and the supervisor joins under the next name.

mod isolated_delivery;
mod member;
mod membership;
mod messages;
mod reader;
mod recovery;
mod replay_load;
mod retention;
mod session;
mod settler;
mod supervisor;

pub(crate) use retention::{apply_retention, run_retention};
pub(crate) use session::ConsumerContext;
pub(crate) use supervisor::supervise_member;
