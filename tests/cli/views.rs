//! `snapshots`, `delete`, and how the other commands show a view.

use std::collections::BTreeMap;

use cuestream::actix::{Actor, Context, Handler};
use cuestream::prelude::*;
use serde_json::json;

use crate::support::*;

#[derive(Default)]
struct Totals(BTreeMap<u32, u32>);

impl Actor for Totals {
    type Context = Context<Self>;
}

impl Handler<Delivery<u32>> for Totals {
    type Result = HandlerOutcome;

    fn handle(&mut self, number: Delivery<u32>, _: &mut Context<Self>) -> HandlerOutcome {
        *self.0.entry(*number % 2).or_default() += *number;
        HandlerOutcome::ack()
    }
}

impl Snapshot for Totals {
    type State = BTreeMap<u32, u32>;
    const VERSION: u32 = 4;

    fn save_state(&self) -> Self::State {
        self.0.clone()
    }

    fn restore_state(&mut self, state: Self::State) {
        self.0 = state;
    }
}

async fn start_view(env: &TestEnvironment) -> Running {
    let view = Subscription::actor(orders(), Totals::default)
        .view()
        .snapshots(SnapshotPolicy::default().every_entries(1000));
    let app = App::new("shop", env.broker.clone()).include(view).start().await.unwrap();
    app.caught_up().await.unwrap();
    app
}

/// The view has snapshots of 4 and of 6 entries.
async fn create_environment() -> TestEnvironment {
    let env = TestEnvironment::new();
    for numbers in [1..=4, 5..=6] {
        env.publish(numbers).await;
        start_view(&env).await.shutdown().await.unwrap();
    }
    env
}

#[tokio::test]
async fn snapshots_are_listed_shown_and_deleted() {
    let env = create_environment().await;
    let rows = env.cli.run_json("snapshots list orders billing").await;
    assert_eq!(get_column(&rows, "entry_count"), [4, 6]);
    env.cli
        .run("snapshots list orders billing")
        .await
        .assert_exit(0, &["VERSION STATE ENTRIES", "4 ok 6"]);
    env.cli
        .run("snapshots show orders billing")
        .await
        .assert_exit(0, &["Version 4 Entries 6", "of orders"]);
    let [older, newer] = [&rows[0]["id"], &rows[1]["id"]];
    assert_eq!(
        env.cli.run_json_single(&format!("snapshots show orders billing {older} --state")).await,
        json!({ "0": 6, "1": 4 })
    );
    env.cli.run("snapshots show orders billing 1").await.assert_exit(3, &["no snapshot 1"]);

    let delete = async |options: String| {
        env.cli.run(&format!("snapshots delete orders billing {options}")).await
    };
    delete(format!("{older}")).await.assert_exit(4, &["no terminal"]);
    delete(format!("{older} --yes")).await.assert_exit(0, &["Deleted 1 snapshot"]);
    delete(format!("{newer} --yes")).await.assert_exit(4, &["last intact snapshot", "--force"]);
    delete(format!("{newer} --yes --force")).await.assert_exit(0, &[]);
    env.cli.run("snapshots list orders billing").await.assert_exit(0, &["No snapshots"]);
}

#[tokio::test]
async fn a_view_is_one_row_with_its_replicas() {
    let env = create_environment().await;
    let replicas = [start_view(&env).await, start_view(&env).await];
    for command in ["groups", "top --count 1"] {
        let row = env.cli.run_json_single(command).await;
        assert_eq!(
            [&row["group"], &row["view"], &row["members"], &row["length"], &row["lag"]],
            [&json!("billing"), &json!(true), &json!(2), &json!(6), &json!(0)]
        );
    }
    env.cli.run("delete orders billing --yes").await.assert_exit(4, &["2 live members"]);
    env.cli
        .run("seek orders billing --to beginning --yes --wait")
        .await
        .assert_exit(0, &["Snapshots 2 discarded", "confirmed by 2 members"]);
    for replica in replicas {
        replica.shutdown().await.unwrap();
    }
}

#[tokio::test]
async fn a_stopped_view_holds_back_a_trim_until_it_is_deleted() {
    let env = create_environment().await;
    env.run_redis_command("XGROUP CREATE orders audit $");
    env.cli
        .run("info orders audit")
        .await
        .assert_exit(0, &[r#"Retention held back by "billing", by 3 entries"#]);
    env.cli
        .run("trim orders --keep 1 --yes")
        .await
        .assert_exit(4, &["its view replays", "cuestream delete"]);
    env.cli
        .run("delete orders billing --dry-run")
        .await
        .assert_exit(0, &["Snapshots 2", "dry run"]);
    env.cli.run("delete orders billing").await.assert_exit(4, &["no terminal"]);
    env.cli.run("delete orders biling --yes").await.assert_exit(3, &[r#"["audit", "billing"]"#]);

    assert_eq!(env.cli.run_json_single("delete orders billing --yes").await["deleted"], true);
    assert_eq!(env.server.query::<Vec<String>>(&["KEYS", "*@view*"]), [""; 0]);
    env.cli.run("trim orders --keep 1 --yes").await.assert_exit(0, &["Removed 5 entries"]);
}
