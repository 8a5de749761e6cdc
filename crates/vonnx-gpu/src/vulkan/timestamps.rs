use std::sync::Arc;

use ash::vk;

use super::Driver;
use crate::{Error, Result};

/// A pair of timestamp queries for each of several intervals.
pub struct Timestamps {
    driver: Arc<Driver>,
    pub(super) raw: vk::QueryPool,
    intervals: usize,
    valid_bits: u32,
}

impl Timestamps {
    pub fn new(driver: &Arc<Driver>, intervals: usize) -> Result<Timestamps> {
        let valid_bits = driver.adapter.families[driver.family as usize].timestamp_valid_bits;
        if valid_bits == 0 {
            return Err(Error::Invalid("this device's queue has no timestamps, so it cannot profile".into()));
        }
        let info = vk::QueryPoolCreateInfo::default().query_type(vk::QueryType::TIMESTAMP);
        let info = info.query_count(2 * intervals as u32);
        // SAFETY: `info` outlives the call.
        let raw = driver.call("vkCreateQueryPool", |device| unsafe { device.create_query_pool(&info, None) })?;
        Ok(Timestamps { driver: driver.clone(), raw, intervals, valid_bits })
    }

    /// The length of each interval in nanoseconds, once the commands that time them are done.
    pub fn read(&self) -> Result<Vec<u64>> {
        let mut ticks = vec![0u64; 2 * self.intervals];
        let flags = vk::QueryResultFlags::TYPE_64 | vk::QueryResultFlags::WAIT;
        // SAFETY: the pool has this many queries, and all were written.
        let read = unsafe { self.driver.raw.get_query_pool_results(self.raw, 0, &mut ticks, flags) };
        self.driver.note("vkGetQueryPoolResults", read)?;
        let period = f64::from(self.driver.adapter.properties.limits.timestamp_period);
        let mask = u64::MAX >> (64 - self.valid_bits);
        Ok(ticks.chunks(2).map(|pair| ((pair[1].wrapping_sub(pair[0]) & mask) as f64 * period) as u64).collect())
    }
}

impl Drop for Timestamps {
    fn drop(&mut self) {
        // SAFETY: a run keeps its timestamps until it is done.
        unsafe { self.driver.raw.destroy_query_pool(self.raw, None) };
    }
}
