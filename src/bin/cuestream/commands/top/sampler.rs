//! Samples groups periodically, and computes their rates.

use std::collections::HashMap;
use std::time::{Duration, Instant, SystemTime};

use cuestream::{Group, GroupId, GroupInfo, RedisBroker};
use futures_util::future::try_join_all;
use serde::Serialize;

use crate::commands::groups::GroupStatus;
use crate::error::CliResult;
use crate::throughput::Throughput;
use crate::{catalog, display};

/// The interval between scans for new streams.
const RESCAN_INTERVAL: Duration = Duration::from_secs(30);
/// A lag up to this is recounted for each sample.
const MAX_RECOUNTED_LAG: u64 = 1000;
/// Maximum number of groups that are sampled concurrently.
const MAX_CONCURRENT_GROUPS: usize = 8;

#[derive(Serialize)]
pub struct Sample {
    at: Option<String>,
    #[serde(flatten)]
    pub status: GroupStatus,
    pub added_per_second: Option<f64>,
    pub read_per_second: Option<f64>,
}

pub struct Sampler {
    broker: RedisBroker,
    named: Vec<String>,
    streams: Vec<String>,
    scanned: Option<Instant>,
    before: HashMap<GroupId, (Instant, GroupInfo)>,
}

impl Sampler {
    pub fn new(broker: RedisBroker, named: Vec<String>) -> Self {
        Self { broker, named, streams: Vec::new(), scanned: None, before: HashMap::new() }
    }

    pub async fn sample_all(&mut self) -> CliResult<Vec<Sample>> {
        if self.scanned.is_none_or(|scanned| scanned.elapsed() > RESCAN_INTERVAL) {
            self.streams = catalog::list_streams(&self.broker, &self.named).await?;
            self.scanned = Some(Instant::now());
        }
        let groups =
            catalog::list_groups(&self.broker, &self.streams, !self.named.is_empty()).await?;
        let (mut samples, mut seen) = (Vec::new(), HashMap::new());
        for chunk in groups.chunks(MAX_CONCURRENT_GROUPS) {
            let sample_results =
                try_join_all(chunk.iter().map(|group| self.sample_group(group))).await?;
            for (sample, at, info) in sample_results.into_iter().flatten() {
                samples.push(sample);
                seen.insert(info.id.clone(), (at, info));
            }
        }
        self.before = seen;
        Ok(samples)
    }

    async fn sample_group(&self, group: &Group) -> CliResult<Option<(Sample, Instant, GroupInfo)>> {
        let now = Instant::now();
        let Some(mut info) = catalog::describe_group(group, MAX_RECOUNTED_LAG).await? else {
            return Ok(None);
        };
        let (mut added_per_second, mut read_per_second) = (None, None);
        if let Some((previous_time, before)) = self.before.get(&info.id) {
            let Throughput { added, read } =
                Throughput::measure(&self.broker, before, &mut info).await?;
            let rate = |entries: u64| {
                (entries as f64 / (now - *previous_time).as_secs_f64() * 10.0).round() / 10.0
            };
            (added_per_second, read_per_second) = (Some(rate(added)), read.map(rate));
        }
        let (at, status) = (display::format_timestamp(SystemTime::now()), GroupStatus::new(&info));
        Ok(Some((Sample { at, status, added_per_second, read_per_second }, now, info)))
    }
}
