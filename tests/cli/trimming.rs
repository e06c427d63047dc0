//! `trim`.

use cuestream::actix::{Actor, Context, Handler};
use cuestream::prelude::*;

use crate::support::{TestEnvironment, orders};

#[tokio::test]
async fn only_entries_that_every_group_has_acked_are_trimmed_unless_forced() {
    let env = TestEnvironment::with_backlog();
    env.run_redis_command("XGROUP CREATE orders audit $");
    env.run_redis_command("XREADGROUP GROUP billing one COUNT 6 STREAMS orders >");
    env.run_redis_command("XACK orders billing 1-0 2-0 3-0 5-0");
    let trim = async |options: &str| env.cli.run(&format!("trim orders {options}")).await;

    trim("--before 5-0 --yes")
        .await
        .assert_exit(4, &[r#""billing" of stream "orders" needs entry 4-0"#]);
    trim("--before 4-0 --dry-run").await.assert_exit(0, &["Selected 3 entries"]);
    trim("--before 4-0").await.assert_exit(4, &["no terminal"]);
    assert_eq!(env.fetch_info().await["length"], 10);
    trim("--before 4-0 --yes").await.assert_exit(0, &["Removed 3 entries"]);
    trim("--keep 2 --yes").await.assert_exit(4, &["--force"]);
    trim("--keep 2 --force --yes").await.assert_exit(0, &["Removed 5 entries"]);
    trim("--keep 50").await.assert_exit(0, &["Selected 0 entries"]);
    assert_eq!(env.cli.run_json_single("export orders --limit 1").await["id"], "9-0");
}

#[tokio::test]
async fn a_trim_by_time_keeps_the_newer_entries() {
    let env = TestEnvironment::new();
    env.publish_minutes_ago(&[3000, 2000, 5]).await;
    assert_eq!(
        env.cli.run_json_single("trim orders --before '1 day ago' --yes").await["removed"],
        2
    );
    assert_eq!(env.cli.run_json_single("export orders").await["fields"]["_payload"], "5");
}

#[tokio::test]
async fn a_view_is_protected_from_trims_skips_and_redrives() {
    struct View;

    impl Actor for View {
        type Context = Context<Self>;
    }

    impl Handler<Delivery<u32>> for View {
        type Result = HandlerOutcome;

        fn handle(&mut self, _: Delivery<u32>, _: &mut Context<Self>) -> HandlerOutcome {
            HandlerOutcome::ack()
        }
    }

    let env = TestEnvironment::with_backlog();
    let view = Subscription::actor(orders(), || View).start_at(RedisGroupPosition::beginning());
    let app = App::new("shop", env.broker.clone()).include(view).start().await.unwrap();
    app.caught_up().await.unwrap();
    for command in
        ["trim orders --keep 5", "seek orders billing --to 5-0", "dead redrive orders billing"]
    {
        env.cli.run(&format!("{command} --yes")).await.assert_exit(4, &["view"]);
    }
    app.shutdown().await.unwrap();
}
