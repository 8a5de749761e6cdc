//! What a kernel hands to the engine: shaders, grids and arguments.

use std::hash::Hash;
use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use vonnx_gpu::{Args, Shader};

/// The slot of the result in a launch's arguments.
pub const OUTPUT: u32 = 0;
/// The slot of the [`Launches::workspace_bytes`] that carry data between phases.
pub const WORKSPACE: u32 = 1;

/// The slot of the operand with this index.
pub const fn operand(index: usize) -> u32 {
    2 + index as u32
}

/// One dispatch, before its slots are relocated.
#[derive(Clone, Debug)]
pub struct Launch {
    pub shader: Arc<Shader>,
    pub grid: [u32; 3],
    pub args: Args,
}

/// The dispatches that compute one result.
#[derive(Clone, Debug, Default)]
pub struct Launches {
    /// Each phase needs the one before; the launches of a phase are independent.
    pub phases: Vec<Vec<Launch>>,
    pub workspace_bytes: u64,
    pub prepares: Option<Prepares>,
    /// Names the kernel and its variant, for profiles.
    pub label: String,
}

/// The first phase only prepares one operand, so it need not wait for the others.
#[derive(Clone, Copy, Debug)]
pub struct Prepares {
    pub operand: usize,
    /// At the start of the workspace.
    pub bytes: u64,
    /// The operand is a weight, and this form of it is worth keeping.
    pub is_kept: bool,
}

/// A dispatch that reads one operand, and writes another form of it to [`WORKSPACE`].
#[derive(Debug)]
pub struct Preparation {
    pub launch: Launch,
    pub operand: usize,
    pub bytes: u64,
}

impl Launches {
    /// Takes out a first phase whose result is kept, so that it can run once for all. The others then find its result in `slot`.
    pub fn take_preparation(&mut self, slot: u32) -> Option<Preparation> {
        let Prepares { operand, bytes, .. } = self.prepares.take_if(|prepares| prepares.is_kept)?;
        let launch = self.phases.remove(0).remove(0);
        self.workspace_bytes -= bytes;
        for later in self.phases.iter_mut().flatten() {
            later.args.repoint(|own, offset| match own {
                WORKSPACE if offset < bytes => (slot, offset),
                WORKSPACE => (own, offset - bytes),
                _ => (own, offset),
            });
        }
        Some(Preparation { launch, operand, bytes })
    }
}

/// More than several models use. Epilogues make the number unbounded in a process that keeps loading new ones.
const MAX_CACHED: usize = 512;

/// The variants of one kernel, so that a new shape builds no source text.
#[derive(Debug)]
pub struct ShaderCache<K> {
    shaders: Mutex<HashMap<K, Arc<Shader>>>,
}

impl<K> Default for ShaderCache<K> {
    fn default() -> Self {
        ShaderCache { shaders: Mutex::default() }
    }
}

impl<K: Eq + Hash> ShaderCache<K> {
    /// The shader for `key`, built on first use. `build` must not use this cache.
    pub fn get(&self, key: K, build: impl FnOnce() -> Arc<Shader>) -> Arc<Shader> {
        let mut shaders = self.shaders.lock();
        if shaders.len() >= MAX_CACHED && !shaders.contains_key(&key) {
            // That costs only text: pipelines are found by their source.
            shaders.clear();
        }
        shaders.entry(key).or_insert_with(build).clone()
    }
}
