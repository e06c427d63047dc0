//! Running entries from another producer through a handler.

use std::fmt::Debug;
use std::process::Command;
use std::sync::{Arc, LazyLock};

use cuestream::codec::Decode;
use cuestream::prelude::*;
use cuestream::redis;
use fixture::Server;
use parking_lot::Mutex;

static SERVER: LazyLock<Server> = LazyLock::new(Server::start);

/// A broker in memory, and one on a server that the tests share.
pub fn create_brokers() -> [RedisBroker; 2] {
    [RedisBroker::in_memory(), RedisBroker::standalone(SERVER.url())]
}

/// The value that a handler on `configure(stream)` receives for an entry that a plain `XADD` wrote,
/// or else the cause of its dead letter. Both brokers must agree.
pub async fn receive_entry<T, C>(
    configure: impl Fn(RedisStream) -> RedisStream<C>,
    fields: &[(impl AsRef<[u8]>, impl AsRef<[u8]>)],
) -> Result<T, String>
where
    T: Debug + PartialEq + Send + 'static,
    C: Decode<T>,
{
    let mut results = Vec::new();
    for broker in create_brokers() {
        let (key, received) = (fixture::unique("entries"), Arc::new(Mutex::new(None)));
        let mut add = redis::cmd("XADD");
        add.arg(&key).arg("*");
        for (name, value) in fields {
            add.arg(name.as_ref()).arg(value.as_ref());
        }
        add.exec_async(&mut broker.pool()).await.unwrap();

        let (stream, slot) = (configure(RedisStream::new(&key).group("g")), received.clone());
        let keep = Subscription::function(stream, move |value: Delivery<T>| {
            *slot.lock() = Some(value.into_inner());
            async { HandlerOutcome::ack() }
        });
        let app = App::new("test", broker.clone()).include(keep).start().await.unwrap();
        app.caught_up().await.unwrap();
        app.shutdown().await.unwrap();

        let letters = broker.group(&key, "g").dead_letters(DeadLetterFilter::all());
        let letters = letters.collect().await.unwrap();
        results.push(match (received.lock().take(), &letters[..]) {
            (Some(value), []) => Ok(value),
            (None, [letter]) => {
                assert!(letter.entry == fields.iter().map(|(name, value)| (name, value)).collect());
                Err(letter.cause.clone())
            }
            neither_or_both => panic!("{neither_or_both:?}"),
        });
    }
    assert_eq!(results[0], results[1]);
    results.remove(0)
}

#[track_caller]
pub fn assert_contains(text: impl ToString, expected: &str) {
    let text = text.to_string();
    assert!(text.contains(expected), "{text:?} does not contain {expected:?}");
}

/// A cargo command that reuses the artifacts of this test's build.
pub fn build_cargo_command(arguments: &[&str]) -> Command {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(arguments).arg("--quiet");
    let features = [
        ("cli", cfg!(feature = "cli")),
        ("postgres", cfg!(feature = "postgres")),
        ("sqlite", cfg!(feature = "sqlite")),
    ];
    cargo.args(features.iter().filter(|it| it.1).map(|(name, _)| format!("--features={name}")));
    // Build scripts watch the variables that cargo set for this test, and would run again.
    for (name, _) in std::env::vars_os() {
        let is_from_cargo =
            |name: &str| name.starts_with("CARGO_PKG") || name.starts_with("CARGO_MANI");
        if name.to_str().is_some_and(is_from_cargo) {
            cargo.env_remove(name);
        }
    }
    cargo
}

/// Runs `command`, which must succeed, and returns its standard output.
pub fn capture_stdout(mut command: Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The fields that `XADD s * <line>` writes. `''` is an empty value.
pub fn split_fields(line: &str) -> Vec<(&str, &str)> {
    let tokens: Vec<_> =
        line.split(' ').map(|token| if token == "''" { "" } else { token }).collect();
    tokens.chunks(2).map(|pair| (pair[0], pair[1])).collect()
}
