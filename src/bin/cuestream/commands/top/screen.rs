//! The screen of `top`: a table of groups, and the recent history of the selected one.

use std::collections::{HashMap, VecDeque};
use std::time::{Duration, SystemTime};

use cuestream::GroupId;
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{
    Block, Paragraph, RenderDirection, Row, Sparkline, Table, TableState, Wrap,
};

use super::sampler::Sample;
use crate::display;
use crate::error::CliResult;
use crate::output::escape_unprintable;

/// Maximum number of samples kept for each group. It exceeds the width of a chart.
const MAX_HISTORY_LEN: usize = 500;
const HEADER: [&str; 10] =
    ["STREAM", "GROUP", "STATE", "LAG", "BEHIND", "IN/S", "READ/S", "PEND", "RETRY", "DEAD"];

#[derive(Default)]
pub struct Screen {
    pub selection: TableState,
    samples: Vec<Sample>,
    /// Each group's lag and its two rates, newest first.
    history: HashMap<GroupId, VecDeque<[Option<u64>; 3]>>,
    updated: Option<SystemTime>,
    error: Option<String>,
}

impl Screen {
    pub fn update(&mut self, sample_result: CliResult<Vec<Sample>>) {
        let samples = match sample_result {
            Ok(samples) => samples,
            Err(error) => return self.error = Some(error.message),
        };
        let selected = self.get_selected_sample().map(|sample| &sample.status.id);
        let index = samples.iter().position(|sample| Some(&sample.status.id) == selected);
        self.selection.select(index.or(Some(0)));
        let mut old = std::mem::take(&mut self.history);
        for sample in &samples {
            let mut history = old.remove(&sample.status.id).unwrap_or_default();
            let [added, read] = [sample.added_per_second, sample.read_per_second].map(round_rate);
            history.push_front([sample.status.lag, added, read]);
            history.truncate(MAX_HISTORY_LEN);
            self.history.insert(sample.status.id.clone(), history);
        }
        (self.samples, self.updated, self.error) = (samples, Some(SystemTime::now()), None);
    }

    fn get_selected_sample(&self) -> Option<&Sample> {
        self.samples.get(self.selection.selected()?)
    }

    pub fn draw(&mut self, frame: &mut Frame<'_>) {
        let charts = if frame.area().height >= 16 { frame.area().height * 2 / 5 } else { 0 };
        let status = if self.error.is_some() { 3 } else { 1 };
        let rows = [Constraint::Fill(1), Constraint::Length(charts), Constraint::Length(status)];
        let [table, charts, status] = Layout::vertical(rows).areas(frame.area());
        self.draw_table(frame, table);
        self.draw_charts(frame, charts);
        let updated = self.updated.map(display::format_time).unwrap_or_default();
        let line = match &self.error {
            Some(error) => {
                format!("Not updated since {updated}: {}", escape_unprintable(error)).red()
            }
            None => {
                let groups = display::format_count(self.samples.len() as u64, "group");
                format!("{groups} at {updated}   ↑↓ select   q quit").dim()
            }
        };
        frame.render_widget(Paragraph::new(line).wrap(Wrap { trim: true }), status);
    }

    fn draw_table(&mut self, frame: &mut Frame<'_>, area: Rect) {
        let cells: Vec<_> = self.samples.iter().map(format_cells).collect();
        let widths = HEADER.iter().enumerate().map(|(column, title)| {
            let widest = cells
                .iter()
                .map(|row| Line::from(&*row[column]).width())
                .fold(title.len(), usize::max);
            let width = u16::try_from(widest).unwrap_or(u16::MAX);
            // On a narrow screen only names are truncated, as a truncated number would mislead.
            if column < 2 { Constraint::Max(width) } else { Constraint::Length(width) }
        });
        let rows = cells.iter().zip(&self.samples).map(|(cells, Sample { status, .. })| {
            let idle = status.paused || status.members == 0;
            build_row(cells.iter().map(String::as_str)).style(if idle {
                Style::new().yellow()
            } else {
                Style::new()
            })
        });
        let table = Table::new(rows, widths)
            .header(build_row(HEADER.into_iter()).bold())
            .column_spacing(if area.width < 100 { 1 } else { 2 })
            .row_highlight_style(Style::new().reversed());
        frame.render_stateful_widget(table, area, &mut self.selection);
    }

    fn draw_charts(&self, frame: &mut Frame<'_>, area: Rect) {
        let Some(sample) = self.get_selected_sample() else { return };
        let Some(history) = self.history.get(&sample.status.id) else { return };
        let [lag, rates] = Layout::horizontal([Constraint::Fill(1); 2]).areas(area);
        let [added, read] = Layout::vertical([Constraint::Fill(1); 2]).areas(rates);
        let titles = [format!("Lag{}", format_eta(sample)), "In/s".into(), "Read/s".into()];
        for (series, (area, title)) in [lag, added, read].into_iter().zip(titles).enumerate() {
            let shown = history.iter().take(area.width.saturating_sub(2).into());
            let values: Vec<_> = shown.map(|point| point[series]).collect();
            let peak = display::format_number(values.iter().flatten().copied().max().unwrap_or(0));
            let chart = Sparkline::default()
                .block(Block::bordered().title(format!(" {title}, peak {peak} ")))
                .direction(RenderDirection::RightToLeft)
                .data(values)
                .cyan();
            frame.render_widget(chart, area);
        }
    }
}

fn round_rate(rate: Option<f64>) -> Option<u64> {
    rate.map(|rate| rate.round() as u64)
}

/// The estimated time until the lag is zero, at the current rates.
fn format_eta(sample: &Sample) -> String {
    let drain_rate =
        sample.read_per_second.zip(sample.added_per_second).map(|(read, added)| read - added);
    let seconds = sample
        .status
        .lag
        .filter(|lag| *lag > 0)
        .zip(drain_rate)
        .map(|(lag, drain_rate)| lag as f64 / drain_rate);
    let eta = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    eta.map(|eta| format!(", zero in {}", display::format_duration(eta))).unwrap_or_default()
}

fn format_cells(Sample { status, added_per_second, read_per_second, .. }: &Sample) -> [String; 10] {
    let rate = |rate| round_rate(rate).map_or("-".into(), display::format_number);
    [
        escape_unprintable(status.id.stream()),
        escape_unprintable(status.id.name()),
        status.get_state().into(),
        status.format_lag(),
        status.format_oldest_age(),
        rate(*added_per_second),
        rate(*read_per_second),
        display::format_number(status.pending),
        display::format_number(status.retries),
        display::format_number(status.dead_letters),
    ]
}

fn build_row<'a>(cells: impl Iterator<Item = &'a str>) -> Row<'a> {
    let aligned = |(column, text)| {
        if column < 3 { Line::from(text) } else { Line::from(text).right_aligned() }
    };
    Row::new(cells.enumerate().map(aligned))
}
