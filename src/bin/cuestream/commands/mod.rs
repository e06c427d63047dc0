//! The commands. Each file has a command's arguments, logic and output.

pub mod dead_letters;
pub mod delete;
pub mod groups;
pub mod history;
pub mod pause;
pub mod pending;
pub mod publish;
pub mod read;
pub mod seek;
pub mod snapshots;
pub mod top;
pub mod trim;
