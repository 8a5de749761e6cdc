//! Choices that `vonnx tune` has measured, which replace the cost model's.
//!
//! An entry only names a way to run its problem. The name is looked for among the ways that the problem at hand
//! allows, so no entry can make a kernel do what the cost model could not.

use std::collections::HashMap;
use std::fmt::Debug;
use std::io;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use vonnx_gpu::{CacheKind, Device, DiskCache, Tier};

use crate::Target;

/// A way that is estimated to be this much slower than the best cannot win, and might trip the driver's watchdog.
const HOPELESS: f32 = 4.0;

/// A problem that can be run in several ways.
pub(crate) trait Tunable {
    type Way: Copy + Debug + PartialEq;

    /// The [hash](crate::source::hash_folder) of its family's shaders, so that changing one family discards only its
    /// own measurements.
    fn source() -> blake3::Hash;
    /// Equal for problems that are alike enough to share a winner.
    fn key(&self) -> String;
    /// For people.
    fn describe(&self) -> String;
    /// Every way that can run it, with its estimated cost.
    fn ways(&self, target: &Target) -> Vec<(Self::Way, f32)>;
}

/// What there is to measure about a kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub key: String,
    pub description: String,
    /// The ways that might beat the cost model's choice, likeliest first.
    pub rivals: Vec<String>,
}

/// The name of a way for each key that has one.
pub type Ways = HashMap<String, String>;

/// Where a target's choices come from, before the cost model.
#[derive(Debug, Default)]
pub(crate) enum Tuning {
    #[default]
    None,
    /// The first answer for a key stands, whatever happens on disk later, so that runs repeat bit for bit.
    Stored(Winners, Mutex<HashMap<String, Option<String>>>),
    Trial(Ways),
    /// Notes the problem that it is asked about.
    Survey(Mutex<Option<Problem>>),
}

/// The winners on disk for one device, driver and tier.
#[derive(Debug)]
pub struct Winners {
    disk: DiskCache,
    tier: Tier,
}

impl Winners {
    /// Some 20,000 entries.
    pub const KIND: CacheKind = CacheKind { name: "winner", max_bytes: 4 << 20 };

    /// `None` if the cache on disk is off.
    pub fn of(device: &Device, tier: Tier) -> Option<Winners> {
        device.disk_cache(Winners::KIND).map(|disk| Winners::new(disk, tier))
    }

    pub fn new(disk: DiskCache, tier: Tier) -> Winners {
        Winners { disk, tier }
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

    pub fn store(&self, key: &str, way: &str) -> io::Result<()> {
        self.disk.store(&self.full_key(key), way.as_bytes())
    }

    /// Returns whether there was a winner.
    pub fn forget(&self, key: &str) -> io::Result<bool> {
        self.disk.remove(&self.full_key(key))
    }

    fn full_key(&self, key: &str) -> Vec<u8> {
        format!("{} {key}", self.tier).into_bytes()
    }
}

impl Target {
    /// The same device, following the winners on disk.
    pub fn with_winners(self, winners: Option<Winners>) -> Target {
        match winners.filter(|winners| winners.folder().is_dir()) {
            Some(winners) => self.with(Tuning::Stored(winners, Mutex::default())),
            None => self,
        }
    }

    /// The same device, following these ways and no winner on disk.
    pub fn trying(&self, ways: Ways) -> Target {
        self.with(Tuning::Trial(ways))
    }

    /// The problem for which `make_launches` chooses a way, if it has one.
    pub fn survey(&self, make_launches: impl FnOnce(&Target)) -> Option<Problem> {
        let target = self.with(Tuning::Survey(Mutex::default()));
        make_launches(&target);
        let Tuning::Survey(noted) = &*target.tuning else { unreachable!("it was made so") };
        noted.lock().take()
    }

    fn with(&self, tuning: Tuning) -> Target {
        Target { tuning: Arc::new(tuning), ..self.clone() }
    }

    /// The way that was measured to be best, or else the cheapest by estimate. `None` if there is no way.
    pub(crate) fn choose<T: Tunable>(&self, problem: &T) -> Option<T::Way> {
        let ways = problem.ways(self);
        let &(expected, least) = ways.iter().min_by(|a, b| a.1.total_cmp(&b.1))?;
        let is_rival = |&(way, cost): &(T::Way, f32)| way != expected && cost <= HOPELESS * least;
        let rivals = || {
            let mut ways = ways.clone();
            ways.retain(is_rival);
            ways.sort_by(|a, b| a.1.total_cmp(&b.1));
            ways.into_iter().map(|(way, _)| (way, format!("{way:?}")))
        };
        let key = || format!("{} {}", problem.key(), T::source());
        let name = match &*self.tuning {
            Tuning::None => None,
            Tuning::Stored(winners, known) => {
                known.lock().entry(key()).or_insert_with_key(|key| winners.load(key)).clone()
            }
            Tuning::Trial(ways) => ways.get(&key()).cloned(),
            Tuning::Survey(noted) => {
                let rivals = rivals().map(|(_, name)| name).collect();
                *noted.lock() = Some(Problem { key: key(), description: problem.describe(), rivals });
                None
            }
        };
        let named = name.and_then(|name| rivals().find(|(_, known)| *known == name));
        if matches!(*self.tuning, Tuning::Stored(..)) {
            match &named {
                Some((_, name)) => tracing::debug!("{} runs its winner, {name}", problem.describe()),
                None if ways.iter().any(is_rival) => tracing::debug!("{} has no winner", problem.describe()),
                None => {}
            }
        }
        Some(named.map_or(expected, |(way, _)| way))
    }
}

/// The ways of a kernel that has a rule in place of a cost model: the usual one, and then what `make` accepts of its
/// three sizes halved or doubled, with the fewest changes first.
pub(crate) fn near<W: Copy + PartialEq>(
    usual: W,
    sizes: [u32; 3],
    make: impl Fn([u32; 3]) -> Option<W>,
) -> Vec<(W, f32)> {
    let mut ways = vec![(usual, 1.0)];
    for combination in 1..27 {
        let changes = [1, 3, 9].map(|place| combination / place % 3);
        let sizes: [u32; 3] = std::array::from_fn(|at| [sizes[at], sizes[at] / 2, sizes[at] * 2][changes[at]]);
        let way = (!sizes.contains(&0)).then(|| make(sizes)).flatten();
        let cost = 1.0 + 0.5 * changes.iter().filter(|change| **change != 0).count() as f32;
        ways.extend(way.filter(|way| ways.iter().all(|(known, _)| known != way)).map(|way| (way, cost)));
    }
    ways
}

/// Rounds up a size that runs are likely to vary: to 1, 2, 3, 4, 6, 8, 12, 16 and so on.
/// A tile's size is then the largest of its bucket, so a winner seldom meets more tiles than it was measured with.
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
