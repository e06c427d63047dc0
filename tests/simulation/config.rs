//! The parameters of a round, and the protocol defects that it can inject.

/// The parameters of a round.
#[derive(Clone, Copy, Debug)]
pub struct RoundConfig {
    pub seed: u64,
    /// In a fault-free round calls are only delayed, and leases are too long to expire or to mask a
    /// missed wake-up.
    pub is_fault_free: bool,
    /// Whether the group has one instance, whose handler is a view that sometimes crashes.
    pub view: bool,
    /// Whether the group has one instance, with `per_instance()`.
    pub is_private: bool,
    pub stressors: Stressors,
    pub mutation: Option<Mutation>,
}

impl RoundConfig {
    pub fn new(seed: u64, is_fault_free: bool) -> Self {
        Self {
            seed,
            is_fault_free,
            view: false,
            is_private: false,
            stressors: Stressors::default(),
            mutation: None,
        }
    }

    pub fn has_one_instance(self) -> bool {
        self.view || self.is_private
    }

    pub fn with(self, mutation: Mutation) -> Self {
        Self { mutation: Some(mutation), ..self }
    }
}

/// Conditions that the product must tolerate without a repeat or a loss, in any round.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stressors {
    /// The futures of some seeks are dropped.
    pub cancels_seeks: bool,
    /// For some periods the store rejects calls that add data, as Redis does at `maxmemory`.
    pub rejects_writes: bool,
    /// Runs of consecutive entries fail at every attempt, which opens the circuit breaker.
    pub has_failing_runs: bool,
    /// `prefetch_bytes` is so small that entries are unloaded, and fetched again.
    pub has_small_prefetch: bool,
    /// Handlers publish follow-ups, some of them with the wrong partition count.
    pub has_follow_ups: bool,
}

impl Stressors {
    /// Enables each with a probability of one half.
    pub fn sample(seed: u64) -> Self {
        let mut rng = fastrand::Rng::with_seed(!seed);
        Self {
            cancels_seeks: rng.bool(),
            rejects_writes: rng.bool(),
            has_failing_runs: rng.bool(),
            has_small_prefetch: rng.bool(),
            has_follow_ups: rng.bool(),
        }
    }
}

/// A deliberate protocol defect, injected from outside the product.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mutation {
    /// A page is returned without its wake entry, as if the epoch had been read before the page.
    NoEpochStamp,
    /// The group's state reports that every member has confirmed.
    NoBarrier,
    /// A settlement applies regardless of its epoch token.
    NoSettlementFence,
    /// The given number of first calls of this kind panic, in each process.
    Panic(StoreCall, u32),
}

/// The store calls that the reader, the settler, recovery and the member depend on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StoreCall {
    Read,
    Settle,
    Claim,
    Promote,
    Join,
    Renew,
}
