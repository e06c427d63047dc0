//! State that is built from a stream stays exact while processes and servers fail.
//!
//! `CHAOS_SEED`, `CHAOS_ENTRIES` and `CHAOS_FAULTS` choose the run, as for the other chaos test.

mod effects;
mod replica;
mod views;

/// The seed, the number of entries and the number of faults.
fn read_run_size(entry_count: u64, fault_count: u64) -> (fastrand::Rng, u64, u64) {
    use crate::chaos::read_variable;

    let rng = fastrand::Rng::with_seed(read_variable("CHAOS_SEED", 1));
    (rng, read_variable("CHAOS_ENTRIES", entry_count), read_variable("CHAOS_FAULTS", fault_count))
}
