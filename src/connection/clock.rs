//! An estimate of a server's clock that does not depend on this machine's wall clock.

use std::time::{Duration, Instant};

use cuestream_actors::EntryId;
use parking_lot::Mutex;
use redis::{FromRedisValue, Value};

use super::failure::Failure;

/// The age of a sample at which the server is asked again.
const SAMPLE_TTL: Duration = Duration::from_secs(60);
/// The local monotonic clock is assumed to run fast by at most one part in this many.
const DRIFT_DIVISOR: u32 = 1000;

/// A lower bound of the server's time, from `TIME` and from the ids that `XADD` generates.
#[derive(Default)]
pub(super) struct ServerClock {
    sample: Mutex<Option<Sample>>,
    /// Whether the server has refused `TIME`. The lock is fair, so callers keep their order.
    is_time_refused: tokio::sync::Mutex<bool>,
}

#[derive(Clone, Copy)]
struct Sample {
    /// Since the Unix epoch.
    server_time: Duration,
    received_at: Instant,
}

impl Sample {
    fn extrapolate(self) -> Duration {
        let elapsed = self.received_at.elapsed();
        self.server_time.saturating_add(elapsed - elapsed / DRIFT_DIVISOR)
    }
}

impl ServerClock {
    /// Returns the time since the Unix epoch, if it is known. Awaits `query_time`, which sends
    /// `TIME`, only if there is no recent sample.
    pub async fn get_time(
        &self,
        query_time: impl Future<Output = Result<Value, Failure>>,
    ) -> Result<Option<Duration>, Failure> {
        let mut is_time_refused = tokio::task::unconstrained(self.is_time_refused.lock()).await;
        let sample = *self.sample.lock();
        if !*is_time_refused && sample.is_none_or(|last| last.received_at.elapsed() > SAMPLE_TTL) {
            match query_time.await.map(<(u32, u32)>::from_redis_value) {
                Ok(Ok((seconds, micros))) => self.record_time(
                    Duration::from_secs(seconds.into()) + Duration::from_micros(micros.into()),
                ),
                Ok(Err(_)) => *is_time_refused = true,
                Err(failure) => match failure.code.as_deref() {
                    Some("NOPERM" | "ERR") => *is_time_refused = true,
                    Some(_) => {}
                    None => return Err(failure),
                },
            }
        }
        Ok(self.sample.lock().map(Sample::extrapolate))
    }

    /// Records an id that the server has just generated.
    ///
    /// An id is never behind the clock. It is ahead if the stream holds an id from the future, and
    /// then its sequence number is above zero, so such an id can only lower the estimate.
    pub fn record_id(&self, id: EntryId) {
        let time = Duration::from_millis(id.millis());
        let is_lower = self.sample.lock().is_some_and(|sample| time < sample.extrapolate());
        if id.sequence() == 0 || is_lower {
            self.record_time(time);
        }
    }

    fn record_time(&self, server_time: Duration) {
        *self.sample.lock() = Some(Sample { server_time, received_at: Instant::now() });
    }
}
