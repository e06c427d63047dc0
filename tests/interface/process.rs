//! `App::run` as a whole process: what it prints to standard error, and how it takes signals.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use cuestream::prelude::*;
use fixture::{Server, wait_until};
use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncRead, BufReader};
use tokio::process::Command;

/// Set in a child process, to the argument of [`ChildProcess::spawn`].
const CHILD_ARGUMENT: &str = "CUESTREAM_TEST_CHILD";

type CapturedOutput = Arc<Mutex<String>>;

struct ChildProcess {
    process: tokio::process::Child,
    stdout: CapturedOutput,
    stderr: CapturedOutput,
}

impl ChildProcess {
    /// Runs the calling test again in a child process, where this call runs `main` and exits.
    async fn spawn(
        argument: &str,
        main: impl AsyncFnOnce(String) -> cuestream::Result<()>,
    ) -> Self {
        if let Ok(argument) = std::env::var(CHILD_ARGUMENT) {
            std::process::exit(main(argument).await.is_err().into());
        }
        let mut process = Command::new(std::env::current_exe().unwrap())
            .args(["--exact", std::thread::current().name().unwrap(), "--nocapture"])
            .env(CHILD_ARGUMENT, argument)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let stdout = capture_output(process.stdout.take().unwrap());
        Self { stdout, stderr: capture_output(process.stderr.take().unwrap()), process }
    }

    /// Sends SIGTERM and waits until all output has been captured.
    async fn terminate(&mut self) {
        let pid = self.process.id().unwrap().to_string();
        assert!(Command::new("kill").arg(pid).status().await.unwrap().success());
        assert!(self.process.wait().await.unwrap().success());
        wait_until("the end of stderr", async || Arc::strong_count(&self.stderr) == 1).await;
    }
}

fn capture_output(pipe: impl AsyncRead + Send + Unpin + 'static) -> CapturedOutput {
    let output = CapturedOutput::default();
    let (mut lines, sink) = (BufReader::new(pipe).lines(), output.clone());
    tokio::spawn(async move {
        while let Some(line) = lines.next_line().await.unwrap() {
            sink.lock().extend([&line, "\n"]);
        }
    });
    output
}

async fn wait_for_output(output: &CapturedOutput, text: &str) {
    wait_until(text, async || output.lock().contains(text)).await;
}

/// An app with `handler` on an in-memory stream of one entry.
async fn build_app<F>(handler: impl Fn(Delivery<u32>) -> F + Send + Sync + 'static) -> App
where
    F: Future<Output = HandlerOutcome> + 'static,
{
    let broker = RedisBroker::in_memory();
    broker.publisher("orders").publish(&1).await.unwrap();
    let stream = RedisStream::new("orders").group("billing");
    App::new("shop", broker).include(Subscription::function(stream, handler))
}

fn install_subscriber() {
    tracing_subscriber::fmt().with_writer(std::io::stdout).init();
}

#[tokio::test]
async fn without_a_subscriber_an_unreachable_server_is_reported_without_its_password() {
    #[subscriber(RedisStream::new("orders").group("billing"))]
    fn bill(_: &u32) -> HandlerOutcome {
        HandlerOutcome::ack()
    }
    let server = Server::start();
    server.kill();
    let url = server.url().replace("://", "://:secret@");
    let main = async |url| App::new("shop", RedisBroker::standalone(url)).include(bill).run().await;
    let child = ChildProcess::spawn(&url, main).await;
    wait_for_output(&child.stderr, &server.port().to_string()).await;
    let stderr = child.stderr.lock();
    assert!(stderr.starts_with("cuestream: warning: ") && !stderr.contains("secret"), "{stderr}");
}

#[tokio::test]
async fn without_a_subscriber_a_dead_letter_is_reported_with_control_characters_escaped() {
    let mut child = ChildProcess::spawn("", async |_| {
        let reject = async |_| {
            tracing::warn!("not from cuestream");
            HandlerOutcome::reject().because("red\x1b[31m\nline")
        };
        build_app(reject).await.run().await
    })
    .await;
    wait_for_output(&child.stderr, "dead letter").await;
    child.terminate().await;
    let stderr = child.stderr.lock();
    assert!(stderr.starts_with("cuestream: error: ") && stderr.lines().count() == 1, "{stderr}");
    assert!(stderr.contains("billing") && stderr.contains(r"red\u{1b}[31m\nline"), "{stderr}");
}

#[tokio::test]
async fn without_a_subscriber_a_warning_from_a_handler_thread_is_reported() {
    let main = async |_| build_app(async |_| panic!("handler bug")).await.run().await;
    let child = ChildProcess::spawn("", main).await;
    wait_for_output(&child.stderr, "cuestream: warning: restarting").await;
}

#[tokio::test]
async fn with_a_subscriber_nothing_is_printed_to_standard_error() {
    let mut child = ChildProcess::spawn("", async |_| {
        install_subscriber();
        build_app(async |_| HandlerOutcome::reject().because("rejected")).await.run().await
    })
    .await;
    wait_for_output(&child.stdout, "dead letter").await;
    child.terminate().await;
    assert_eq!(*child.stderr.lock(), "");
}

#[tokio::test]
async fn a_subscriber_that_is_installed_later_receives_every_later_event() {
    let mut child = ChildProcess::spawn("", async |_| {
        let reject = async |_| {
            install_subscriber();
            tracing::info!("from the handler");
            HandlerOutcome::reject().because("rejected")
        };
        build_app(reject).await.run().await
    })
    .await;
    wait_for_output(&child.stdout, "from the handler").await;
    wait_for_output(&child.stdout, "dead letter").await;
    child.terminate().await;
    assert_eq!(*child.stderr.lock(), "");
}

#[tokio::test]
async fn signals_in_quick_succession_count_as_one() {
    let mut child = ChildProcess::spawn("", async |_| {
        let send_signals = async |_| {
            let script = "kill -TERM $PPID; kill -INT $PPID; sleep 0.005; kill -TERM $PPID";
            assert!(Command::new("sh").args(["-c", script]).status().await.unwrap().success());
            // The handler's remaining work, which outlasts the debounce interval.
            tokio::time::sleep(Duration::from_millis(600)).await;
            println!("handler finished");
            HandlerOutcome::ack()
        };
        build_app(send_signals).await.run().await
    })
    .await;
    assert!(child.process.wait().await.unwrap().success());
    wait_for_output(&child.stdout, "handler finished").await;
}
