//! Features that need a terminal: prompts, the progress bar and `top`.

use cuestream::prelude::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::{BINARY, Cli, Service, TIMEOUT, TestEnvironment, orders, split_arguments};

struct Terminal {
    pty: pty_process::Pty,
    child: tokio::process::Child,
    emulator: vt100::Parser,
}

impl Terminal {
    fn run(cli: &Cli, line: &str) -> Self {
        let (pty, pts) = pty_process::open().unwrap();
        pty.resize(pty_process::Size::new(24, 100)).unwrap();
        let command =
            pty_process::Command::new(BINARY).args(split_arguments(line)).kill_on_drop(true);
        let child = command.env_clear().envs(cli.with_env("TERM", "xterm").0).spawn(pts).unwrap();
        Self {
            pty,
            child,
            emulator: vt100::Parser::new(24.try_into().unwrap(), 100.try_into().unwrap(), 0),
        }
    }

    /// Reads once, and returns whether there was output.
    async fn read(&mut self) -> bool {
        let mut bytes = [0; 4096];
        let read = tokio::time::timeout(TIMEOUT, self.pty.read(&mut bytes)).await;
        let length = read.ok().and_then(Result::ok).unwrap_or(0);
        self.emulator.process(&bytes[..length]);
        length > 0
    }

    async fn wait_for_text(&mut self, phrase: &str) {
        let start_time = std::time::Instant::now();
        loop {
            let screen = self.emulator.screen().contents();
            if screen.split_whitespace().collect::<Vec<_>>().join(" ").contains(phrase) {
                return;
            }
            assert!(
                self.read().await && start_time.elapsed() < TIMEOUT,
                "no {phrase:?} in:\n{screen}"
            );
        }
    }

    async fn send_keys(&mut self, keys: &str) {
        self.pty.write_all(keys.as_bytes()).await.unwrap();
    }

    async fn wait_for_exit_code(&mut self) -> Option<i32> {
        while self.read().await {}
        tokio::time::timeout(TIMEOUT, self.child.wait()).await.unwrap().unwrap().code()
    }
}

#[tokio::test]
async fn only_the_answer_yes_confirms_a_seek() {
    let env = TestEnvironment::with_backlog();
    for (answer, code, lag) in [("\n", 4, 10), ("yo\n", 4, 10), ("\x04", 4, 10), (" Yes\n", 0, 0)] {
        let mut terminal = Terminal::run(&env.cli, "seek orders billing --to end");
        terminal.wait_for_text("Skips 10 entries Move the group? [y/N]").await;
        terminal.send_keys(answer).await;
        assert_eq!(terminal.wait_for_exit_code().await, Some(code), "{answer:?}");
        assert_eq!(env.fetch_info().await["lag"], lag);
    }
}

#[tokio::test]
async fn a_rewind_does_not_become_a_skip_while_the_prompt_is_open() {
    let env = TestEnvironment::with_backlog();
    env.run_redis_command("XGROUP SETID orders billing $");
    let mut terminal = Terminal::run(&env.cli, "seek orders billing --to 8-0");
    terminal.wait_for_text("[y/N]").await;
    env.cli.run("seek orders billing --to beginning --yes").await.assert_exit(0, &[]);
    terminal.send_keys("y\n").await;
    assert_eq!(terminal.wait_for_exit_code().await, Some(0));
    assert_eq!(env.fetch_info().await["lag"], 10);
}

#[tokio::test]
async fn a_purge_keeps_dead_letters_that_arrive_while_the_prompt_is_open() {
    let env = TestEnvironment::with_backlog();
    let service = Service::start(&env.broker, orders(), |_| HandlerOutcome::reject()).await;
    service.wait_for_deliveries(10).await;
    let mut terminal = Terminal::run(&env.cli, "dead purge orders billing");
    terminal.wait_for_text("[y/N]").await;
    env.publish(11..=12).await;
    service.wait_for_deliveries(2).await;
    terminal.send_keys("y\n").await;
    terminal.wait_for_text("Deleted 10 dead letters").await;
    assert_eq!(env.fetch_info().await["dead_letters"], 2);
}

#[tokio::test]
async fn a_wait_shows_a_bar_until_the_group_has_caught_up() {
    let env = TestEnvironment::with_backlog();
    let mut terminal = Terminal::run(&env.cli, "seek orders billing --to beginning --yes --wait");
    terminal.wait_for_text("0/10").await;
    env.run_redis_command("XREADGROUP GROUP billing other COUNT 4 NOACK STREAMS orders >");
    terminal.wait_for_text("4/10").await;
    let _service = env.start_service().await;
    terminal.wait_for_text("Caught up").await;
    assert_eq!(terminal.wait_for_exit_code().await, Some(0));
}

#[tokio::test]
async fn top_follows_groups_shows_an_outage_and_restores_the_terminal() {
    let env = TestEnvironment::with_backlog();
    env.run_redis_command("XGROUP CREATE orders \x1b[2Jodd 7-0");
    env.cli.run("top").await.assert_exit(2, &["--json"]);
    let mut terminal = Terminal::run(&env.cli, "top --interval 50ms");
    terminal.wait_for_text(r"orders \u{1b}[2Jodd stopped 3").await;
    terminal.wait_for_text("Lag, peak 3").await;
    terminal.send_keys("j").await;
    terminal.wait_for_text("Lag, peak 10").await;
    let service = env.start_service().await;
    terminal.wait_for_text("orders billing running 0").await;
    service.app.shutdown().await.unwrap();
    env.server.kill();
    terminal.wait_for_text("Not updated since").await;
    terminal.send_keys("q").await;
    assert_eq!(terminal.wait_for_exit_code().await, Some(0));
    let screen = terminal.emulator.screen();
    assert!(!screen.alternate_screen() && !screen.hide_cursor());
}
