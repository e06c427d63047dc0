//! The connector against real servers.

mod cluster;
mod faults;
mod sentinel;
mod setup;
mod standalone;

use std::fmt::Debug;
use std::time::Duration;

use cuestream_actors::StoreError;
use redis::{Cmd, FromRedisValue, Pipeline, Value};

use super::{Connector, Credentials, EncodedCommands, Endpoint, Failure, ReplicaWait, Topology};

const PASSWORD: &str = "hunter2";
/// For tests that wait for a timeout to pass.
const SHORT_TIMEOUT: Duration = Duration::from_secs(1);

/// An endpoint with a timeout that is long enough for a busy machine.
fn create_endpoint(topology: Topology) -> Endpoint {
    Endpoint { timeout: Duration::from_secs(20), ..Endpoint::new(topology) }
}

fn connect_standalone(url: impl Into<String>) -> Connector {
    Connector::new(create_endpoint(Topology::Standalone(url.into())))
}

fn connect_with_short_timeout(url: String) -> Connector {
    Connector::new(Endpoint { timeout: SHORT_TIMEOUT, ..Endpoint::new(Topology::Standalone(url)) })
}

fn password(password: &str) -> Option<Credentials> {
    Some(Credentials { user: None, password: password.into() })
}

fn command(arguments: &str) -> Cmd {
    let mut command = Cmd::new();
    command.arg(arguments.split(' ').collect::<Vec<_>>());
    command
}

fn pipeline(commands: &[&str]) -> Pipeline {
    let mut pipeline = Pipeline::new();
    for arguments in commands {
        pipeline.add_command(command(arguments));
    }
    pipeline
}

/// Increments `key`, so that a command that ran twice or never is detected.
async fn increment_key(connector: &Connector, key: &str) -> Result<i64, Failure> {
    let reply = connector.send(key, redis::cmd("INCR").arg(key)).await?;
    Ok(i64::from_redis_value(reply).unwrap())
}

/// Returns the results, and how many replicas acknowledged the writes.
async fn send_replicated(
    connector: &Connector,
    key: &str,
    commands: &Pipeline,
    replica_count: usize,
    timeout: Duration,
) -> Result<(Vec<Result<Value, Failure>>, usize), Failure> {
    let (commands, wait) =
        (EncodedCommands::from_pipeline(commands), ReplicaWait { replica_count, timeout });
    let replies = connector.send_encoded(key, &commands, Some(wait)).await?;
    let replica_count = replies.replica_count;
    Ok((replies.into_values(), replica_count))
}

fn integer_replies(integers: &[i64]) -> Vec<Result<Value, Failure>> {
    integers.iter().map(|number| Ok(Value::Int(*number))).collect()
}

#[track_caller]
fn assert_misconfigured(result: Result<impl Debug, Failure>, expected_text: &str) {
    let failure = result.unwrap_err();
    assert!(failure.is_misconfigured(), "{failure:?}");
    assert!(failure.to_string().contains(expected_text), "{failure:?}");
    assert!(!format!("{failure:?}").contains(PASSWORD), "{failure:?}");
}

#[track_caller]
fn assert_refused(result: Result<impl Debug, Failure>, code: &str) {
    let failure = result.unwrap_err();
    assert!(matches!(failure.error, StoreError::Refused(_)), "{failure:?}");
    assert_eq!(failure.code.as_deref(), Some(code), "{failure:?}");
}

#[track_caller]
fn assert_unreachable(result: Result<impl Debug, Failure>) {
    let failure = result.unwrap_err();
    assert!(matches!(failure.error, StoreError::Unreachable(_)), "{failure:?}");
}

#[track_caller]
fn assert_interrupted(result: Result<impl Debug, Failure>) {
    let failure = result.unwrap_err();
    assert!(failure.error.may_have_run(), "{failure:?}");
}
