//! Proves a device's optional features with tiny kernels, where its driver is of a kind that has misreported them.

mod kernels;

use std::sync::Arc;

use vonnx_gpu::{
    Allocator, AllocatorKind, Args, Binding, CacheKind, Capabilities, Device, Dispatch, Error, FragmentOrder,
    Recording, Region, Result, Step, Stream, StreamOptions,
};

use kernels::{Proof, places, proofs, sum_places};

/// One byte for each kernel, device and driver.
const VERDICTS: CacheKind = CacheKind { name: "proof", max_bytes: 1 << 20 };

/// What to do about a proof that has no stored verdict.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unproved {
    Try,
    /// It nearly always holds, so a model's kernels can compile while it is tried.
    Presume,
}

/// What sessions may rely on, before [`with_places`].
pub(crate) fn trusted_capabilities(device: &Arc<Device>) -> Result<Capabilities> {
    let claimed = device.capabilities();
    let doubts = if claimed.profile.workarounds.misreports_features { proofs(claimed) } else { Vec::new() };
    Ok(Capabilities { fragment_order: None, sum_order: None, ..without_disproved(device, &doubts)? })
}

/// The same capabilities, with the orders of fragments that hold.
pub(crate) fn with_places(device: &Arc<Device>, trusted: &Capabilities, unproved: Unproved) -> Result<Capabilities> {
    let Capabilities { mut fragment_order, mut sum_order, .. } = *device.capabilities();
    // The guesses nearly always hold, and their kernels take less time to compile together.
    let guesses = fragment_order.map(places).into_iter().chain(sum_order.map(|order| sum_places(trusted, order)));
    if !all_hold(device, &Vec::from_iter(guesses.flatten()), unproved)? {
        fragment_order = find_order(device, fragment_order, places, unproved)?;
        sum_order = find_order(device, sum_order, |order| sum_places(trusted, order), unproved)?;
    }
    Ok(Capabilities { fragment_order, sum_order, ..trusted.clone() })
}

/// The order for which all proofs hold, if there is a guess. That is tried first.
fn find_order(
    device: &Arc<Device>,
    guess: Option<FragmentOrder>,
    proofs: impl Fn(FragmentOrder) -> Vec<Proof>,
    unproved: Unproved,
) -> Result<Option<FragmentOrder>> {
    for order in guess.into_iter().flat_map(|guess| [guess, FragmentOrder::ByRow, FragmentOrder::ByColumn]) {
        if all_hold(device, &proofs(order), unproved)? {
            return Ok(Some(order));
        }
    }
    Ok(None)
}

/// Each optional feature that the device claims, and whether it works now.
pub fn prove_features(device: &Arc<Device>) -> Result<Vec<(String, bool)>> {
    proofs(device.capabilities())
        .iter()
        .map(|proof| Ok((proof.shader.name().to_owned(), holds(device, proof)?)))
        .collect()
}

fn without_disproved(device: &Arc<Device>, proofs: &[Proof]) -> Result<Capabilities> {
    let mut capabilities = device.capabilities().clone();
    for (proof, holds) in proofs.iter().zip(verdicts(device, proofs)?) {
        if !holds {
            let (name, feature) = (&device.info().name, proof.shader.name());
            tracing::warn!("the driver of {name} offers {feature} but gets them wrong, so vonnx does without");
            (proof.withdraw)(&mut capabilities);
        }
    }
    Ok(capabilities)
}

fn all_hold(device: &Arc<Device>, proofs: &[Proof], unproved: Unproved) -> Result<bool> {
    Ok(match unproved {
        Unproved::Try => !verdicts(device, proofs)?.contains(&false),
        Unproved::Presume => !stored_verdicts(device, proofs).contains(&Some(false)),
    })
}

fn stored_verdicts(device: &Device, proofs: &[Proof]) -> Vec<Option<bool>> {
    let disk = device.disk_cache(VERDICTS);
    proofs.iter().map(|proof| Some(disk.as_ref()?.load(&proof.shader.key())? == [1])).collect()
}

/// Whether each proof holds, as found now or earlier.
fn verdicts(device: &Arc<Device>, proofs: &[Proof]) -> Result<Vec<bool>> {
    let (disk, stored) = (device.disk_cache(VERDICTS), stored_verdicts(device, proofs));
    let unknown = proofs.iter().zip(&stored).filter(|(_, stored)| stored.is_none());
    // One that does not compile says so again below.
    let _compiled_together = device.pipelines(&Vec::from_iter(unknown.map(|(proof, _)| proof.shader.clone())));
    let find = |proof: &Proof| {
        let verdict = holds(device, proof)?;
        // If it cannot be stored, it is only found again.
        let _ = disk.as_ref().map(|disk| disk.store(&proof.shader.key(), &[verdict.into()]));
        Ok(verdict)
    };
    proofs.iter().zip(stored).map(|(proof, stored)| stored.map_or_else(|| find(proof), Ok)).collect()
}

/// An error says nothing of the feature, as when memory has run out.
fn holds(device: &Arc<Device>, proof: &Proof) -> Result<bool> {
    let pipeline = match device.pipelines(std::slice::from_ref(&proof.shader)) {
        Err(Error::Compile { log, .. }) => {
            tracing::debug!("the proof of {} does not compile: {log}", proof.shader.name());
            return Ok(false);
        }
        built => built?.remove(0),
    };
    let stream = Stream::new(device, StreamOptions { force_staging: false, lanes: 1 })?;
    let allocator = Allocator::new(device, AllocatorKind::Pooled, None);
    // The result's place starts wrong in every bit.
    let mut words: Vec<u32> = proof.expected.iter().map(|word| !word).chain(proof.given.iter().copied()).collect();
    let buffer = allocator.alloc(4 * words.len() as u64)?;
    stream.upload(&buffer, bytemuck::cast_slice(&words))?;

    let mut args = Args::default();
    args.pointer(0, 4 * proof.expected.len() as u64).pointer(0, 0);
    let whole = vec![Region { slot: 0, offset: 0, len: buffer.len() }];
    let dispatches = vec![Dispatch { pipeline, grid: [1; 3], args }];
    let step = Step { dispatches, reads: whole.clone(), writes: whole, ..Step::default() };
    Recording::new(device, vec![], vec![step])?.run(&stream, &allocator, &mut [Binding::Device(&buffer)], false)?;
    stream.download(&buffer, bytemuck::cast_slice_mut(&mut words))?;
    Ok(words.starts_with(&proof.expected))
}

#[cfg(test)]
mod tests {
    use vonnx_gpu::testing::{Config, private_device, submissions};

    use super::*;

    #[test]
    fn a_feature_that_fails_is_withdrawn_alone_and_every_verdict_is_remembered() {
        let folder = tempfile::tempdir().unwrap();
        let open = || private_device(Config { cache_dir: Some(folder.path().into()), ..Config::default() }).unwrap();
        let device = open();
        let expected = Capabilities { subgroup_shuffle: false, ..device.capabilities().clone() };
        let mut spoilt = proofs(device.capabilities());
        assert_eq!(spoilt[0].shader.name(), "subgroup shuffles");
        spoilt[0].expected[3] ^= 1;
        assert_eq!(without_disproved(&device, &spoilt).unwrap(), expected);
        assert!(prove_features(&device).unwrap().iter().all(|(_, works)| *works));

        let later = open();
        assert_eq!(without_disproved(&later, &proofs(later.capabilities())).unwrap(), expected);
        assert_eq!(submissions(&later), 0);
    }

    #[test]
    fn a_kernel_that_the_driver_refuses_disproves_its_feature() {
        let device = private_device(Config::default()).unwrap();
        let claimed = Capabilities { subgroup_size: 256, ..device.capabilities().clone() };
        assert!(!holds(&device, &proofs(&claimed)[0]).unwrap());
    }
}
