//! The contract between the two stores: a generated sequence of calls gets the same replies, and
//! leaves the same state, in memory and on Redis.
//!
//! `CUESTREAM_CONTRACT_SEQUENCES` is the number of sequences (default 30). Each has its index as
//! its seed.

mod call;
mod generator;
mod normalize;
mod subject;

use std::sync::Arc;

use cuestream::__store::Backend;
use cuestream_actors::GroupId;

use crate::{connect_redis_store, create_memory_store, read_variable};
use call::Call;
use generator::Generator;
use subject::{ServerFeatures, Subject};

const RANDOM_CALL_COUNT: usize = 70;

#[tokio::test]
async fn generated_call_sequences_have_the_same_results_on_both_stores() {
    let server = fixture::Server::start();
    let redis = connect_redis_store(&server);
    let features = ServerFeatures { counts_removals: server.version() >= (7, 0) };
    let mut mismatches = Vec::new();
    for seed in 0..read_variable("CUESTREAM_CONTRACT_SEQUENCES", 30) {
        mismatches.extend(run_sequence(&redis, features, seed).await.err());
    }
    assert!(mismatches.is_empty(), "{}", mismatches.join("\n\n"));
}

async fn run_sequence(
    redis: &Arc<dyn Backend>,
    features: ServerFeatures,
    seed: u64,
) -> Result<(), String> {
    let group = GroupId::new(&format!("stream-{seed}"), "group");
    let mut comparison = Comparison {
        memory: Subject::new(create_memory_store(), group.clone(), features),
        redis: Subject::new(redis.clone(), group, features),
        transcript: format!("seed {seed}\n"),
    };
    let mut generator = Generator::new(seed);
    for call in generator.generate_setup() {
        comparison.apply(&call).await?;
    }
    for _ in 0..RANDOM_CALL_COUNT {
        let call = generator.generate_call(&comparison.memory.take_snapshot().await);
        comparison.apply(&call).await?;
    }
    for call in generator.generate_drain() {
        comparison.apply(&call).await?;
    }
    if !generator.has_untracked_reads {
        comparison.compare_losses(features)?;
    }
    comparison.apply(&Call::Destroy).await
}

struct Comparison {
    memory: Subject,
    redis: Subject,
    /// The calls so far, for the failure message.
    transcript: String,
}

impl Comparison {
    async fn apply(&mut self, call: &Call) -> Result<(), String> {
        let (expected, actual) = (self.memory.apply(call).await, self.redis.apply(call).await);
        self.transcript += &format!("{call:?}\n");
        self.compare("the replies", &expected, &actual)?;
        let (expected, actual) =
            (self.memory.take_snapshot().await, self.redis.take_snapshot().await);
        self.compare("the states", &format!("{expected:?}"), &format!("{actual:?}"))
    }

    fn compare(&self, description: &str, memory: &str, redis: &str) -> Result<(), String> {
        if memory == redis {
            return Ok(());
        }
        Err(format!("{}{description} differ\nmemory: {memory}\nRedis:  {redis}", self.transcript))
    }

    /// The in-memory store counts a loss at the trim. Redis infers it from `entries-read`, possibly
    /// only when the cursor reaches the end of the stream, so only the totals are comparable. Where
    /// it has no count it reports an unknown loss, and 6.2 never has one.
    fn compare_losses(&self, features: ServerFeatures) -> Result<(), String> {
        let (expected, actual) = (self.memory.losses, self.redis.losses);
        let is_exact = features.counts_removals && !actual.has_unknown;
        if !is_exact && actual.count <= expected.count {
            return Ok(());
        }
        self.compare("the losses", &format!("{expected:?}"), &format!("{actual:?}"))
    }
}
