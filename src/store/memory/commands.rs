//! The Redis commands that handlers can send to the in-memory store.

use cuestream_actors::{EntryId, TrimLimit};
use redis::{Arg, Cmd, ErrorKind, RedisError, RedisResult, Value};

use super::Data;
use crate::store::NewEntry;

pub(super) fn run_command(data: &mut Data, command: &Cmd) -> RedisResult<Value> {
    let arguments = command
        .args_iter()
        .map(|arg| if let Arg::Simple(argument) = arg { argument } else { b"0" });
    run_arguments(data, &Vec::from_iter(arguments)).map_err(|text| {
        RedisError::from((ErrorKind::Client, "the in-memory broker refused the command", text))
    })
}

pub(super) fn run_arguments(data: &mut Data, arguments: &[&[u8]]) -> Result<Value, String> {
    let name = String::from_utf8_lossy(arguments.first().unwrap_or(&&[][..])).to_uppercase();
    let arguments = arguments.get(1..).unwrap_or_default();
    let result = dispatch_command(data, &name, arguments)
        .or_else(|| data.values.run_command(&name, arguments));
    result.unwrap_or_else(|| {
        Err(format!(
            "it does not have {name} in this form; it takes only the common commands for strings, hashes, \
             sets and lists, and XADD, XTRIM, XDEL and XLEN, so use real Redis for this command"
        ))
    })
}

fn dispatch_command(
    data: &mut Data,
    name: &str,
    arguments: &[&[u8]],
) -> Option<Result<Value, String>> {
    let (key, mut rest) = (str::from_utf8(arguments.first()?).ok()?, &arguments[1..]);
    let topic = data.topics.get_mut(key);
    let count = match name {
        "XLEN" => topic.map_or(0, |topic| topic.stream.entries.len()),
        "XTRIM" => {
            let cap = parse_trim_limit(&mut rest).filter(|_| rest.is_empty())?;
            topic.map_or(0, |topic| topic.trim(cap) as usize)
        }
        "XDEL" => {
            let ids =
                rest.iter().map(|id| EntryId::try_from(*id).ok()).collect::<Option<Vec<_>>>()?;
            topic.map_or(0, |topic| ids.iter().filter(|id| topic.stream.delete(**id)).count())
        }
        "DEL" | "UNLINK" => {
            let mut remove = |key| {
                data.values.remove(key)
                    || data.topics.remove(&*String::from_utf8_lossy(key)).is_some()
            };
            arguments.iter().filter(|key| remove(key)).count()
        }
        "XADD" => {
            let cap = parse_trim_limit(&mut rest);
            let (id, items) = rest.split_first().filter(|(_, items)| !items.is_empty())?;
            let id = if *id == b"*" { None } else { Some(EntryId::try_from(*id).ok()?) };
            let (pairs, []) = items.as_chunks() else { return None };
            let fields = pairs.iter().map(|[name, value]| (name, value)).collect();
            let id =
                data.append(key, NewEntry { id, fields, cap }).map_err(|error| error.to_string());
            return Some(id.map(|id| Value::BulkString(id.to_string().into())));
        }
        _ => return None,
    };
    Some(Ok(Value::Int(count as i64)))
}

/// Consumes a leading `MAXLEN|MINID [=|~] threshold [LIMIT count]`. Trimming is always exact.
fn parse_trim_limit(arguments: &mut &[&[u8]]) -> Option<TrimLimit> {
    let (kind, threshold, rest) = match *arguments {
        [kind, b"=" | b"~", threshold, rest @ ..] | [kind, threshold, rest @ ..] => {
            (kind, threshold, rest)
        }
        _ => return None,
    };
    let cap = match &*kind.to_ascii_uppercase() {
        b"MAXLEN" => TrimLimit::Length(str::from_utf8(threshold).ok()?.parse().ok()?),
        b"MINID" => TrimLimit::Since(EntryId::try_from(*threshold).ok()?),
        _ => return None,
    };
    *arguments = match rest {
        [limit, _, rest @ ..] if limit.eq_ignore_ascii_case(b"LIMIT") => rest,
        _ => rest,
    };
    Some(cap)
}
