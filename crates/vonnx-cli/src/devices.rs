//! `vonnx devices`.

use std::io::Write;

use anyhow::{Result, ensure};

use crate::text;

pub fn main(out: &mut dyn Write) -> Result<()> {
    let mut devices = vonnx::devices()?;
    let default = devices.first().filter(|device| device.tier.is_ok()).map(|device| device.id);
    devices.sort_by_key(|device| device.id);
    let mut rows = vec![["ID", "Device", "Kind", "Memory", "Driver", "Tier"].map(String::from)];
    for device in devices {
        let tier = match device.tier {
            Ok(tier) if Some(device.id) == default => format!("{tier} (default device)"),
            Ok(tier) => tier.to_string(),
            Err(reason) => format!("unusable: {reason}"),
        };
        let (id, kind) = (device.id.to_string(), device.kind.to_string());
        rows.push([id, device.name, kind, text::bytes(device.memory), device.driver, tier]);
    }
    text::table(out, 1, &rows)?;
    ensure!(default.is_some(), "no device is usable; install or update the GPU's Vulkan driver");
    Ok(())
}
