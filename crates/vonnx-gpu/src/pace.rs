//! How much work one submission may hold. Windows resets a GPU that spends two seconds on one.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use crate::Capabilities;

/// What a submission should take by its estimate. That leaves room for an estimate to be 50 times too low.
pub const SLICE: Duration = Duration::from_millis(40);
/// A run that has been timed at no more than this is not cut.
pub const LONGEST_WHOLE_RUN: Duration = Duration::from_millis(250);
/// The budget rises to at most this many times the work that has been seen to end in time.
const MOST_GROWTH: u64 = 4;
/// A stall that has some other cause lowers the budget to no less than its first value over this.
const MOST_SHRINKAGE: u64 = 4;

/// An estimate, in the time that a multiply-add takes. Its bounds differ where data on the device decides.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Work {
    pub least: u64,
    pub most: u64,
}

impl Work {
    pub fn exactly(operations: u64) -> Work {
        Work { least: operations, most: operations }
    }

    pub fn plus(self, other: Work) -> Work {
        Work { least: self.least.saturating_add(other.least), most: self.most.saturating_add(other.most) }
    }

    pub fn share(self, part: u64, whole: u64) -> Work {
        Work { least: scale(self.least, part, whole), most: scale(self.most, part, whole) }
    }
}

pub fn scale(value: u64, numerator: u64, denominator: u64) -> u64 {
    (u128::from(value) * u128::from(numerator) / u128::from(denominator.max(1))).try_into().unwrap_or(u64::MAX)
}

/// The work that a device gets through in a [`SLICE`].
pub struct Pace {
    budget: AtomicU64,
    floor: u64,
    /// A test's budget, which no measurement changes, or 0.
    fixed: AtomicU64,
}

impl Pace {
    /// Starts from a guess at the multiply-adds that the device does in a second.
    pub fn new(per_second: u64) -> Pace {
        let budget = scale(per_second, SLICE.as_millis() as u64, 1000);
        Pace { budget: budget.into(), floor: budget / MOST_SHRINKAGE, fixed: 0.into() }
    }

    pub fn budget(&self) -> u64 {
        self.fixed().unwrap_or_else(|| self.budget.load(Ordering::Relaxed))
    }

    /// Fewer workgroups than compute units would end no sooner. A test's budget cuts alike on every device.
    pub fn fewest_workgroups(&self, device: &Capabilities) -> u32 {
        if self.fixed().is_some() { 1 } else { device.compute_units }
    }

    /// Whether a run may go uncut, given how long it took the last time.
    pub fn allows_whole(&self, work: Work, took: Option<Duration>) -> bool {
        match took.filter(|_| self.fixed().is_none()) {
            // It may have done its least then, and do its most now.
            Some(took) if work.most > self.floor => {
                scale(took.as_nanos() as u64, work.most, work.least) <= LONGEST_WHOLE_RUN.as_nanos() as u64
            }
            _ => work.most <= self.budget(),
        }
    }

    /// Learns from one submission. `took` includes waiting for others, which errs on the safe side.
    pub fn observe(&self, work: Work, took: Duration) {
        let in_a_slice = |operations| scale(operations, SLICE.as_nanos() as u64, took.as_nanos() as u64);
        if took > SLICE {
            self.budget.fetch_min(in_a_slice(work.most).max(self.floor), Ordering::Relaxed);
        } else {
            let proven = in_a_slice(work.least).min(work.least.saturating_mul(MOST_GROWTH));
            self.budget.fetch_max(proven, Ordering::Relaxed);
        }
    }

    pub fn fix(&self, budget: Option<u64>) {
        self.fixed.store(budget.unwrap_or(0), Ordering::Relaxed);
    }

    fn fixed(&self) -> Option<u64> {
        Some(self.fixed.load(Ordering::Relaxed)).filter(|&budget| budget > 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const INTEGRATED: u64 = 25_000_000_000;
    const DISCRETE: u64 = 250_000_000_000;

    /// The seconds that each submission takes, on a device that does `speed` operations in one.
    fn simulate(pace: &Pace, speed: f64, submissions: usize) -> Vec<f64> {
        let submit = |_| {
            let work = Work::exactly(pace.budget());
            let seconds = work.most as f64 / speed + 1e-4;
            pace.observe(work, Duration::from_secs_f64(seconds));
            seconds
        };
        (0..submissions).map(submit).collect()
    }

    #[test]
    fn submissions_start_short_and_settle_at_a_slice_on_slow_and_fast_devices() {
        for (guess, speed) in [(INTEGRATED, 1e10), (INTEGRATED, 4e12), (DISCRETE, 1e11), (DISCRETE, 1e14)] {
            let seconds = simulate(&Pace::new(guess), speed, 8);
            assert!(seconds.iter().all(|&each| each < 0.11), "{seconds:?}");
            assert!((seconds[7] / SLICE.as_secs_f64() - 1.0).abs() < 0.01, "{seconds:?}");
        }
    }

    #[test]
    fn a_device_that_slows_down_gets_one_long_submission() {
        let pace = Pace::new(INTEGRATED);
        simulate(&pace, 1e12, 8);
        let seconds = simulate(&pace, 1e11, 2);
        assert!(seconds[0] > 0.3 && seconds[1] < 0.05, "{seconds:?}");
    }

    #[test]
    fn a_timed_run_is_whole_only_if_its_worst_case_is_short() {
        let (pace, millis) = (Pace::new(DISCRETE), |count| Some(Duration::from_millis(count)));
        let large = Work::exactly(1 << 40);
        assert!(!pace.allows_whole(large, None));
        assert!(pace.allows_whole(large, millis(12)));
        assert!(!pace.allows_whole(large, millis(300)));
        assert!(!pace.allows_whole(Work { least: 1 << 34, ..large }, millis(12)));
        assert!(pace.allows_whole(Work::exactly(1000), millis(3000)));
    }

    #[test]
    fn work_that_may_have_been_skipped_proves_no_speed() {
        let pace = Pace::new(INTEGRATED);
        let first = pace.budget();
        pace.observe(Work { least: 1000, most: 1 << 40 }, Duration::from_millis(1));
        assert_eq!(pace.budget(), first);
    }
}
