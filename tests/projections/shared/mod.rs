//! The tests that run on both databases.

mod applying;
mod chaos;
mod failures;
pub mod harness;
mod history;
mod instances;
mod resets;
mod retention;

use super::database;
