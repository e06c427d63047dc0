//! The retry and delivery counts of an entry.

/// How often an entry has been tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Attempt {
    /// How many attempts have failed. Zero on the first, and again on a replay.
    pub retries: u32,
    /// Redis's delivery count, which increases when the entry is taken over from a crashed consumer.
    pub deliveries: u32,
}
