//! Strings, hashes, sets, sorted sets and lists in memory, with the commands that handlers commonly use.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::str::FromStr;
use std::time::{Duration, Instant};

use redis::Value;

type Bytes = Vec<u8>;

enum StoredValue {
    String(Bytes),
    Hash(BTreeMap<Bytes, Bytes>),
    Set(BTreeMap<Bytes, Bytes>),
    /// Each member, with its score as text.
    SortedSet(BTreeMap<Bytes, Bytes>),
    List(VecDeque<Bytes>),
}

#[derive(Default)]
pub(super) struct Values {
    values: HashMap<Bytes, StoredValue>,
    expiries: HashMap<Bytes, Instant>,
}

enum CommandError {
    Unsupported,
    Rejected(&'static str),
}

type Reply = Result<Value, CommandError>;

const WRONG_TYPE: CommandError =
    CommandError::Rejected("WRONGTYPE the key holds another kind of value");

fn parse<T: FromStr>(text: &[u8]) -> Result<T, CommandError> {
    let number = str::from_utf8(text).ok().and_then(|text| text.parse().ok());
    number.ok_or(CommandError::Rejected("the value is not a number of the required kind"))
}

fn to_value(bytes: Option<&Bytes>) -> Value {
    bytes.cloned().map_or(Value::Nil, Value::BulkString)
}

fn to_count(count: usize) -> Reply {
    Ok(Value::Int(count as i64))
}

/// The sum of the integer in `text`, or zero, and `amount`.
fn add_integer(text: Option<&Bytes>, amount: i64) -> Result<i64, CommandError> {
    let sum = text.map_or(Ok(0), |text| parse::<i64>(text))?.checked_add(amount);
    sum.ok_or(CommandError::Rejected("the increment would overflow"))
}

impl Values {
    /// Returns whether the key existed.
    pub fn remove(&mut self, key: &[u8]) -> bool {
        let is_live = self.expiries.remove(key).is_none_or(|expiry| expiry > Instant::now());
        self.values.remove(key).is_some() && is_live
    }

    /// `None` if the command, or this form of it, is not supported.
    pub fn run_command(
        &mut self,
        name: &str,
        arguments: &[&[u8]],
    ) -> Option<Result<Value, String>> {
        let (key, rest) = arguments.split_first()?;
        if self.expiries.get(*key).is_some_and(|expiry| *expiry <= Instant::now()) {
            self.remove(key);
        }
        let reply = self.dispatch(name, key, rest);
        let is_empty = match self.values.get(*key) {
            Some(StoredValue::Hash(map) | StoredValue::Set(map) | StoredValue::SortedSet(map)) => {
                map.is_empty()
            }
            Some(StoredValue::List(list)) => list.is_empty(),
            Some(StoredValue::String(_)) | None => false,
        };
        if is_empty {
            self.remove(key);
        }
        match reply {
            Ok(value) => Some(Ok(value)),
            Err(CommandError::Rejected(cause)) => Some(Err(cause.into())),
            Err(CommandError::Unsupported) => None,
        }
    }

    fn dispatch(&mut self, name: &str, key: &[u8], rest: &[&[u8]]) -> Reply {
        let empty = match name {
            "HDEL" | "HGET" | "HGETALL" | "HINCRBY" | "HINCRBYFLOAT" | "HLEN" | "HMSET"
            | "HSET" => StoredValue::Hash(BTreeMap::new()),
            "SADD" | "SCARD" | "SISMEMBER" | "SMEMBERS" | "SREM" => {
                StoredValue::Set(BTreeMap::new())
            }
            "ZADD" | "ZCARD" | "ZINCRBY" | "ZREM" | "ZSCORE" => {
                StoredValue::SortedSet(BTreeMap::new())
            }
            "LLEN" | "LPUSH" | "LRANGE" | "RPUSH" => StoredValue::List(VecDeque::new()),
            _ => return self.run_key_command(name, key, rest),
        };
        let kind = std::mem::discriminant(&empty);
        match self.values.entry(key.into()).or_insert(empty) {
            stored if std::mem::discriminant(stored) != kind => Err(WRONG_TYPE),
            StoredValue::Hash(map) | StoredValue::Set(map) | StoredValue::SortedSet(map) => {
                run_map_command(map, name, rest)
            }
            StoredValue::List(list) => run_list_command(list, name, rest),
            StoredValue::String(_) => Err(WRONG_TYPE),
        }
    }

    /// The commands for strings, and for keys of any type.
    fn run_key_command(&mut self, name: &str, key: &[u8], rest: &[&[u8]]) -> Reply {
        let text = match self.values.get(key) {
            Some(StoredValue::String(text)) => Ok(Some(text)),
            Some(_) => Err(WRONG_TYPE),
            None => Ok(None),
        };
        let amount = match (name, rest) {
            ("GET", []) => return text.map(to_value),
            ("EXISTS", []) => return to_count(self.values.contains_key(key).into()),
            ("EXPIRE", [seconds]) => {
                return self.expire(key, Duration::from_secs(parse::<u32>(seconds)?.into()));
            }
            ("PEXPIRE", [millis]) => {
                return self.expire(key, Duration::from_millis(parse::<u32>(millis)?.into()));
            }
            ("SET", [value]) | ("SETEX", [_, value]) => {
                self.remove(key);
                self.values.insert(key.into(), StoredValue::String(value.to_vec()));
                if let [seconds, _] = rest {
                    self.run_key_command("EXPIRE", key, &[seconds])?;
                }
                return Ok(Value::Okay);
            }
            ("INCR", []) => 1,
            ("DECR", []) => -1,
            ("INCRBY", [amount]) => parse(amount)?,
            ("DECRBY", [amount]) => parse::<i64>(amount)?.saturating_neg(),
            _ => return Err(CommandError::Unsupported),
        };
        let sum = add_integer(text?, amount)?;
        self.values.insert(key.into(), StoredValue::String(sum.to_string().into()));
        Ok(Value::Int(sum))
    }

    fn expire(&mut self, key: &[u8], lifetime: Duration) -> Reply {
        let exists = self.values.contains_key(key);
        self.expiries.extend(exists.then(|| (key.into(), Instant::now() + lifetime)));
        to_count(exists.into())
    }
}

fn run_map_command(map: &mut BTreeMap<Bytes, Bytes>, name: &str, rest: &[&[u8]]) -> Reply {
    let previous_length = map.len();
    match (name, rest, rest.as_chunks()) {
        ("HGET" | "ZSCORE", [field], _) => return Ok(to_value(map.get(*field))),
        ("HLEN" | "SCARD" | "ZCARD", [], _) => return to_count(map.len()),
        ("SISMEMBER", [member], _) => return to_count(map.contains_key(*member).into()),
        ("SMEMBERS", [], _) => {
            return Ok(Value::Array(map.keys().map(Some).map(to_value).collect()));
        }
        ("HGETALL", [], _) => {
            let items = map.iter().flat_map(|(field, value)| [Some(field), Some(value)]);
            return Ok(Value::Array(items.map(to_value).collect()));
        }
        ("HINCRBY", [field, amount], _) => {
            let sum = add_integer(map.get(*field), parse(amount)?)?;
            map.insert(field.to_vec(), sum.to_string().into());
            return Ok(Value::Int(sum));
        }
        ("HINCRBYFLOAT", [field, amount], _) | ("ZINCRBY", [amount, field], _) => {
            let sum =
                map.get(*field).map_or(Ok(0.0), |text| parse::<f64>(text))? + parse::<f64>(amount)?;
            map.insert(field.to_vec(), sum.to_string().into());
            return Ok(to_value(map.get(*field)));
        }
        ("HDEL" | "SREM" | "ZREM", [_, ..], _) => {
            rest.iter().for_each(|field| drop(map.remove(*field)))
        }
        ("SADD", [_, ..], _) => {
            map.extend(rest.iter().map(|member| (member.to_vec(), Bytes::new())))
        }
        ("HSET" | "HMSET", [_, ..], (pairs, [])) => {
            map.extend(pairs.iter().map(|[field, value]| (field.to_vec(), value.to_vec())))
        }
        ("ZADD", [_, ..], (pairs, [])) => {
            for [score, member] in pairs {
                map.insert(member.to_vec(), parse::<f64>(score)?.to_string().into());
            }
        }
        _ => return Err(CommandError::Unsupported),
    }
    to_count(map.len().abs_diff(previous_length))
}

fn run_list_command(list: &mut VecDeque<Bytes>, name: &str, rest: &[&[u8]]) -> Reply {
    match (name, rest) {
        ("LLEN", []) => {}
        ("LPUSH", [_, ..]) => rest.iter().for_each(|item| list.push_front(item.to_vec())),
        ("RPUSH", [_, ..]) => list.extend(rest.iter().map(|item| item.to_vec())),
        ("LRANGE", [start, stop]) => {
            let resolve = |text| {
                parse::<i64>(text)
                    .map(|index| if index < 0 { index + list.len() as i64 } else { index })
            };
            let range = resolve(start)?..=resolve(stop)?;
            let items = (0..).zip(&*list).filter(|(index, _)| range.contains(index));
            return Ok(Value::Array(items.map(|(_, item)| to_value(Some(item))).collect()));
        }
        _ => return Err(CommandError::Unsupported),
    }
    to_count(list.len())
}
