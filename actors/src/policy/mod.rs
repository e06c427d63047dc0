//! Pure rules and small state machines, with no clock or store of their own.

pub(crate) mod circuit_breaker;
pub(crate) mod prefetch;
mod replays;
pub(crate) mod restarts;
mod retention;
mod retry;
pub(crate) mod seek;
mod settings;
pub(crate) mod snapshots;
pub(crate) mod takeover;
pub(crate) mod write_backoff;

pub use replays::AckHistory;
pub use retention::Retention;
pub use retry::*;
pub use settings::*;
pub use snapshots::SnapshotPolicy;
