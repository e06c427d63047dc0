//! A settlement in memory, with its commands. It mirrors `settle.lua` and `execute.lua`.

use cuestream_actors::store::{Execution, Fenced, Settlement, StoreResult, UnappliedEntry};
use cuestream_actors::{Commands, GroupId, Writes};

use super::{Data, commands};

impl Data {
    pub(super) fn settle(
        &mut self,
        id: &GroupId,
        settlement: &Settlement,
    ) -> StoreResult<Fenced<Vec<UnappliedEntry>>> {
        let Some((group, _)) = self.find_group(id) else { return Ok(Fenced::Gone) };
        let reply = group.begin_settlement(settlement);
        let mut unapplied = Vec::new();
        if matches!(reply, Fenced::Done(true)) {
            let mut failures = std::mem::take(&mut group.failures);
            self.append_follow_ups(&settlement.follow_ups)?;
            for Execution { entries, writes } in &settlement.executions {
                let is_withheld = (settlement.stops_at_failure && !unapplied.is_empty())
                    || entries.iter().any(|key| failures.contains_key(key));
                if !is_withheld {
                    let Err(cause) = self.apply_writes(writes) else { continue };
                    failures.extend(entries.iter().map(|key| (*key, cause.clone())));
                }
                unapplied.extend(entries.iter().map(|key| (*key, failures.get(key).cloned())));
            }
            if let Some((group, _)) = self.find_group(id) {
                group.failures = failures;
                group.end_settlement(settlement, &unapplied);
            }
        }
        Ok(reply.map(|_| unapplied))
    }

    fn apply_writes(&mut self, writes: &Writes) -> Result<(), String> {
        for (number, command) in (1..).zip(writes.commands.iter().flat_map(Commands::iter)) {
            let arguments = Vec::from_iter(command);
            commands::run_arguments(self, &arguments).map_err(|error| {
                let [name, key] = [0, 1].map(|index| String::from_utf8_lossy(arguments.get(index).unwrap_or(&&[][..])));
                format!("command {number} ({name} {key}) failed, and only those before it were applied: {error}")
            })?;
        }
        self.append_follow_ups(&writes.follow_ups).map_err(|error| error.to_string())
    }
}
