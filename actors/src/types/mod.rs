//! Ids, positions, entries, outcomes and errors. This module imports no other.

mod change;
mod commands;
mod copy;
mod entry;
mod error;
mod fields;
mod id;
mod outcome;
mod position;
mod seek;
mod snapshot;
mod store_error;

pub use change::*;
pub use commands::*;
pub use copy::*;
pub use entry::*;
pub use error::*;
pub use fields::*;
pub use id::*;
pub use outcome::*;
pub use position::*;
pub use seek::*;
pub use snapshot::*;
pub use store_error::*;
