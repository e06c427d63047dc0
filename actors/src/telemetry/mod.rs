//! Events, health and metrics.

mod event;
mod health;
mod reporter;

pub use event::*;
pub use health::*;
pub use reporter::*;
