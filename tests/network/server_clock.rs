//! `max_age` uses the server's clock, which here is decades behind this machine's.

use std::sync::mpsc;
use std::time::Duration;

use cuestream::prelude::*;

use crate::mock::start_mock_server;

const SERVER_MILLIS: u64 = 1_000_000_000_000;
const MAX_AGE: Duration = Duration::from_hours(1);
const TIME_REPLY: &str = "*2\r\n$10\r\n1000000000\r\n$1\r\n0\r\n";
const NOPERM_REPLY: &str = "-NOPERM no permissions to run the 'time' command\r\n";

/// Publishes twice to a server that generates `id`. Returns whether each `XADD` trimmed.
async fn publish_twice(time_reply: &'static str, id: EntryId) -> Vec<bool> {
    let (sender, thresholds) = mpsc::channel();
    let mut time_count = 0;
    let url = start_mock_server(move |arguments| match &*arguments[0] {
        "GET" => "$-1\r\n".into(),
        "TIME" => {
            time_count += 1;
            assert_eq!(time_count, 1, "TIME is sent once for each connection");
            time_reply.into()
        }
        _ => {
            let threshold = (arguments[2..4] == ["MINID", "~"]).then(|| arguments[4].clone());
            sender.send(threshold.map(|text| text.parse::<EntryId>().unwrap())).unwrap();
            format!("${}\r\n{id}\r\n", id.to_string().len())
        }
    });
    let publisher = RedisBroker::standalone(url).publisher("s").max_age(MAX_AGE);
    publisher.publish(&1).await.unwrap();
    publisher.publish_batch(&[2]).await.unwrap();

    let expected = SERVER_MILLIS - MAX_AGE.as_millis() as u64;
    let thresholds = Vec::from_iter(thresholds.try_iter());
    for threshold in thresholds.iter().flatten() {
        // The clock advances while the test runs.
        assert!((expected..expected + 60_000).contains(&threshold.millis()), "{threshold}");
    }
    thresholds.iter().map(Option::is_some).collect()
}

#[tokio::test]
async fn max_age_trims_by_the_time_that_the_server_reports() {
    assert_eq!(publish_twice(TIME_REPLY, EntryId::new(SERVER_MILLIS, 0)).await, [true, true]);
}

#[tokio::test]
async fn without_permission_for_time_max_age_trims_by_the_generated_ids() {
    assert_eq!(publish_twice(NOPERM_REPLY, EntryId::new(SERVER_MILLIS, 0)).await, [false, true]);
}

#[tokio::test]
async fn an_id_that_follows_one_from_the_future_is_not_taken_as_the_time() {
    let id = EntryId::new(3 * SERVER_MILLIS, 1);
    assert_eq!(publish_twice(TIME_REPLY, id).await, [true, true]);
    assert_eq!(publish_twice(NOPERM_REPLY, id).await, [false, false]);
}
