//! A snapshot of a view: its record in the store, and its state on the way to and from an actor.

use std::any::Any;
use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::id::EntryId;

/// A stored snapshot of a view, or of one of its partitions.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct SnapshotInfo {
    /// When its save began, in Unix milliseconds by the server's clock. A later one has a greater id.
    pub id: u64,
    /// The `Snapshot::VERSION` of its state.
    pub version: u32,
    /// For the key of each source, the last entry that the state includes.
    pub positions: BTreeMap<String, EntryId>,
    /// How many entries the state includes.
    pub entry_count: u64,
    /// The size of the state as MessagePack.
    pub state_bytes: u64,
    /// Its size in the store, which is compressed.
    pub stored_bytes: u64,
    /// The number of chunks that it is stored in.
    pub chunk_count: u32,
    /// The CRC-32 of the stored bytes.
    pub checksum: u32,
    /// How long the save took, in milliseconds.
    pub save_millis: u64,
    /// The subscription that saved it.
    pub saved_by: String,
    /// Whether the view had missed entries, which `accept_missing_history()` allows.
    pub is_partial: bool,
    /// Whether a restore has found a chunk missing or altered.
    pub is_damaged: bool,
    /// The id of the first snapshot of another version that followed it.
    pub superseded_by: Option<u64>,
}

impl SnapshotInfo {
    /// When its save began.
    pub fn time(&self) -> SystemTime {
        UNIX_EPOCH + Duration::from_millis(self.id)
    }

    /// The last entry of the source at `key` that it includes.
    pub(crate) fn get_position(&self, key: &str) -> EntryId {
        self.positions.get(key).copied().unwrap_or_default()
    }
}

/// A copy of an actor's state, as a function that writes it.
pub type StateEncoder = Box<dyn FnOnce(&mut dyn Write) -> Result<(), String> + Send>;

/// A decoded state, of the actor's own type.
pub type DecodedState = Box<dyn Any + Send>;

/// How the state of one type of actor is read.
#[derive(Clone, Copy, Debug)]
pub struct StateDecoder {
    /// The version that the actor writes.
    pub version: u32,
    /// Reads a state of the given version, and migrates it if that is an older one.
    pub decode: fn(u32, &mut dyn Read) -> Result<DecodedState, String>,
}
