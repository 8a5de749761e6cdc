//! The host's waits for the device.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use ash::vk;

use super::{Driver, Point, Timeline};
use crate::Result;

/// A wait spins for this long at its start, and for this long around its expected end.
const SPIN: Duration = Duration::from_millis(4);
const NAP: Duration = Duration::from_micros(100);
/// Time enough for a sleeping thread to start running.
const NOTICE: Duration = Duration::from_micros(200);
/// Waking from the driver's own wait can take a fifth of a millisecond, which no longer matters after this long.
const BLOCK_AFTER: Duration = Duration::from_millis(250);

/// What to do between two looks at a timeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Pause {
    Spin,
    Nap,
    Block,
}

impl Pause {
    fn after(elapsed: Duration, expected: Duration) -> Pause {
        if elapsed >= BLOCK_AFTER {
            Pause::Block
        } else if elapsed < SPIN || elapsed.abs_diff(expected) < SPIN / 2 {
            Pause::Spin
        } else {
            Pause::Nap
        }
    }
}

impl Driver {
    pub fn is_done(&self, point: &Point) -> bool {
        point.is_known_done() || self.poll(point).unwrap_or(false)
    }

    /// Even on an error, the device no longer uses what was submitted up to `point`.
    pub fn wait(&self, point: &Point) -> Result<()> {
        self.wait_expecting(point, Duration::ZERO, || ())
    }

    /// As [`Driver::wait`], but quicker to notice an end that comes after about `expected`.
    /// If the wait lasts until shortly before then, it calls `nearly`.
    pub fn wait_expecting(&self, point: &Point, expected: Duration, nearly: impl FnOnce()) -> Result<()> {
        let (start, mut nearly) = (Instant::now(), Some(nearly));
        while !self.is_done(point) {
            if let Some(nearly) = nearly.take_if(|_| start.elapsed() + NOTICE >= expected) {
                nearly();
            }
            let may_poll = self.capabilities.profile.polls && self.ensure_alive().is_ok();
            match if may_poll { Pause::after(start.elapsed(), expected) } else { Pause::Block } {
                Pause::Spin => std::hint::spin_loop(),
                Pause::Nap => std::thread::sleep(NAP),
                Pause::Block => self.block(point)?,
            }
        }
        self.ensure_alive()
    }

    pub fn wait_all(&self, points: &[Point]) -> Result<()> {
        let mut outcome = self.ensure_alive();
        for point in points {
            outcome = self.wait(point).and(outcome);
        }
        outcome
    }

    /// Waits for vonnx's own work only: the device may be a caller's.
    pub fn wait_idle(&self) {
        let ends: Vec<_> = self.timelines.lock().iter().map(Timeline::last).collect();
        // On a lost device there is nothing left to wait for.
        let _ = self.wait_all(&ends);
    }

    fn poll(&self, point: &Point) -> Result<bool> {
        // SAFETY: a timeline's semaphore lives as long as the device.
        let value = unsafe { self.raw.get_semaphore_counter_value(point.timeline.raw) };
        let value = self.note("vkGetSemaphoreCounterValue", value)?;
        // Some drivers report a reset this way, and what was to be written never was.
        if value == u64::MAX {
            return self.note("vkGetSemaphoreCounterValue", Err(vk::Result::ERROR_DEVICE_LOST));
        }
        if value >= point.value {
            self.saw(point);
        }
        Ok(value >= point.value)
    }

    fn block(&self, point: &Point) -> Result<()> {
        let (semaphores, values) = ([point.timeline.raw], [point.value]);
        let info = vk::SemaphoreWaitInfo::default().semaphores(&semaphores).values(&values);
        // SAFETY: the semaphore is live, and its signal was submitted.
        self.note("vkWaitSemaphores", unsafe { self.raw.wait_semaphores(&info, u64::MAX) })?;
        // A wait may succeed on a device that is lost.
        self.poll(point).map(drop)
    }

    fn saw(&self, point: &Point) {
        self.audit(|auditor| auditor.host_saw(point.timeline.id, point.value));
        point.timeline.completed.fetch_max(point.value, Ordering::Release);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_wait_spins_only_at_its_start_and_its_expected_end() {
        let pause = |elapsed| Pause::after(Duration::from_millis(elapsed), Duration::from_millis(20));
        use Pause::*;
        assert_eq!([0, 3, 5, 17, 19, 21, 23, 300].map(pause), [Spin, Spin, Nap, Nap, Spin, Spin, Nap, Block]);
    }
}
