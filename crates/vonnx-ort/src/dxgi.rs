//! Finds an adapter's number in DXGI, which is what DirectML's `device_id` means, from ORT's own list of hardware.

use crate::ort::sys::OrtHardwareDevice;

/// What tells one GPU from another.
#[derive(Clone, Copy)]
pub struct Identity {
    pub luid: Option<u64>,
    /// The vendor's and the device's id.
    pub pci: (u32, u32),
}

/// The adapters that DXGI lists, with their numbers. There are none outside Windows.
pub struct Adapters(Vec<(u32, Identity)>);

impl Adapters {
    pub fn among<'a>(hardware: impl Iterator<Item = &'a OrtHardwareDevice>) -> Adapters {
        let read = |device: &OrtHardwareDevice| {
            // SAFETY: plain queries. The map lives as long as the device.
            let (metadata, pci) = unsafe {
                let pci = (function!(HardwareDevice_VendorId)(device), function!(HardwareDevice_DeviceId)(device));
                (function!(HardwareDevice_Metadata)(device).as_ref()?.entries(), pci)
            };
            let value = |key: &str| metadata.iter().find(|entry| entry.0 == key).map(|entry| &entry.1);
            let luid = value("LUID").and_then(|luid| luid.parse().ok());
            Some((value("DxgiAdapterNumber")?.parse().ok()?, Identity { luid, pci }))
        };
        Adapters(hardware.filter_map(read).collect())
    }

    /// Two cards of one model have the same PCI identity, so that counts only where it leaves no doubt.
    pub fn number_of(&self, wanted: Identity) -> Option<u32> {
        let mut matches = self.0.iter().filter(|(_, listed)| match (listed.luid, wanted.luid) {
            (Some(listed), Some(wanted)) => listed == wanted,
            _ => listed.pci == wanted.pci,
        });
        let (number, _) = matches.next()?;
        matches.next().is_none().then_some(*number)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_adapter_is_found_by_luid_or_else_by_a_unique_pci_identity() {
        let (intel, amd) = ((0x8086, 1), (0x1002, 2));
        let gpu = |luid, pci| Identity { luid, pci };
        let listed = Adapters(vec![(2, gpu(Some(30), amd)), (0, gpu(Some(10), intel)), (1, gpu(Some(20), amd))]);
        assert_eq!(listed.number_of(gpu(Some(20), amd)), Some(1));
        assert_eq!(listed.number_of(gpu(Some(30), amd)), Some(2));
        assert_eq!(listed.number_of(gpu(None, intel)), Some(0));
        assert_eq!(listed.number_of(gpu(None, amd)), None);
        assert_eq!(listed.number_of(gpu(Some(40), intel)), None);
    }
}
