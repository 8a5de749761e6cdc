//! How a session is set up.

use std::str::FromStr;
use std::sync::Arc;

use vonnx_gpu::{AllocatorKind, DeviceFilter, Preference, Tier};
use vonnx_plan::MAX_STREAMS;

use crate::{CustomOperator, Error, Result};

const KEYS: &str = "allocator, device_filter, device_id, disable_metacommands, force_staging, fusion, gpu_mem_limit, \
                    performance_preference, precision, streams, tier";

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub device_id: Option<usize>,
    /// Decides the device if there is no `device_id`.
    pub preference: Preference,
    /// The highest tier to use.
    pub tier: Option<Tier>,
    /// DirectML's way to cap the tier at portable.
    pub disable_metacommands: bool,
    pub streams: Option<usize>,
    pub gpu_mem_limit: Option<u64>,
    pub allocator: AllocatorKind,
    pub no_fusion: bool,
    /// The products of an f32 model run in f16.
    pub half_precision: bool,
    pub force_staging: bool,
    pub custom_operators: Vec<Arc<dyn CustomOperator>>,
}

impl Options {
    /// Sets an option from text, as ONNX Runtime passes it.
    pub fn set(&mut self, key: &str, value: &str) -> Result<()> {
        let invalid = |expected: &str| Error::Invalid(format!("the option {key} is {value:?}, but must be {expected}"));
        let flag = || Options::flag(key, value);
        match key {
            "allocator" => {
                self.allocator = match value {
                    "pooled" => AllocatorKind::Pooled,
                    "bucketized" => AllocatorKind::Bucketized,
                    _ => return Err(invalid("pooled or bucketized")),
                }
            }
            "device_filter" => {
                self.preference.filter = match value {
                    "any" => DeviceFilter::Any,
                    "gpu" => DeviceFilter::Gpu,
                    "npu" => DeviceFilter::Npu,
                    _ => return Err(invalid("gpu, npu or any")),
                }
            }
            "device_id" => self.device_id = Some(parse(value).ok_or_else(|| invalid("an id from `vonnx devices`"))?),
            "disable_metacommands" => self.disable_metacommands = flag()?,
            "force_staging" => self.force_staging = flag()?,
            "fusion" => self.no_fusion = !flag()?,
            "gpu_mem_limit" => self.gpu_mem_limit = Some(parse(value).ok_or_else(|| invalid("a number of bytes"))?),
            "performance_preference" => {
                self.preference.minimum_power = match value {
                    "default" | "high_performance" => false,
                    "minimum_power" => true,
                    _ => return Err(invalid("default, high_performance or minimum_power")),
                }
            }
            "precision" => {
                self.half_precision = match value {
                    "model" => false,
                    "f16" => true,
                    _ => return Err(invalid("model or f16")),
                }
            }
            "streams" => self.streams = Some(parse(value).ok_or_else(|| invalid("a number"))?),
            "tier" => self.tier = Some(parse(value).ok_or_else(|| invalid("portable, coopmat or coopmat2"))?),
            _ => return Err(Error::Invalid(format!("there is no option {key:?}; the options are {KEYS}"))),
        }
        Ok(())
    }

    /// Reads the value of an option that is on or off.
    pub fn flag(key: &str, value: &str) -> Result<bool> {
        match value.to_ascii_lowercase().as_str() {
            "1" | "true" => Ok(true),
            "0" | "false" => Ok(false),
            _ => Err(Error::Invalid(format!("the option {key} is {value:?}, but must be 1, 0, true or false"))),
        }
    }

    pub(crate) fn highest_tier(&self) -> Option<Tier> {
        if self.disable_metacommands { Some(Tier::Portable) } else { self.tier }
    }

    pub(crate) fn stream_count(&self) -> Result<usize> {
        match self.streams.unwrap_or(1) {
            count @ 1..=MAX_STREAMS => Ok(count),
            count => Err(Error::Invalid(format!("the option streams is {count}, but must be from 1 to {MAX_STREAMS}"))),
        }
    }
}

fn parse<T: FromStr>(text: &str) -> Option<T> {
    text.parse().ok()
}
