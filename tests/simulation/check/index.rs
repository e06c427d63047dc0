//! A history indexed for look-up: each assignment with its deliveries, and each change with its
//! events.

use std::collections::BTreeMap;

use cuestream_actors::store::{Action, Change};
use cuestream_actors::{EntryId, Epoch, PendingKey, ReadSource, SeekReceipt, Token};

use crate::history::{
    Assignment, Event, EventIndex, HandlerConfig, History, Origin, Outcome, Worker,
};

/// One pass of the cursor over a record. A takeover continues it, and a replay begins another.
pub type Selection = (PendingKey, Epoch);

pub struct HistoryIndex<'a> {
    pub history: &'a History,
    pub published: Vec<EntryId>,
    pub handler_config: BTreeMap<usize, HandlerConfig>,
    pub assignments: BTreeMap<EventIndex, IndexedAssignment<'a>>,
    /// The assignment of each selection's read.
    pub selections: BTreeMap<Selection, EventIndex>,
    /// In the order of their starts.
    pub deliveries: Vec<Delivery>,
    pub changes: Vec<IndexedChange<'a>>,
}

pub struct IndexedAssignment<'a> {
    pub assignment: &'a Assignment,
    /// The epoch in which the store assigned it.
    pub epoch: Epoch,
    pub is_read: bool,
    /// How its last delivery ended, and when. `Some(None)` if that began and never ended.
    pub last: Option<Option<(Outcome, EventIndex)>>,
}

pub struct Delivery {
    pub worker: Worker,
    pub assignment: EventIndex,
    pub counts: (u32, u32),
    pub start: EventIndex,
    pub end: Option<(Outcome, EventIndex)>,
}

/// A change in the group's log.
pub struct IndexedChange<'a> {
    pub change: &'a Change,
    pub proposed: EventIndex,
    pub returned: Option<(EventIndex, &'a SeekReceipt)>,
}

impl IndexedChange<'_> {
    /// Whether the cursor is put before the record.
    pub fn replays(&self, (read_source, id): PendingKey) -> bool {
        self.change.is_seek() && read_source == ReadSource::Source && id > self.change.to
    }

    /// Whether the record is skipped, unless its delivery has started.
    pub fn skips(&self, (read_source, id): PendingKey) -> bool {
        let may_skip = matches!(self.change.action, Action::Seek { rewind_only: false, .. });
        may_skip && read_source == ReadSource::Source && id <= self.change.to
    }

    /// Whether the seek clears the pending record and the retries of the entry published as `id`.
    pub fn clears(&self, id: EntryId) -> bool {
        let Change { from, to, action, .. } = *self.change;
        let Action::Seek { clear: true, rewind_only, .. } = action else { return false };
        if rewind_only || to < from { to < id && id <= from } else { id <= to }
    }
}

impl<'a> HistoryIndex<'a> {
    pub fn new(history: &'a History) -> Self {
        let committed =
            |change| IndexedChange { change, proposed: EventIndex::MAX, returned: None };
        let mut index = Self {
            history,
            published: Vec::new(),
            handler_config: BTreeMap::new(),
            assignments: BTreeMap::new(),
            selections: BTreeMap::new(),
            deliveries: Vec::new(),
            changes: history.end.changes.iter().map(committed).collect(),
        };
        history.events.iter().enumerate().for_each(|(at, event)| index.add_event(at, event));
        index
    }

    fn add_event(&mut self, at: EventIndex, event: &'a Event) {
        match event {
            Event::Published(id) => self.published.push(*id),
            Event::Launched { instance, handler_config } => {
                self.handler_config.insert(*instance, *handler_config);
            }
            Event::Assigned(assignment) => {
                let (epoch, is_read) = match &assignment.origin {
                    Origin::Read(epoch) => (*epoch, true),
                    Origin::Claim(token) => (self.get_epoch(token), false),
                };
                self.assignments
                    .insert(at, IndexedAssignment { assignment, epoch, is_read, last: None });
                self.selections.extend(is_read.then_some(((assignment.pending_key, epoch), at)));
            }
            &Event::Started { worker, assignment, failures, deliveries } => {
                let counts = (failures, deliveries);
                self.deliveries.push(Delivery { worker, assignment, counts, start: at, end: None });
                self.assignments.get_mut(&assignment).unwrap().last = Some(None);
            }
            &Event::Ended { assignment, outcome } => {
                let end = Some((outcome, at));
                self.deliveries
                    .iter_mut()
                    .rfind(|each| each.assignment == assignment)
                    .unwrap()
                    .end = end;
                self.assignments.get_mut(&assignment).unwrap().last = Some(end);
            }
            Event::Proposed { token, .. } => {
                if let Some(committed) = self.find_change(token) {
                    committed.proposed = committed.proposed.min(at);
                }
            }
            Event::Responded { result, .. } => {
                if let Ok(receipt) = &**result
                    && let Some(committed) = self.find_change(&receipt.change.token)
                {
                    committed.returned = Some((at, receipt));
                }
            }
            _ => {}
        }
    }

    fn find_change(&mut self, token: &Token) -> Option<&mut IndexedChange<'a>> {
        self.changes.iter_mut().find(|committed| committed.change.token == *token)
    }

    /// A token that is not in the log is the group's creation token.
    pub fn get_epoch(&self, token: &Token) -> Epoch {
        let committed = self.changes.iter().find(|committed| committed.change.token == *token);
        committed.map_or(Epoch(0), |committed| committed.change.epoch)
    }

    /// The changes after `epoch`.
    pub fn iter_changes_since(
        &self,
        epoch: Epoch,
    ) -> impl Iterator<Item = &IndexedChange<'a>> + Clone {
        self.changes.iter().skip_while(move |committed| committed.change.epoch <= epoch)
    }

    /// The selection that `assignment` begins or continues.
    pub fn get_selection(&self, assignment: EventIndex) -> Selection {
        let IndexedAssignment { assignment, epoch, .. } = self.assignments[&assignment];
        let mut earlier = self
            .selections
            .range((assignment.pending_key, Epoch(0))..=(assignment.pending_key, epoch));
        *earlier.next_back().expect("a claimed entry has been read").0
    }

    pub fn iter_events(&self) -> impl Iterator<Item = (EventIndex, &'a Event)> + use<'a> {
        self.history.events.iter().enumerate()
    }
}
