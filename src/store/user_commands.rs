//! Which of a user's commands can run with an ack, and which of their arguments are keys.

use cuestream_actors::{Arguments, Commands};

/// Lua cannot pass 8,000 values to one call.
const MAX_ARGUMENT_COUNT: usize = 5000;
/// They run in one step, during which the server does nothing else.
const MAX_COMMAND_COUNT: usize = 100_000;

/// The indexes of a command's keys, with its name at 0.
struct KeySpec {
    first: usize,
    count: usize,
    step: usize,
}

/// Fails with what is wrong with the command, to follow its name.
fn get_key_spec(mut arguments: Arguments<'_>) -> Result<KeySpec, &'static str> {
    let (mut buffer, name) = ([0; 24], arguments.next().ok_or("is empty")?);
    let name = buffer.get_mut(..name.len()).map(|upper| {
        upper.copy_from_slice(name);
        upper.make_ascii_uppercase();
        str::from_utf8(upper).unwrap_or_default()
    });
    let mut parse_count = |index| {
        arguments
            .nth(index)
            .and_then(|text| str::from_utf8(text).ok()?.parse().ok())
            .unwrap_or(0usize)
    };
    let (first, count, step) = match name.unwrap_or_default() {
        "BLMOVE" | "BLMPOP" | "BLPOP" | "BRPOP" | "BRPOPLPUSH" | "BZMPOP" | "BZPOPMAX"
        | "BZPOPMIN" | "WAIT" | "WAITAOF" | "XREAD" | "XREADGROUP" => return Err("can block"),
        "ACL" | "ASKING" | "AUTH" | "BGREWRITEAOF" | "BGSAVE" | "CLIENT" | "CLUSTER" | "CONFIG"
        | "DEBUG" | "DISCARD" | "EVAL" | "EVALSHA" | "EVALSHA_RO" | "EVAL_RO" | "EXEC"
        | "FAILOVER" | "FCALL" | "FCALL_RO" | "FUNCTION" | "HELLO" | "LATENCY" | "MODULE"
        | "MONITOR" | "MULTI" | "PSUBSCRIBE" | "PSYNC" | "PUNSUBSCRIBE" | "QUIT" | "READONLY"
        | "READWRITE" | "REPLCONF" | "REPLICAOF" | "RESET" | "ROLE" | "SAVE" | "SCRIPT"
        | "SHUTDOWN" | "SLAVEOF" | "SSUBSCRIBE" | "SUBSCRIBE" | "SUNSUBSCRIBE" | "SYNC"
        | "UNSUBSCRIBE" | "UNWATCH" | "WATCH" => return Err("may not run in a script"),
        "FLUSHALL" | "FLUSHDB" | "MIGRATE" | "SELECT" | "SWAPDB" => {
            return Err("would affect the ack itself");
        }
        "ECHO" | "PING" | "PUBLISH" | "TIME" => (1, 0, 1),
        "DEL" | "EXISTS" | "MGET" | "PFCOUNT" | "PFMERGE" | "SDIFF" | "SDIFFSTORE" | "SINTER"
        | "SINTERSTORE" | "SUNION" | "SUNIONSTORE" | "TOUCH" | "UNLINK" => (1, usize::MAX, 1),
        "MSET" | "MSETNX" => (1, usize::MAX, 2),
        "COPY" | "GEOSEARCHSTORE" | "LMOVE" | "RENAME" | "RENAMENX" | "RPOPLPUSH" | "SMOVE"
        | "ZRANGESTORE" => (1, 2, 1),
        "BITOP" => (2, usize::MAX, 1),
        "MEMORY" | "OBJECT" | "XGROUP" | "XINFO" => (2, 1, 1),
        "LMPOP" | "ZMPOP" => (2, parse_count(0), 1),
        "ZDIFFSTORE" | "ZINTERSTORE" | "ZUNIONSTORE" => (3, parse_count(1), 1),
        _ => (1, 1, 1),
    };
    Ok(KeySpec { first, count, step })
}

/// Fails with the cause if a command cannot run in a script, or if `check_key` fails for a key.
pub(super) fn validate_commands(
    commands: &Commands,
    check_key: impl Fn(&[u8]) -> Result<(), String>,
) -> Result<(), String> {
    for (index, command) in commands.iter().enumerate() {
        let describe = |problem: &str| {
            let name = String::from_utf8_lossy(command.clone().next().unwrap_or_default());
            format!("command {} ({name}) {problem}", index + 1)
        };
        if index >= MAX_COMMAND_COUNT {
            return Err(format!("there are more than {MAX_COMMAND_COUNT}"));
        }
        if command.len() > MAX_ARGUMENT_COUNT {
            return Err(describe(&format!(
                "has more than {MAX_ARGUMENT_COUNT} arguments; split it"
            )));
        }
        let KeySpec { first, count, step } = get_key_spec(command.clone()).map_err(describe)?;
        // Where the keys follow their count, a destination comes before that.
        let destination = command.clone().nth(1).filter(|_| first == 3);
        let mut keys = command.clone().skip(first).step_by(step).take(count).chain(destination);
        keys.try_for_each(&check_key).map_err(|problem| describe(&problem))?;
    }
    Ok(())
}
