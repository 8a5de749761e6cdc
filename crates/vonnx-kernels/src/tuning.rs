//! Choices that `vonnx tune` has measured, which replace the cost model's.
//!
//! An entry only names a candidate. The name is looked for among those of the problem at hand, so no entry can make a
//! kernel do what the cost model could not.

use std::collections::HashMap;
use std::fmt::Debug;
use std::io;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use vonnx_gpu::{CacheKind, Device, DiskCache, Tier};

use crate::Target;

/// A candidate estimated to be this much slower than the best cannot win, and might trip the driver's watchdog.
const HOPELESS: f32 = 4.0;

/// A problem that has several candidates.
pub(crate) trait Tunable {
    type Candidate: Copy + Debug + PartialEq;

    /// The [hash](crate::source::hash_folder) of its family's shaders, so that changing one family discards only its
    /// own measurements.
    fn source() -> blake3::Hash;
    /// Equal for problems that are alike enough to share a tuned choice.
    fn key(&self) -> String;
    /// For people.
    fn describe(&self) -> String;
    /// Every candidate that can run it, with its estimated cost.
    fn costed_candidates(&self, target: &Target) -> Vec<(Self::Candidate, f32)>;
    /// Others, likeliest first, that win only on a device that is unlike what its profile says.
    fn long_shots(&self, _: &Target) -> Vec<Self::Candidate> {
        Vec::new()
    }
}

/// What there is to measure about a kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub key: String,
    pub description: String,
    /// The candidates that might beat the cost model's choice, likeliest first.
    pub rivals: Vec<String>,
}

/// The name of a candidate for each key that has one.
pub type Choices = HashMap<String, String>;

/// Where a target's choices come from, before the cost model.
#[derive(Debug, Default)]
pub(crate) enum Tuning {
    #[default]
    None,
    /// The first answer for a key stands, whatever happens on disk later, so that runs repeat bit for bit.
    Stored(TunedChoices, Mutex<HashMap<String, Option<String>>>),
    Trial(Choices),
    /// Notes the problem that it is asked about.
    Survey(Mutex<Option<Problem>>),
}

/// The tuned choices on disk for one device, driver and tier.
#[derive(Debug)]
pub struct TunedChoices {
    disk: DiskCache,
    tier: Tier,
}

impl TunedChoices {
    /// Some 20,000 entries.
    pub const KIND: CacheKind = CacheKind { name: "winner", max_bytes: 4 << 20 };

    /// `None` if the cache on disk is off.
    pub fn of(device: &Device, tier: Tier) -> Option<TunedChoices> {
        device.disk_cache(TunedChoices::KIND).map(|disk| TunedChoices::new(disk, tier))
    }

    pub fn new(disk: DiskCache, tier: Tier) -> TunedChoices {
        TunedChoices { disk, tier }
    }

    pub fn folder(&self) -> &Path {
        self.disk.folder()
    }

    pub fn check_writable(&self) -> io::Result<()> {
        self.disk.check_writable()
    }

    pub fn load(&self, key: &str) -> Option<String> {
        String::from_utf8(self.disk.load(&self.full_key(key))?).ok()
    }

    pub fn store(&self, key: &str, candidate: &str) -> io::Result<()> {
        self.disk.store(&self.full_key(key), candidate.as_bytes())
    }

    /// Returns whether there was a tuned choice.
    pub fn forget(&self, key: &str) -> io::Result<bool> {
        self.disk.remove(&self.full_key(key))
    }

    fn full_key(&self, key: &str) -> Vec<u8> {
        format!("{} {key}", self.tier).into_bytes()
    }
}

impl Target {
    /// The same device, following the tuned choices on disk.
    pub fn with_tuned_choices(self, tuned_choices: Option<TunedChoices>) -> Target {
        match tuned_choices.filter(|tuned_choices| tuned_choices.folder().is_dir()) {
            Some(tuned_choices) => self.with(Tuning::Stored(tuned_choices, Mutex::default())),
            None => self,
        }
    }

    /// The same device, following these candidates and no tuned choice on disk.
    pub fn trying(&self, candidates: Choices) -> Target {
        self.with(Tuning::Trial(candidates))
    }

    /// The problem for which `make_launches` chooses a candidate, if it has one.
    pub fn survey(&self, make_launches: impl FnOnce(&Target)) -> Option<Problem> {
        let target = self.with(Tuning::Survey(Mutex::default()));
        make_launches(&target);
        let Tuning::Survey(noted) = &*target.tuning else { unreachable!("it was made so") };
        noted.lock().take()
    }

    fn with(&self, tuning: Tuning) -> Target {
        Target { tuning: Arc::new(tuning), ..self.clone() }
    }

    /// The candidate that was measured to be best, or else the cheapest by estimate. `None` if there is no candidate.
    pub(crate) fn choose<T: Tunable>(&self, problem: &T) -> Option<T::Candidate> {
        let candidates = problem.costed_candidates(self);
        let &(expected, least) = candidates.iter().min_by(|a, b| a.1.total_cmp(&b.1))?;
        let is_rival = |&(candidate, cost): &(T::Candidate, f32)| candidate != expected && cost <= HOPELESS * least;
        let rivals = || {
            let mut candidates = candidates.clone();
            candidates.retain(is_rival);
            candidates.sort_by(|a, b| a.1.total_cmp(&b.1));
            // One long shot goes first, so that even a short budget finds a wrong profile out.
            let mut long_shots = problem.long_shots(self).into_iter();
            let first = long_shots.next().into_iter();
            let all = first.chain(candidates.into_iter().map(|(candidate, _)| candidate)).chain(long_shots);
            all.map(|candidate| (candidate, format!("{candidate:?}")))
        };
        let key = || format!("{} {}", problem.key(), T::source());
        let name = match &*self.tuning {
            Tuning::None => None,
            Tuning::Stored(tuned_choices, known) => {
                known.lock().entry(key()).or_insert_with_key(|key| tuned_choices.load(key)).clone()
            }
            Tuning::Trial(candidates) => candidates.get(&key()).cloned(),
            Tuning::Survey(noted) => {
                let rivals = rivals().map(|(_, name)| name).collect();
                *noted.lock() = Some(Problem { key: key(), description: problem.describe(), rivals });
                None
            }
        };
        let named = name.and_then(|name| rivals().find(|(_, known)| *known == name));
        if matches!(*self.tuning, Tuning::Stored(..)) {
            match &named {
                Some((_, name)) => tracing::debug!("{} runs its tuned choice, {name}", problem.describe()),
                None if candidates.iter().any(is_rival) => {
                    tracing::debug!("{} has no tuned choice", problem.describe())
                }
                None => {}
            }
        }
        Some(named.map_or(expected, |(candidate, _)| candidate))
    }
}

/// The candidates of a kernel that has a rule in place of a cost model: the usual one, and then what `make` accepts of
/// its three sizes halved or doubled, with the fewest changes first.
pub(crate) fn near<W: Copy + PartialEq>(
    usual: W,
    sizes: [u32; 3],
    make: impl Fn([u32; 3]) -> Option<W>,
) -> Vec<(W, f32)> {
    let mut candidates = vec![(usual, 1.0)];
    for combination in 1..27 {
        let changes = [1, 3, 9].map(|place| combination / place % 3);
        let sizes: [u32; 3] = std::array::from_fn(|at| [sizes[at], sizes[at] / 2, sizes[at] * 2][changes[at]]);
        let candidate = (!sizes.contains(&0)).then(|| make(sizes)).flatten();
        let cost = 1.0 + 0.5 * changes.iter().filter(|change| **change != 0).count() as f32;
        candidates.extend(
            candidate
                .filter(|candidate| candidates.iter().all(|(known, _)| known != candidate))
                .map(|candidate| (candidate, cost)),
        );
    }
    candidates
}

/// Rounds up a size that runs are likely to vary: to 1, 2, 3, 4, 6, 8, 12, 16 and so on.
/// A tile's size is then the largest of its bucket, so a choice seldom meets more tiles than it was measured with.
pub(crate) fn coarse(size: u64) -> u64 {
    leading_bits(size, 2)
}

/// Rounds up a size that weights usually fix, by at most an eighth.
pub(crate) fn fine(size: u64) -> u64 {
    leading_bits(size, 4)
}

fn leading_bits(size: u64, bits: u32) -> u64 {
    size.next_multiple_of(1 << (u64::BITS - size.leading_zeros()).saturating_sub(bits))
}
