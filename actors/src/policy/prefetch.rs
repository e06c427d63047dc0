//! How much to read ahead: enough that the server never waits, and no more than starts soon.

use std::time::Duration;

use super::settings::Settings;

/// The work that is held beyond the running deliveries, in handler time.
const HORIZON: Duration = Duration::from_millis(50);
/// Larger pages save the client little, and resize the server's pending list by more than its
/// allocator caches, which makes each read 20% slower.
const MAX_PAGE_SIZE: usize = 700;
/// A view's rebuild has no pending list, and larger pages save it context switches.
const MAX_UNTRACKED_PAGE_SIZE: usize = 2000;
const MAX_WINDOW: usize = 8192;
const PAGE_BYTES: usize = 512 << 10;
/// One entry may be parked for each this many of `prefetch_bytes`.
const BYTES_PER_PARKED_ENTRY: usize = 128;
const MIN_PARKED_LIMIT: usize = 16;

/// Estimates the handler's speed and the entries' size, and derives the credit for reads.
#[derive(Debug)]
pub(crate) struct PrefetchController {
    worker_count: usize,
    /// Two deliveries for each worker: the running one, and its next.
    min_window: usize,
    max_bytes: usize,
    max_page_size: usize,
    /// Starts small and doubles, as nothing is known of the first entries.
    slow_start_size: usize,
    /// The handler's speed, as entries in time. Older work decays, and as each delivery is weighted
    /// by its duration, a thread that is preempted once does not shrink the window.
    recent_entries: f64,
    recent_time: Duration,
    entry_bytes: usize,
}

/// A number of entries and their total size.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Load {
    pub entries: usize,
    pub bytes: usize,
}

impl PrefetchController {
    pub fn new(settings: &Settings) -> Self {
        Self {
            worker_count: settings.workers,
            min_window: 2 * settings.workers * settings.get_batch_limit(),
            max_bytes: settings.prefetch_bytes,
            max_page_size: if settings.has_untracked_reads() {
                MAX_UNTRACKED_PAGE_SIZE
            } else {
                MAX_PAGE_SIZE
            },
            slow_start_size: settings.get_batch_limit().min(16),
            recent_entries: 0.0,
            recent_time: Duration::ZERO,
            entry_bytes: 1,
        }
    }

    pub fn record_page(&mut self, page: Load) {
        if let Some(mean) = page.bytes.checked_div(page.entries) {
            // The estimate rises at once, and falls slowly.
            self.entry_bytes = mean.max((3 * self.entry_bytes + mean) / 4).max(1);
            self.slow_start_size =
                self.slow_start_size.max(2 * page.entries).min(self.max_page_size);
        }
    }

    #[inline]
    pub fn record_delivery(&mut self, entry_count: usize, elapsed: Duration) {
        self.recent_entries += entry_count as f64;
        self.recent_time += elapsed;
        if self.recent_time > 2 * HORIZON {
            self.recent_entries *= HORIZON.div_duration_f64(self.recent_time);
            self.recent_time = HORIZON;
        }
    }

    /// How many entries the workers handle in `time`.
    pub fn estimate_capacity(&self, time: Duration) -> usize {
        let ratio = time.div_duration_f64(self.recent_time.max(Duration::from_nanos(1)));
        (self.worker_count as f64 * self.recent_entries * ratio).min(u32::MAX.into()) as usize
    }

    /// The maximum number of active entries.
    pub fn get_window(&self) -> usize {
        self.min_window + self.estimate_capacity(HORIZON).min(MAX_WINDOW)
    }

    /// The size of a full page, whatever the handler's speed.
    pub fn get_max_page_size(&self) -> usize {
        let size_by_bytes = PAGE_BYTES.min(self.max_bytes / 2) / self.entry_bytes;
        self.slow_start_size.min(size_by_bytes).max(1)
    }

    /// The size of a full page.
    pub fn get_page_size(&self) -> usize {
        self.get_max_page_size().min(self.get_window() / 2).max(1)
    }

    /// The size at which a reply omits further fields, in case the entries have grown.
    pub fn get_max_reply_bytes(&self) -> usize {
        (2 * PAGE_BYTES).min(self.max_bytes)
    }

    pub fn has_capacity_to_park(&self, parked: Load) -> bool {
        let max_entries = (self.max_bytes / BYTES_PER_PARKED_ENTRY).max(MIN_PARKED_LIMIT);
        parked.entries < max_entries && parked.bytes < self.max_bytes
    }

    /// How many entries to request beside those that are held and the `requested_count` in flight.
    pub fn get_credit(&self, active: Load, parked: Load, requested_count: usize) -> Option<usize> {
        let page_size = self.get_page_size();
        let incoming_count = requested_count + page_size;
        let fits = active.entries + incoming_count <= self.get_window()
            && active.bytes + parked.bytes + incoming_count * self.entry_bytes <= self.max_bytes;
        let is_empty = active.entries + requested_count == 0;
        ((fits || is_empty) && self.has_capacity_to_park(parked)).then_some(page_size)
    }
}

/// How many reads to keep in flight: three hide the client's latency, and more the network's.
pub(crate) fn get_pipeline_depth(round_trip: Duration) -> usize {
    (3 + round_trip.as_micros() / 300).min(12) as usize
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn create_controller(
        workers: usize,
        entry_bytes: usize,
        entry_time: Duration,
    ) -> PrefetchController {
        let mut controller = PrefetchController::new(&Settings { workers, ..Settings::default() });
        controller.record_page(Load { entries: MAX_PAGE_SIZE, bytes: MAX_PAGE_SIZE * entry_bytes });
        controller.record_delivery(1, entry_time);
        controller
    }

    proptest! {
        #![proptest_config(crate::create_seeded_config())]

        #[test]
        fn credit_is_bounded_and_never_withheld_from_an_empty_instance(
            workers in 1..300usize, size in 1..20_000_000usize, nanos in 0..2_000_000_000u64,
        ) {
            let controller = create_controller(workers, size, Duration::from_nanos(nanos));
            let mut requested = 0;
            while let Some(page) = controller.get_credit(Load::default(), Load::default(), requested) {
                requested += page;
            }
            prop_assert!((1..=MAX_WINDOW + 2 * workers).contains(&requested));
            prop_assert!(requested == 1 || requested * size <= Settings::default().prefetch_bytes);
        }
    }

    #[test]
    fn one_slow_delivery_does_not_shrink_the_window_but_a_lasting_slowdown_does() {
        let mut controller = create_controller(1, 70, Duration::from_micros(1));
        controller.record_delivery(50_000, Duration::from_millis(50));
        controller.record_delivery(1, Duration::from_millis(10));
        assert_eq!(controller.get_window(), MAX_WINDOW + 2);
        (0..4).for_each(|_| controller.record_delivery(1, Duration::from_secs(1)));
        assert_eq!((controller.get_window(), controller.get_page_size()), (2, 1));
    }

    #[test]
    fn a_slow_handler_holds_only_its_next_entry_and_a_fast_one_gets_full_pages() {
        assert_eq!(create_controller(1, 70, Duration::from_secs(1)).get_window(), 2);
        assert_eq!(
            create_controller(1, 70, Duration::from_micros(1)).get_page_size(),
            MAX_PAGE_SIZE
        );
    }
}
