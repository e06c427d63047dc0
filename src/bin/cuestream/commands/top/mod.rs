//! `top`: groups, live. A task takes the samples, so that a slow server never delays keyboard
//! input.

mod sampler;
mod screen;

use std::io::{self, IsTerminal};
use std::time::Duration;

use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use tokio::sync::mpsc;
use tokio::time::{MissedTickBehavior, interval};

use crate::error::{CliError, CliResult, ExitStatus};
use crate::{Context, position};
use sampler::{Sample, Sampler};
use screen::Screen;

#[derive(clap::Args)]
pub struct Top {
    /// Default: every stream, which requires a scan of all keys twice a minute
    streams: Vec<String>,
    /// The interval between samples
    #[arg(long, default_value = "1s", value_parser = position::parse_duration)]
    interval: Duration,
    /// Stop after N samples
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
}

type SampleReceiver = mpsc::Receiver<CliResult<Vec<Sample>>>;

impl Top {
    pub async fn run(self, context: &Context) -> CliResult {
        if !context.output.json && !io::stdout().is_terminal() {
            return Err(ExitStatus::Usage
                .with_message("top needs a terminal; add --json for a line per sample"));
        }
        let mut sampler = Sampler::new(context.broker.clone(), self.streams);
        // A wrong name or password is an error. A later outage is only displayed.
        let first = sampler.sample_all().await?;
        let (sender, mut sample_results) = mpsc::channel(1);
        tokio::spawn(async move {
            let mut ticks = interval(self.interval);
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            ticks.tick().await;
            sender.send(Ok(first)).await.ok()?;
            for _ in 1..self.count.unwrap_or(u64::MAX) {
                ticks.tick().await;
                sender.send(sampler.sample_all().await).await.ok()?;
            }
            Some(())
        });
        if context.output.json {
            while let Some(samples) = sample_results.recv().await {
                samples?.iter().try_for_each(|sample| context.output.print_result(sample))?;
            }
            return Ok(());
        }
        let shown =
            ratatui::try_init().and_then(|terminal| run_event_loop(terminal, sample_results));
        shown.and(ratatui::try_restore()).map_err(CliError::from_output_error)
    }
}

fn run_event_loop(
    mut terminal: DefaultTerminal,
    mut sample_results: SampleReceiver,
) -> io::Result<()> {
    let mut screen = Screen::default();
    loop {
        if event::poll(Duration::from_millis(50))? {
            match event::read()? {
                Event::Key(key) if !key.is_release() => match key.code {
                    KeyCode::Char('q' | 'Q') | KeyCode::Esc => return Ok(()),
                    KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => {
                        return Ok(());
                    }
                    KeyCode::Up | KeyCode::Char('k') => screen.selection.select_previous(),
                    KeyCode::Down | KeyCode::Char('j') => screen.selection.select_next(),
                    _ => {}
                },
                _ => {}
            }
        } else {
            match sample_results.try_recv() {
                Ok(sample_result) => screen.update(sample_result),
                Err(mpsc::error::TryRecvError::Empty) => continue,
                Err(mpsc::error::TryRecvError::Disconnected) => return Ok(()),
            }
        }
        terminal.draw(|frame| screen.draw(frame))?;
    }
}
