//! Parses stream positions, times and durations from arguments.

use std::str::FromStr;
use std::time::{Duration, SystemTime};

use cuestream::{EntryId, RedisBroker};
use jiff::civil::{self, Date};
use jiff::fmt::strtime;
use jiff::tz::TimeZone;
use jiff::{Span, SpanRelativeTo, Timestamp};

use crate::error::{CliResult, ExitStatus};
use crate::{catalog, display};

const DATE_FORMATS: [&str; 8] = [
    "%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y",
];
const TIME_FORMATS: [&str; 5] = ["%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p", "%I %p"];
const EXAMPLES: &str = "write a time like 2026-03-01T14:30:00Z, '2026-03-01 14:30', \
                        '2026-03-01 14:30 +01:00', 'yesterday 23:50' or '20m ago'";

/// A position in a stream.
#[derive(Clone, Debug)]
pub enum Position {
    Beginning,
    End,
    Id(EntryId),
    Time(TimeSpec),
}

impl Position {
    /// The lowest id at or after it.
    pub async fn resolve_first_id(&self, broker: &RedisBroker, stream: &str) -> CliResult<EntryId> {
        Ok(match self {
            Self::Beginning => EntryId::ZERO,
            Self::End => EntryId::MAX,
            Self::Id(id) => *id,
            Self::Time(time_spec) => {
                EntryId::first_at(time_spec.resolve_on_server(broker, stream).await?)
            }
        })
    }
}

impl FromStr for Position {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_lowercase().as_str() {
            "beginning" | "start" | "earliest" | "0" => Ok(Self::Beginning),
            "end" | "latest" | "$" => Ok(Self::End),
            // Redis would also take 20 or 2026-03 for an id, but the user means a time.
            token => match token.parse::<EntryId>() {
                Ok(id) if id.to_string() == token => Ok(Self::Id(id)),
                _ => text.parse().map(Self::Time).map_err(|hint| {
                    format!("{hint}; or write beginning, end, or an id like 1772375400000-0")
                }),
            },
        }
    }
}

/// An absolute time, or one that is relative to the current time.
#[derive(Clone, Debug)]
pub enum TimeSpec {
    At(Timestamp),
    Ago(Span),
    /// A time of day, this many days ago.
    TimeOfDay(i8, civil::Time, TimeZone),
}

impl TimeSpec {
    /// Resolves the time by the clock of the server that holds `stream`.
    pub async fn resolve_on_server(
        &self,
        broker: &RedisBroker,
        stream: &str,
    ) -> CliResult<SystemTime> {
        let now = match self {
            Self::At(_) => SystemTime::now(),
            _ => catalog::fetch_server_time(broker, stream).await?,
        };
        self.resolve_at(now).map_err(|cause| ExitStatus::Usage.with_message(cause))
    }

    fn resolve_at(&self, now: SystemTime) -> Result<SystemTime, String> {
        let text = |error: jiff::Error| format!("the time is out of range: {error}");
        let now = Timestamp::try_from(now).map_err(text)?;
        let time = match self {
            Self::At(time) => *time,
            Self::Ago(span) => {
                let now = now.to_zoned_datetime(TimeZone::system());
                now.checked_sub(*span).map_err(text)?.timestamp()
            }
            Self::TimeOfDay(days, clock, zone) => {
                let day = zone.to_datetime(now).date().checked_sub(Span::new().days(*days));
                resolve_in_zone(day.map_err(text)?, *clock, zone)?
            }
        };
        let system = SystemTime::try_from(time).map_err(text)?;
        if time > now && matches!(self, Self::TimeOfDay(..)) {
            let time = display::format_time(system);
            return Err(format!("{time} is in the future; add `yesterday`, a date or a zone"));
        }
        Ok(system)
    }
}

impl FromStr for TimeSpec {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        parse_time(text, TimeZone::system())
    }
}

fn parse_time(text: &str, local: TimeZone) -> Result<TimeSpec, String> {
    let text = text.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase();
    if let Some(time_spec) = parse_relative_or_unix_time(&text) {
        return Ok(time_spec);
    }
    let (text, zone) = split_zone(&text)?;
    let (text, zone) = (normalize_time_text(text), zone.unwrap_or(local));
    let clock = |text: &str| match text.trim().trim_start_matches("at ") {
        "" => Some(civil::Time::midnight()),
        text => TIME_FORMATS.iter().find_map(|format| civil::Time::strptime(format, text).ok()),
    };
    for (day, days_ago) in [("today", 0), ("yesterday", 1), ("", 0)] {
        if let Some(clock) = text.strip_prefix(day).filter(|_| !text.is_empty()).and_then(clock) {
            return Ok(TimeSpec::TimeOfDay(days_ago, clock, zone));
        }
    }
    let date = |text: &str| {
        let mut dates = DATE_FORMATS.iter().filter_map(|format| Date::strptime(format, text).ok());
        dates.find(|date| date.year() >= 1970)
    };
    let mut splits = text.match_indices(' ').map(|(index, _)| index).chain([text.len()]);
    match splits.find_map(|index| date(&text[..index]).zip(clock(&text[index..]))) {
        Some((date, clock)) => resolve_in_zone(date, clock, &zone).map(TimeSpec::At),
        None if text.find('/').is_some_and(|index| index <= 2) => {
            Err("the day or the month could come first; write the date like 2026-03-01".into())
        }
        None => Err(format!("the time is invalid, or its zone is unknown; {EXAMPLES}")),
    }
}

/// Parses a relative time or a Unix timestamp.
fn parse_relative_or_unix_time(text: &str) -> Option<TimeSpec> {
    if let Ok(number) = text.trim_start_matches('@').parse() {
        return match number {
            1_000_000_000..10_000_000_000 => Timestamp::from_second(number).ok(),
            1_000_000_000_000..10_000_000_000_000 => Timestamp::from_millisecond(number).ok(),
            _ => None,
        }
        .map(TimeSpec::At);
    }
    let span = text.trim_start_matches("now").trim_start();
    if span.is_empty() {
        return (!text.is_empty()).then(|| TimeSpec::Ago(Span::new()));
    }
    // 14:30:00 is a time of day, though it also parses as a span.
    if span.starts_with('+') || span.contains(':') {
        return None;
    }
    let singular =
        span.strip_prefix("an ").or(span.strip_prefix("a ")).map(|unit| format!("1 {unit}"));
    singular.as_deref().unwrap_or(span).parse().ok().map(|span: Span| TimeSpec::Ago(span.abs()))
}

/// Splits off a trailing zone name and offset. The offset takes precedence.
fn split_zone(text: &str) -> Result<(&str, Option<TimeZone>), String> {
    let (mut text, mut zone) = (text, None);
    if let Some((rest, name)) = text.trim_end_matches(']').rsplit_once([' ', '['])
        && name.contains('/')
        && name.starts_with(char::is_alphabetic)
    {
        zone = Some(TimeZone::get(name).map_err(|_| format!("there is no time zone {name:?}"))?);
        text = rest;
    }
    fn strip_utc_suffix(text: &str) -> Option<&str> {
        ["[utc]", "utc", "gmt", "z"].iter().find_map(|name| text.trim_end().strip_suffix(name))
    }
    if let Some(rest) = strip_utc_suffix(text) {
        (text, zone) = (rest, Some(TimeZone::UTC));
    }
    if let Some(clock) = text.find(':')
        && let Some(sign) = text[clock..].find(['+', '-'])
    {
        let (rest, offset) = text.trim_end().split_at(clock + sign);
        let padded = (offset.len() == 2).then(|| format!("{}0{}", &offset[..1], &offset[1..]));
        let read = |format: &&str| strtime::parse(format, padded.as_deref().unwrap_or(offset)).ok();
        let offset = ["%:z", "%z", "%:::z"].iter().find_map(read).and_then(|read| read.offset());
        zone = Some(TimeZone::fixed(offset.ok_or("write the offset like +01:00")?));
        text = strip_utc_suffix(rest).unwrap_or(rest);
    }
    Ok((text.trim_end(), zone))
}

/// Drops a weekday, commas and ISO 8601's `T`, and makes a decimal comma a point.
fn normalize_time_text(text: &str) -> String {
    let digit = |index: usize| text.as_bytes().get(index).is_some_and(u8::is_ascii_digit);
    let plain = text.char_indices().map(|(index, character)| match character {
        ',' if digit(index + 1) && text[..index].contains(':') => '.',
        't' if digit(index + 1) && digit(index.wrapping_sub(1)) => ' ',
        ',' => ' ',
        other => other,
    });
    let plain: String = plain.collect();
    let mut tokens: Vec<_> = plain.split_whitespace().collect();
    let weekday = |token| ["%a", "%A"].iter().any(|format| strtime::parse(format, token).is_ok());
    // Without a date after it, the weekday alone identifies the day.
    if tokens.len() > 3 && weekday(tokens[0]) {
        tokens.remove(0);
    }
    tokens.join(" ")
}

fn resolve_in_zone(date: Date, clock: civil::Time, zone: &TimeZone) -> Result<Timestamp, String> {
    zone.to_ambiguous_timestamp(date.to_datetime(clock)).unambiguous().map_err(|_| {
        format!(
            "{date} {clock} is ambiguous or skipped, as the clocks changed; add an offset like +01:00"
        )
    })
}

/// Parses a duration, such as `500ms`, `10s` or `1h 30m`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let span = text.trim().to_lowercase().parse::<Span>();
    let signed = span.and_then(|span| span.to_duration(SpanRelativeTo::days_are_24_hours()));
    let duration = signed.ok().filter(|signed| signed.is_positive());
    duration.map(|signed| signed.unsigned_abs()).ok_or("write it like 500ms, 10s or 1h 30m".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What `text` means in Berlin, at 15:00 there on 1 March 2026.
    fn resolve_in_berlin(text: &str) -> Result<String, String> {
        let now =
            SystemTime::try_from("2026-03-01T14:00:00Z".parse::<Timestamp>().unwrap()).unwrap();
        let time = parse_time(text, TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap())?
            .resolve_at(now)?;
        Ok(display::format_timestamp(time).unwrap())
    }

    #[test]
    fn every_spelling_of_a_time_means_the_same() {
        let spellings = "2026-03-01T13:30:00Z|2026-03-01t13:30:00.000z|2026-03-01T14:30:00+01:00|\
            2026-03-01T08:30:00-0500|2026-03-01 14:30|  2026-03-01\u{a0} 14:30:00\r|2026-3-1 14:30|\
            2026-03-01 13:30 UTC|2026-03-01 13:30:00 +0000 UTC|2026-03-01 15:30 UTC+2|\
            2026-03-01 14:30:00 +01|2026-03-01 14:30:00,000|2026-03-01 22:30 Asia/Tokyo|\
            2026-03-01T14:30+01:00[Europe/Berlin]|2026/03/01 14:30|01.03.2026 14:30|\
            1 Mar 2026 14:30|March 1, 2026, 2:30 PM|Mar 1 2026 at 2:30pm|\
            Sun, 01 Mar 2026 13:30:00 GMT|14:30|14:30:00|2:30 pm|13:30Z|Today 14:30|30m ago|\
            30 Minutes Ago|30min|-30m|now-30m|0.5h ago|29m 60s ago|PT30M|1772371800|@1772371800|\
            1772371800000";
        for text in spellings.split('|') {
            assert_eq!(
                resolve_in_berlin(text).as_deref(),
                Ok("2026-03-01T13:30:00.000Z"),
                "{text}"
            );
        }
    }

    #[test]
    fn a_day_alone_begins_at_local_midnight() {
        for text in ["yesterday", "2026-02-28", "28 February 2026"] {
            assert_eq!(
                resolve_in_berlin(text).as_deref(),
                Ok("2026-02-27T23:00:00.000Z"),
                "{text}"
            );
        }
    }

    #[test]
    fn an_ambiguous_time_is_refused_with_the_reason() {
        for (text, reason) in [
            ("01/03/2026 14:30", "day or the month"),
            ("2025-10-26 02:30", "clocks changed"),
            ("23:50", "in the future"),
            ("2026-03-01 14:30 IST", "zone is unknown"),
            ("2026-03-01 14:30 Mars/Olympus", "no time zone"),
            ("2026-02-30", "the time is invalid"),
        ] {
            assert!(resolve_in_berlin(text).unwrap_err().contains(reason), "{text}");
        }
    }

    #[test]
    fn ambiguous_text_is_not_a_position() {
        let ambiguous = "|20|20260301|2026-03|03-01|26-03-01|1.3.26|+20m|in 20m|ago|utc|monday 14:30|\
                        13:30 pm|25:00|1:2:+é|99999999999999999999-0";
        for text in ambiguous.split('|') {
            assert!(text.parse::<Position>().is_err(), "{text}: {:?}", text.parse::<Position>());
        }
        assert!(matches!(" END\r".parse(), Ok(Position::End)));
        assert!(matches!("5-0".parse(), Ok(Position::Id(id)) if id == EntryId::new(5, 0)));
    }
}
