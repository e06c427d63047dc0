//! The commands of `ack_and_execute` are not repeated, whatever becomes of their reply.

use cuestream::prelude::*;
use cuestream::redis;
use fixture::wait_until;

use crate::harness::TestHarness;

#[tokio::test]
async fn commands_that_failed_midway_are_not_repeated_after_a_lost_reply() {
    for is_private in [false, true] {
        let harness = TestHarness::new();
        harness.publish(1..=10_000);
        harness.run(&["SET", "text", "no number"]);
        let setup =
            harness.setup().with(|stream| if is_private { stream.per_instance() } else { stream });
        let setup = setup.with_handler(|job| {
            let failing_key = if job.n == 5000 { "text" } else { "others" };
            HandlerOutcome::ack_and_execute(redis::pipe().incr("total", job.n).incr(failing_key, 1))
        });
        harness.proxy.lose_reply_with("only those before it were applied");
        let instance = setup.start().await;
        harness.wait_for_injected_fault().await;

        let group = RedisBroker::standalone(harness.server.url())
            .group(&harness.key, instance.health().group.name());
        instance.app.caught_up().await.unwrap();
        wait_until("every outcome to be settled", async || instance.health().held == 0).await;
        let letters = group.dead_letters(DeadLetterFilter::all()).collect().await.unwrap();
        assert_eq!(Vec::from_iter(letters.iter().map(|letter| letter.id.millis())), [5000]);
        assert_eq!(
            harness.server.query::<(u64, u64)>(&["MGET", "total", "others"]),
            (50_005_000, 9999)
        );
        assert_eq!(harness.keys("*:failures"), [""; 0]);
    }
}
