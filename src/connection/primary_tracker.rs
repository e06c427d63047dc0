//! Tracks the primary that the sentinels report, and closes connections to the previous one.
//!
//! A primary that has been replaced continues to accept writes until the sentinels demote it,
//! about ten seconds later, and then discards them. Only the sentinels can report that in time.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::task::AbortHandle;

use super::address::Address;
use super::failure::Failure;
use super::multiplexed::Connection;

/// How long an unconfirmed primary takes precedence over one of an earlier epoch. This must expire,
/// as newly deployed sentinels count from zero.
const REPORT_TTL: Duration = Duration::from_secs(5);

/// The primary according to one sentinel.
pub(super) struct PrimaryReport {
    pub primary: Address,
    /// The sentinels' count of failovers, which distinguishes a new report from a stale one.
    pub epoch: u64,
}

#[derive(Default)]
pub(super) struct PrimaryTracker(Mutex<Option<CurrentPrimary>>);

struct CurrentPrimary {
    report: PrimaryReport,
    confirmed_at: Instant,
    /// The drivers of the connections to this primary.
    drivers: Vec<AbortHandle>,
}

impl PrimaryTracker {
    /// Records a report that was received at `now`, and returns the primary. If that has changed,
    /// every connection to the previous one is closed, including blocked reads.
    pub fn record_report(&self, received: PrimaryReport, now: Instant) -> Address {
        let mut current = self.0.lock();
        if let Some(CurrentPrimary { report: known, confirmed_at, drivers }) = &mut *current {
            let expired = now.duration_since(*confirmed_at) > REPORT_TTL;
            if received.primary == known.primary {
                if received.epoch >= known.epoch || expired {
                    (known.epoch, *confirmed_at) = (received.epoch, now);
                }
                return received.primary;
            }
            if received.epoch <= known.epoch && !expired {
                return known.primary.clone();
            }
            tracing::warn!(old = %known.primary, new = %received.primary, "Redis has failed over");
            drivers.iter().for_each(AbortHandle::abort);
        }
        let primary = received.primary.clone();
        *current =
            Some(CurrentPrimary { report: received, confirmed_at: now, drivers: Vec::new() });
        primary
    }

    /// Closes `connection` at the next failover. Fails if one occurred while it was being opened.
    pub fn register_connection(&self, connection: Connection) -> Result<Connection, Failure> {
        match &mut *self.0.lock() {
            Some(current) if current.report.primary == connection.address => {
                // Only when the list would grow, so that opening many connections stays linear.
                if current.drivers.len() == current.drivers.capacity() {
                    current.drivers.retain(|driver| !driver.is_finished());
                }
                current.drivers.push(connection.get_abort_handle());
                Ok(connection)
            }
            _ => Err(Failure::unreachable(format!(
                "the sentinels no longer name {} as the primary",
                connection.address
            ))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The port of the primary after each `(second, port, epoch)` that a sentinel reports.
    fn track_primaries<const N: usize>(reports: [(u64, u16, u64); N]) -> [u16; N] {
        let (primary_tracker, start) = (PrimaryTracker::default(), Instant::now());
        reports.map(|(second, port, epoch)| {
            let received = PrimaryReport { primary: Address::Tcp("host".into(), port), epoch };
            match primary_tracker.record_report(received, start + Duration::from_secs(second)) {
                Address::Tcp(_, port) => port,
                Address::Unix(_) => unreachable!(),
            }
        })
    }

    #[test]
    fn a_stale_sentinel_does_not_lead_back_to_the_old_primary() {
        let reports = [(0, 1, 0), (1, 2, 1), (2, 1, 0), (5, 2, 1), (9, 1, 0), (9, 3, 1)];
        assert_eq!(track_primaries(reports), [1, 2, 2, 2, 2, 2]);
    }

    #[test]
    fn sentinels_that_count_from_zero_again_are_followed() {
        assert_eq!(track_primaries([(0, 1, 7), (1, 2, 0), (6, 2, 0)]), [1, 1, 2]);
        assert_eq!(track_primaries([(0, 1, 7), (3, 1, 0), (6, 1, 0), (7, 2, 1)]), [1, 1, 1, 2]);
    }
}
