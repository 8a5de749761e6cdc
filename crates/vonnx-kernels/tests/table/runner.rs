//! Runs cases on the device and reports every one that fails.

use std::sync::Arc;

use fastrand::Rng;
use vonnx_gpu::{
    Allocator, AllocatorKind, Binding, Buffer, Capabilities, Device, Dispatch, Profile, Recording, Region, Step,
    Stream, StreamOptions, Tier, testing,
};
use vonnx_ir::DType;
use vonnx_kernels::{Launches, OUTPUT, Target, WORKSPACE};

use crate::tensor::{Tensor, decode, width};

/// A multiple of 16 and of no greater power of two, so that slots have only the alignment that kernels may assume.
const GUARD_BYTES: usize = 1040;
/// Reads as NaN in either type.
const POISON: u8 = 0xff;

pub struct Case {
    pub name: String,
    pub launches: Launches,
    pub operands: Vec<Tensor>,
    pub output: DType,
    pub expected: Vec<Expected>,
}

/// A case whose kernel also writes operands.
pub struct Updating {
    pub case: Case,
    /// The index of each, and what it must hold afterwards.
    pub updates: Vec<(usize, Vec<Expected>)>,
}

impl From<Case> for Updating {
    fn from(case: Case) -> Updating {
        Updating { case, updates: Vec::new() }
    }
}

/// An element of the result, and how far the arithmetic before its last rounding may stray from it.
#[derive(Clone, Copy)]
pub struct Expected {
    pub value: f64,
    pub slack: f64,
}

pub struct Runner {
    device: Arc<Device>,
    allocator: Allocator,
    routes: [Stream; 2],
}

/// The device as each of its tiers sees it, lowest first.
pub type Targets = [Target];

/// Each of the tiles that `list` gives any target, with the lowest target that has it. These include the tiles that
/// any other profile would give the same device.
pub fn tiles<T: PartialEq>(targets: &Targets, list: impl Fn(&Target) -> Vec<T>) -> Vec<(&Target, T)> {
    let mut found: Vec<(&Target, T)> = Vec::new();
    for target in targets {
        let others = Profile::ALL.into_iter().flat_map(|profile| list(&with_profile(target, profile)));
        for tile in list(target).into_iter().chain(others) {
            if found.iter().all(|(_, known)| *known != tile) {
                found.push((target, tile));
            }
        }
    }
    found
}

pub fn with_profile(target: &Target, profile: Profile) -> Target {
    let profile = profile.in_place_of(target.profile());
    Target::new(&Capabilities { profile, ..target.capabilities.clone() }, Some(target.tier))
}

/// Whether shaders take so long to compile that a test should share its cases out among them.
pub fn compiles_slowly(target: &Target) -> bool {
    !target.profile().unrolls
}

/// The target as `vonnx tune` might leave it: with a random rival for the choice that `choose` makes.
pub fn tuned<T>(rng: &mut Rng, target: &Target, choose: impl FnOnce(&Target) -> T) -> Target {
    let problem = target.survey(|target| drop(choose(target))).expect("it makes a choice");
    target.trying(rng.choice(problem.rivals).map(|candidate| (problem.key, candidate)).into_iter().collect())
}

/// Whether `target` has the shared memory for every tile. With less, some tiles accept no case.
pub fn holds_every_tile(target: &Target) -> bool {
    target.capabilities.shared_bytes >= 48 << 10
}

impl Runner {
    pub fn new() -> Runner {
        // On a shared device, tests would get each other's validation messages, and lavapipe would compile on one core.
        let device =
            testing::private_device(testing::Config::default()).expect("the kernel tests need a Vulkan device");
        let route = |force_staging| Stream::new(&device, StreamOptions { force_staging, lanes: 1 }).unwrap();
        let routes = [route(false), route(true)];
        Runner { allocator: Allocator::new(&device, AllocatorKind::Pooled, None), routes, device }
    }

    pub fn check<C: Into<Updating>>(&self, cases: fn(&mut Rng, &Targets, DType) -> Vec<C>, dtype: DType) {
        // So narrow that most grids fold, and end in workgroups that must do nothing.
        let capabilities = &Capabilities { max_workgroups: [7, 65535, 1], ..self.device.capabilities().clone() };
        let tiers = Tier::ALL.into_iter().filter(|tier| *tier <= capabilities.tier);
        let targets: Vec<_> = tiers.map(|tier| Target::new(capabilities, Some(tier))).collect();
        let cases: Vec<Updating> = cases(&mut Rng::with_seed(1), &targets, dtype).into_iter().map(C::into).collect();

        let launches = cases.iter().flat_map(|each| each.case.launches.phases.iter().flatten());
        let mut shaders: Vec<_> = launches.map(|launch| launch.shader.clone()).collect();
        shaders.sort_by_key(|shader| shader.key());
        shaders.dedup_by_key(|shader| shader.key());
        let _compiled_together = self.device.pipelines(&shaders).unwrap_or_else(|error| panic!("{error}"));

        let failure = |Updating { case, updates }: &Updating| {
            self.judge(case, updates).err().map(|why| format!("{}: {why}\n  {}", case.launches.label, case.name))
        };
        let failures: Vec<_> = cases.iter().filter_map(failure).collect();
        println!("{} cases, {} shaders, up to the {} tier", cases.len(), shaders.len(), capabilities.tier);
        assert!(failures.is_empty(), "{}\n{} of {} cases failed", failures.join("\n"), failures.len(), cases.len());
    }

    fn judge(&self, case: &Case, updates: &[(usize, Vec<Expected>)]) -> Result<(), String> {
        let updated: Vec<usize> = updates.iter().map(|(operand, _)| *operand).collect();
        let [unstaged, staged] =
            self.routes.each_ref().map(|stream| self.run(case, &updated, stream).map_err(|e| e.to_string()));
        let (unstaged, staged) = (unstaged?, staged?);
        if unstaged != staged {
            return Err("two runs differ".to_owned());
        }
        for (bytes, name) in staged.iter().zip(["result", "workspace"]) {
            if bytes[..GUARD_BYTES].iter().chain(&bytes[bytes.len() - GUARD_BYTES..]).any(|byte| *byte != POISON) {
                return Err(format!("a write fell outside the {name}"));
            }
        }
        for ((operand, expected), bytes) in updates.iter().zip(&staged[2..]) {
            compare(case.operands[*operand].dtype, bytes, expected)
                .map_err(|why| format!("operand {operand}: {why}"))?;
        }
        compare(case.output, &staged[0][GUARD_BYTES..], &case.expected)
    }

    /// The bytes of the result and of the workspace, each between its guards, and then those of the `updated` operands.
    fn run(&self, case: &Case, updated: &[usize], stream: &Stream) -> vonnx_gpu::Result<Vec<Vec<u8>>> {
        let written = [case.expected.len() * width(case.output), case.launches.workspace_bytes as usize];
        let guarded = written.map(|len| vec![POISON; len + 2 * GUARD_BYTES]);
        let operands: Vec<_> = case.operands.iter().map(Tensor::bytes).collect();
        let upload = |bytes: &Vec<u8>| {
            let buffer = self.allocator.alloc(bytes.len() as u64)?;
            stream.upload(&buffer, bytes).map(|()| buffer)
        };
        let buffers = guarded.iter().chain(&operands).map(upload).collect::<vonnx_gpu::Result<Vec<Buffer>>>()?;
        let regions: Vec<_> =
            (0..).zip(&buffers).map(|(slot, buffer)| Region { slot, offset: 0, len: buffer.len() }).collect();

        let outcomes: Vec<usize> = [0, 1].into_iter().chain(updated.iter().map(|operand| 2 + operand)).collect();

        let mut steps = Vec::new();
        for phase in &case.launches.phases {
            let mut dispatches = Vec::new();
            for launch in phase {
                let pipeline = self.device.pipelines(std::slice::from_ref(&launch.shader))?.remove(0);
                let mut args = launch.args.clone();
                args.relocate(|slot| (slot, if [OUTPUT, WORKSPACE].contains(&slot) { GUARD_BYTES as u64 } else { 0 }));
                dispatches.push(Dispatch { pipeline, grid: launch.grid, args });
            }
            let (reads, writes) = (regions[1..].to_vec(), outcomes.iter().map(|&slot| regions[slot]).collect());
            steps.push(Step { dispatches, reads, writes, barrier_before: !steps.is_empty(), ..Step::default() });
        }
        let mut bindings: Vec<_> = buffers.iter().map(Binding::Device).collect();
        Recording::new(&self.device, vec![], steps)?.run(stream, &self.allocator, &mut bindings, false)?;
        let download = |&slot: &usize| {
            let mut bytes = vec![0; buffers[slot].len() as usize];
            stream.download(&buffers[slot], &mut bytes).map(|()| bytes)
        };
        outcomes.iter().map(download).collect()
    }
}

fn compare(dtype: DType, bytes: &[u8], expected: &[Expected]) -> Result<(), String> {
    // Vulkan lets a conversion to f16 round towards zero, which is off by up to one unit in the last place.
    let (relative, least) = if dtype == DType::F16 { (2f64.powi(-10), 2f64.powi(-24)) } else { (1e-7, 0.0) };
    for (index, (bytes, expected)) in bytes.chunks(width(dtype)).zip(expected).enumerate() {
        let (got, want) = (decode(dtype, bytes), expected.value);
        let right = match want.is_nan() {
            true => got.is_nan() && bytes.iter().any(|byte| *byte != POISON),
            false if want.is_infinite() => got == want,
            false => (got - want).abs() <= expected.slack + relative * want.abs() + least,
        };
        if !right {
            return Err(format!("element {index} is {got}, not {want}"));
        }
    }
    Ok(())
}
