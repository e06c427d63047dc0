//! A whole program needs only the prelude, serde and tokio.

use cuestream::prelude::*;

#[derive(serde::Deserialize)]
struct Reading {
    storm: bool,
}

#[subscriber(RedisStream::new("readings").group("pager"))]
async fn page(reading: &Reading, Ctx(seeker): Ctx<keys::SeekHandle>) -> HandlerOutcome {
    if reading.storm && seeker.seek(RedisGroupPosition::end()).await.is_err() {
        return HandlerOutcome::retry();
    }
    HandlerOutcome::ack()
}

#[expect(dead_code, reason = "it must compile, and must not reach a server that is not the test's")]
#[tokio::main]
async fn main() -> cuestream::Result<()> {
    App::new("plant", RedisBroker::standalone("redis://127.0.0.1")).include(page).run().await
}

#[tokio::test]
async fn the_first_programs_handler_skips_the_backlog() {
    let broker = RedisBroker::in_memory();
    let readings = [false, true, true, true].map(|storm| serde_json::json!({ "storm": storm }));
    broker.publisher("readings").publish_batch(&readings).await.unwrap();
    let app = App::new("plant", broker).include(page).start().await.unwrap();
    app.caught_up().await.unwrap();
    app.shutdown().await.unwrap();
    assert_eq!(app.health().subscriptions[0].counts.handled, 2);
}
