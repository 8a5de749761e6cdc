//! Chooses among the adapters.

use std::cmp::Reverse;

use crate::{AdapterInfo, AdapterKind, Error, Result};

/// What decides the adapter when none is named.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Preference {
    /// The GPU that likely draws the least power, rather than the fastest.
    pub minimum_power: bool,
    pub filter: DeviceFilter,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DeviceFilter {
    #[default]
    Any,
    /// No software device.
    Gpu,
    /// DirectML has these, and Vulkan does not.
    Npu,
}

impl Preference {
    /// The index of the best usable adapter. It is a software device only if there is no usable GPU.
    pub fn adapter(self, adapters: &[AdapterInfo]) -> Result<usize> {
        let usable = adapters.iter().filter_map(|adapter| {
            let able = adapter.capabilities.as_ref().ok()?;
            Some((adapter, (able.tier, able.compute_units, adapter.memory, Reverse(adapter.index))))
        });
        let best = match self.minimum_power {
            true => usable.min_by_key(|&(one, size)| (one.kind != AdapterKind::Integrated, one.kind as u8, size)),
            false => usable.max_by_key(|&(one, size)| (Reverse(one.kind as u8), size)),
        };
        let failure = |wanted: &str, remedy: &str| {
            Err(Error::NoVulkan(format!("no {wanted} was found ({}): {remedy}", list(adapters))))
        };
        match (best, self.filter) {
            (None, _) => failure("usable Vulkan device", "update the GPU's driver"),
            (_, DeviceFilter::Npu) => failure("device for device_filter=npu", "Vulkan has no NPUs, so use gpu or any"),
            (Some((best, _)), DeviceFilter::Gpu) if best.kind == AdapterKind::Software => {
                failure("device for device_filter=gpu", "update the GPU's driver, or use any to run in software")
            }
            (Some((best, _)), _) => Ok(best.index),
        }
    }
}

/// The index of the adapter that is likely the fastest.
pub fn default_adapter(adapters: &[AdapterInfo]) -> Result<usize> {
    Preference::default().adapter(adapters)
}

pub(crate) fn choose(adapters: &[AdapterInfo], asked: Option<usize>, preference: Preference) -> Result<usize> {
    match asked {
        None => preference.adapter(adapters),
        Some(index) if index < adapters.len() => Ok(index),
        Some(index) => Err(Error::Invalid(format!("there is no device {index}; the devices are {}", list(adapters)))),
    }
}

fn list(adapters: &[AdapterInfo]) -> String {
    let describe = |adapter: &AdapterInfo| match &adapter.capabilities {
        Ok(_) => format!("{}: {}", adapter.index, adapter.name),
        Err(reason) => format!("{}: {}, which {reason}", adapter.index, adapter.name),
    };
    adapters.iter().map(describe).collect::<Vec<_>>().join("; ")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Capabilities, Tier};

    fn listed(adapters: &[(AdapterKind, Option<Tier>, u64)]) -> Vec<AdapterInfo> {
        let describe = |(index, &(kind, tier, memory)): (usize, &(_, Option<Tier>, _))| AdapterInfo {
            index,
            name: format!("gpu{index}"),
            kind,
            vendor_id: 0,
            device_id: 0,
            luid: None,
            driver: String::new(),
            memory,
            capabilities: tier
                .map(|tier| Capabilities { tier, ..Default::default() })
                .ok_or("lacks timelineSemaphore".into()),
        };
        adapters.iter().enumerate().map(describe).collect()
    }

    #[test]
    fn the_default_is_the_fastest_usable_gpu() {
        use AdapterKind::*;
        let (slow, fast) = (Some(Tier::Portable), Some(Tier::Coopmat));
        let default = |adapters: &[_]| default_adapter(&listed(adapters)).unwrap();
        assert_eq!(default(&[(Software, fast, 64), (Integrated, slow, 1)]), 1);
        assert_eq!(default(&[(Integrated, fast, 32), (Discrete, slow, 4), (Discrete, None, 24)]), 1);
        assert_eq!(default(&[(Discrete, slow, 16), (Discrete, fast, 8), (Discrete, fast, 8)]), 1);
        assert_eq!(default(&[(Discrete, None, 8), (Software, slow, 2)]), 1);
    }

    #[test]
    fn minimum_power_takes_the_smallest_gpu_and_filters_leave_out_software() {
        use AdapterKind::*;
        let (slow, fast) = (Some(Tier::Portable), Some(Tier::Coopmat));
        let choose = |minimum_power, filter, adapters: &[_]| {
            Preference { minimum_power, filter }.adapter(&listed(adapters)).map_err(|error| error.to_string())
        };
        let laptop = [(Software, slow, 1), (Discrete, fast, 8), (Integrated, fast, 16), (Integrated, None, 2)];
        assert_eq!(choose(true, DeviceFilter::Any, &laptop), Ok(2));
        assert_eq!(choose(false, DeviceFilter::Gpu, &laptop), Ok(1));
        assert_eq!(choose(true, DeviceFilter::Any, &[(Discrete, fast, 24), (Discrete, fast, 4), laptop[0]]), Ok(1));
        assert_eq!(choose(true, DeviceFilter::Any, &laptop[..1]), Ok(0));
        assert!(choose(false, DeviceFilter::Gpu, &laptop[..1]).unwrap_err().contains("device_filter=gpu"));
        assert!(choose(false, DeviceFilter::Npu, &laptop).unwrap_err().contains("device_filter=npu"));
    }

    #[test]
    fn refusals_list_the_devices_and_what_they_lack() {
        let adapters = listed(&[(AdapterKind::Discrete, None, 8)]);
        for asked in [None, Some(3)] {
            let message = choose(&adapters, asked, Preference::default()).unwrap_err().to_string();
            assert!(message.contains("0: gpu0, which lacks timelineSemaphore"), "{message}");
        }
    }
}
