//! The events of every process, totally ordered.
//!
//! A record is one write to a file in append mode, so it outlives a SIGKILL that follows it.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

/// Eight bytes divide a page, so that no record is ever torn.
const RECORD_BYTES: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// The handler was called.
    Started,
    /// The handler is about to return an ack.
    Handled,
    /// The handler's own seek has returned.
    SeekReturned,
    /// The handler's own seek was refused.
    SeekRefused,
    NotifiedOfSeek,
    NotifiedCaughtUp,
    /// The app has become ready.
    Ready,
    /// The app is no longer ready.
    NotReady,
}

const STEPS: [Step; 8] = [
    Step::Started,
    Step::Handled,
    Step::SeekReturned,
    Step::SeekRefused,
    Step::NotifiedOfSeek,
    Step::NotifiedCaughtUp,
    Step::Ready,
    Step::NotReady,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record {
    pub instance: u16,
    pub step: Step,
    pub entry: u64,
}

pub struct Journal {
    pub path: PathBuf,
    file: File,
}

impl Journal {
    pub fn open(path: &Path) -> Self {
        Self {
            path: path.into(),
            file: File::options().create(true).append(true).open(path).unwrap(),
        }
    }

    pub fn write(&self, Record { instance, step, entry }: Record) {
        let word = entry << 24 | u64::from(instance) << 8 | step as u64;
        (&self.file).write_all(&word.to_le_bytes()).unwrap();
    }

    /// The current number of records.
    pub fn get_offset(&self) -> usize {
        self.file.metadata().unwrap().len() as usize / RECORD_BYTES
    }

    pub fn read(&self) -> Records {
        let record = |bytes: &[u8; RECORD_BYTES]| {
            let word = u64::from_le_bytes(*bytes);
            Record {
                instance: (word >> 8) as u16,
                step: STEPS[word as u8 as usize],
                entry: word >> 24,
            }
        };
        Records(fs::read(&self.path).unwrap().as_chunks().0.iter().map(record).collect())
    }
}

pub struct Records(pub Vec<Record>);

impl Records {
    pub fn since(mut self, offset: usize) -> Self {
        Self(self.0.split_off(offset))
    }

    /// The records after the first `step`.
    pub fn after(self, step: Step) -> Self {
        let first = self.0.iter().position(|record| record.step == step);
        self.since(first.unwrap_or_else(|| panic!("there is no {step:?}")) + 1)
    }

    pub fn filter_instance(mut self, instance: u16) -> Self {
        self.0.retain(|record| record.instance == instance);
        self
    }

    pub fn list_entries(&self, step: Step) -> Vec<u64> {
        self.0.iter().filter(|record| record.step == step).map(|record| record.entry).collect()
    }

    pub fn list_started(&self) -> Vec<u64> {
        self.list_entries(Step::Started)
    }

    pub fn list_handled(&self) -> Vec<u64> {
        self.list_entries(Step::Handled)
    }
}
