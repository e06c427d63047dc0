//! Human-readable formatting of times, cursors and counts.

use std::time::{Duration, SystemTime};

use cuestream::EntryId;
use indicatif::HumanCount;
use jiff::Timestamp;
use jiff::tz::TimeZone;

/// Formats `time` in the local zone, with its offset. The result is a valid time argument.
pub fn format_time(time: SystemTime) -> String {
    let Ok(time) = Timestamp::try_from(time) else { return "out of range".into() };
    let time = time.to_zoned_datetime(TimeZone::system());
    let zone =
        if time.offset().is_zero() { "UTC".into() } else { time.strftime("%:z").to_string() };
    format!("{} {zone}", time.strftime("%Y-%m-%d %H:%M:%S"))
}

/// RFC 3339 in UTC, for scripts.
pub fn format_timestamp(time: SystemTime) -> Option<String> {
    Timestamp::try_from(time).ok().map(|time| format!("{time:.3}"))
}

/// Describes the position after the id `last_read`.
pub fn format_cursor(last_read: EntryId) -> String {
    match last_read {
        EntryId::ZERO => "the beginning".into(),
        _ if last_read.sequence() == u64::MAX => format!("before {}", last_read.next()),
        _ => format!("after {last_read}"),
    }
}

/// The timestamp of the position after `last_read`.
pub fn get_cursor_time(last_read: EntryId) -> Option<SystemTime> {
    (last_read != EntryId::ZERO).then(|| last_read.next().time())
}

pub fn format_cursor_with_time(last_read: EntryId) -> String {
    let added_at =
        get_cursor_time(last_read).map(|added_at| format!(" ({})", format_time(added_at)));
    format_cursor(last_read) + &added_at.unwrap_or_default()
}

pub fn format_duration(age: Duration) -> String {
    match age.as_secs() {
        0 => format!("{}ms", age.as_millis()),
        seconds @ ..60 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m {}s", seconds / 60, seconds % 60),
        seconds @ ..86400 => format!("{}h {}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d {}h", seconds / 86400, seconds / 3600 % 24),
    }
}

pub fn to_millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}

pub fn format_number(number: u64) -> String {
    HumanCount(number).to_string()
}

/// Such as `1 entry` or `2,000 entries`.
pub fn format_count(count: u64, noun: &str) -> String {
    match noun.strip_suffix('y') {
        _ if count == 1 => format!("1 {noun}"),
        Some(stem) => format!("{} {stem}ies", format_number(count)),
        None => format!("{} {noun}s", format_number(count)),
    }
}

/// Truncates `text` to `max_chars` characters and an ellipsis.
pub fn truncate(text: &str, max_chars: usize) -> String {
    text.char_indices()
        .nth(max_chars)
        .map_or_else(|| text.into(), |(offset, _)| format!("{}…", &text[..offset]))
}
