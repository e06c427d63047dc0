//! Inspection and administration of groups and streams.

mod dead_letters;
mod deletion;
mod group;
mod handled;
mod info;
mod pausing;
mod range;
mod snapshots;
mod stream;
mod trimming;

pub use dead_letters::{DeadLetter, DeadLetterFilter, DeadLetters};
pub use deletion::DeletePlan;
pub use group::Group;
pub use info::{ConsumerInfo, GroupInfo};
pub use range::EntryRange;
pub use stream::{Stream, StreamEntry};
pub use trimming::{RetentionHolder, TrimPlan};
