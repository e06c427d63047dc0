//! The events of a round. All are recorded on one thread, so they are totally ordered.

use cuestream_actors::store::{Change, GroupState};
use cuestream_actors::{EntryId, Epoch, Fields, PendingKey, Result, SeekReceipt, Token};

/// An index into the events. It also identifies the assignment or request recorded there.
pub type EventIndex = usize;

/// The field that links a record, and any copy of it, to its [`Assignment`].
const ASSIGNMENT_FIELD: &[u8] = b"assignment";

/// One record that the store returned to one member, whether or not the reply arrived.
#[derive(Clone, Debug)]
pub struct Assignment {
    pub instance: usize,
    pub member: String,
    pub pending_key: PendingKey,
    /// The id that it was published under.
    pub id: EntryId,
    pub origin: Origin,
    /// For a retry copy, the assignment that failed.
    pub copy_of: Option<EventIndex>,
}

#[derive(Clone, Debug)]
pub enum Origin {
    Read(Epoch),
    Claim(Token),
}

pub fn add_assignment_index(fields: &Fields, assignment: EventIndex) -> Fields {
    fields.iter().chain([(ASSIGNMENT_FIELD, assignment.to_string().as_bytes())]).collect()
}

pub fn get_assignment_index(fields: &Fields) -> Option<EventIndex> {
    let (_, number) = fields.iter().filter(|(name, _)| *name == ASSIGNMENT_FIELD).last()?;
    str::from_utf8(number).ok()?.parse().ok()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Worker {
    pub instance: usize,
    /// Counts the instance's actors, so a view that is rebuilt has a new one.
    pub index: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Ack,
    Retry,
    Reject,
    /// An ack with a follow-up.
    Publish,
    /// An ack with a follow-up that can never be written, so that it must become a dead letter.
    PublishInvalid,
}

/// The change that a seeker requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RequestedChange {
    /// A target that leaves the cursor at this id, or at the stream's last if that comes first.
    Cursor {
        at: EntryId,
        rewind_only: bool,
    },
    /// The position of the delivery with this assignment.
    OwnPosition(EventIndex),
    /// An id or a time that the stream has not reached.
    BeyondStream,
    Undo,
    Pause,
    Resume,
}

#[derive(Clone, Debug)]
pub enum Event {
    Published(EntryId),
    Launched {
        instance: usize,
        handler_config: HandlerConfig,
    },
    Joined {
        instance: usize,
        epoch: Epoch,
    },
    Assigned(Assignment),
    Started {
        worker: Worker,
        assignment: EventIndex,
        failures: u32,
        deliveries: u32,
    },
    Ended {
        assignment: EventIndex,
        outcome: Outcome,
    },
    NotifiedOfSeek {
        worker: Worker,
        epoch: Epoch,
    },
    NotifiedCaughtUp {
        worker: Worker,
    },
    /// A settlement that the store applied. Its copies are identified by their assignments.
    Settled {
        instance: usize,
        token: Token,
        acks: Vec<PendingKey>,
        retried: Vec<EventIndex>,
        dead_lettered: Vec<EventIndex>,
        published: Vec<EventIndex>,
    },
    /// The store has rejected a settlement of this instance because it adds data.
    WriteRejected {
        instance: usize,
    },
    /// The store accepts writes again.
    WritesResumed,
    /// A join has moved the cursor back, as the reply to a `NOACK` read may have been lost.
    UntrackedReadRecovered,
    /// Unloaded entries were fetched again.
    Fetched,
    CircuitBreakerOpened {
        instance: usize,
    },
    Requested(RequestedChange),
    /// A change is about to be sent to the store.
    Proposed {
        token: Token,
        by: String,
    },
    /// The future of this request was dropped.
    Cancelled {
        request: EventIndex,
    },
    Responded {
        request: EventIndex,
        result: Box<Result<SeekReceipt>>,
    },
}

/// The configuration of an instance's handler.
#[derive(Clone, Copy, Debug, Default)]
pub struct HandlerConfig {
    pub workers: usize,
    pub keyed: bool,
    pub batch: Option<usize>,
    pub notices: bool,
    pub retries_in_place: bool,
    /// Whether deliveries take long enough for a seek to find queued entries.
    pub slow: bool,
}

/// The ordering key of an entry.
pub fn get_key(id: EntryId) -> u64 {
    id.millis() % 3
}

/// A finished round.
#[derive(Debug)]
pub struct History {
    pub events: Vec<Event>,
    /// Whether no reply was lost, no instance crashed and no lease expired.
    pub is_fault_free: bool,
    pub view: bool,
    pub is_private: bool,
    /// The last id that was trimmed before the round began, or zero.
    pub trimmed: EntryId,
    /// The group once every instance had stopped, with its whole log.
    pub end: GroupState,
    /// The number of entries in the valid and in the misconfigured follow-up stream.
    pub follow_up_counts: [u64; 2],
    /// How often a runtime actor was restarted.
    pub restarts: u64,
    /// The condition whose wait timed out, if any.
    pub timed_out_on: Option<String>,
}

impl History {
    pub fn iter_seeks(&self) -> impl DoubleEndedIterator<Item = &Change> {
        self.end.changes.iter().filter(|change| change.is_seek())
    }

    /// Every change and event, one to a line.
    pub fn format_transcript(&self) -> String {
        let changes = self.end.changes.iter().map(|change| format!("{change:?}\n"));
        let events = self.events.iter().enumerate().map(|(at, event)| format!("{at}: {event:?}\n"));
        changes.chain(events).chain([format!("{:?}\n", self.end.consumers)]).collect()
    }
}
