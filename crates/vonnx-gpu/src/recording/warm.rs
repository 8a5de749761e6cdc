//! Draws the arguments and the small weights of coming steps into the device's cache.
//!
//! A large model evicts them in each run. A short kernel then waits for memory several times in a row: for its
//! arguments, its weights and its bias. So now and then a dispatch beside one step reads what the next ones will need.

use std::ops::Range;
use std::sync::{Arc, LazyLock};

use super::Step;
use super::table::{TABLE_SLOT, Table};
use crate::vulkan::Encoder;
use crate::{Args, Device, ERROR_SLOT, Pipeline, Region, Result, Shader};

/// A run that touches no more than this stays in the cache of any GPU.
const ALWAYS_CACHED: u64 = 2 << 20;
/// Kernels stream a larger weight at full speed, and reading it early only takes their bandwidth.
const LARGEST_WEIGHT: u64 = 256 << 10;
/// What one dispatch may read. A region counts for at least `LEAST_CHARGE`, which bounds the grid.
const BUDGET: u64 = 1 << 20;
const LEAST_CHARGE: u64 = 1 << 10;
/// Once steps have touched this much, what was read ahead of them may be gone again.
const MOST_TRAFFIC: u64 = 16 << 20;

/// What one workgroup reads.
const STRETCH: u64 = 16 << 10;
/// The least that any GPU's cache fetches.
const SECTOR: u64 = 32;

static SHADER: LazyLock<Arc<Shader>> = LazyLock::new(|| {
    let defines = format!("#define THREADS 128\n#define STRETCH {STRETCH}\n#define SECTOR {SECTOR}");
    Shader::new("warm", format!("#version 460\n{defines}\n{}", include_str!("warm.comp")), None)
});

pub struct Warming {
    pipeline: Arc<Pipeline>,
    /// By the step that it runs beside: a dispatch's place in the table, and its workgroups.
    dispatches: Vec<Option<(u32, u32)>>,
}

impl Warming {
    /// Adds the dispatches' arguments to `table`, if the steps are worth any.
    pub fn new(device: &Device, steps: &[Step], constants: usize, table: &mut Table) -> Result<Option<Warming>> {
        let pays = device.capabilities().profile.prefetches_weights || device.driver.config.discrete;
        if !pays || traffic(steps) <= ALWAYS_CACHED {
            return Ok(None);
        }
        let groups = plan(steps, constants, |steps| table.arguments_of(steps).len);
        if groups.is_empty() {
            return Ok(None);
        }
        let mut dispatches = vec![None; steps.len()];
        for Group { steps, weights } in groups {
            let (mut stretches, mut count) = (Args::default(), 0);
            for Region { slot, offset, len } in [table.arguments_of(steps.clone())].into_iter().chain(weights) {
                for start in (0..len).step_by(STRETCH as usize) {
                    stretches.pointer(slot, offset + start).u64(STRETCH.min(len - start));
                    count += 1;
                }
            }
            let mut args = Args::default();
            args.pointer(TABLE_SLOT, table.append(&stretches)?.into()).pointer(ERROR_SLOT, 0).u32(0);
            dispatches[steps.start - 1] = Some((table.append_arguments("warm", &args)?, count));
        }
        Ok(Some(Warming { pipeline: device.pipelines(std::slice::from_ref(&SHADER))?.remove(0), dispatches }))
    }

    /// Records the dispatch that runs beside a step, if there is one.
    pub fn record(&self, encoder: &mut Encoder, step: usize) {
        if let Some((offset, workgroups)) = self.dispatches[step] {
            encoder.dispatch(self.pipeline.raw, offset, [0; 3], [workgroups, 1, 1]);
        }
    }
}

/// Steps that follow a barrier, and whose needs are read together before it.
struct Group {
    steps: Range<usize>,
    weights: Vec<Region>,
}

fn plan(steps: &[Step], constants: usize, argument_bytes: impl Fn(Range<usize>) -> u64) -> Vec<Group> {
    let is_small_weight = |region: &&Region| {
        (region.slot as usize) < constants && region.len <= LARGEST_WEIGHT && region.offset.is_multiple_of(4)
    };
    let starts: Vec<usize> = (1..steps.len()).filter(|&at| steps[at].barrier_before).chain([steps.len()]).collect();
    // For each constant, how many groups there were when it was last taken.
    let (mut groups, mut taken_at) = (Vec::<Group>::new(), vec![0; constants]);
    let (mut charged, mut touched) = (0, u64::MAX);
    for wave in starts.windows(2).map(|ends| ends[0]..ends[1]) {
        let weights = steps[wave.clone()].iter().flat_map(|step| &step.reads).filter(is_small_weight);
        let charge = argument_bytes(wave.clone()) + weights.clone().map(|w| w.len.max(LEAST_CHARGE)).sum::<u64>();
        if charge > BUDGET {
            // So many steps side by side hide each other's waits.
            touched = u64::MAX;
            continue;
        }
        if touched > MOST_TRAFFIC || charged + charge > BUDGET {
            groups.push(Group { steps: wave.clone(), weights: Vec::new() });
            (charged, touched) = (0, 0);
        }
        let count = groups.len();
        let is_new = |region: &&Region| std::mem::replace(&mut taken_at[region.slot as usize], count) != count;
        groups[count - 1].weights.extend(weights.filter(is_new));
        groups[count - 1].steps.end = wave.end;
        charged += charge;
        touched = touched.saturating_add(traffic(&steps[wave]));
    }
    groups
}

fn traffic(steps: &[Step]) -> u64 {
    let regions = steps.iter().flat_map(|step| step.reads.iter().chain(&step.writes));
    regions.map(|region| region.len).fold(0, u64::saturating_add)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// For steps in a row that each read one weight: the steps and the weights of each group.
    fn planned(weights: &[(u32, u64)]) -> Vec<(Range<usize>, Vec<u32>)> {
        let reading = |&(slot, len)| vec![Region { slot, offset: 0, len }];
        let steps =
            Vec::from_iter(weights.iter().map(|w| Step { reads: reading(w), barrier_before: true, ..Step::default() }));
        let summary = |group: Group| (group.steps, group.weights.iter().map(|region| region.slot).collect());
        plan(&steps, 9, |_| 0).into_iter().map(summary).collect()
    }

    #[test]
    fn only_small_constants_of_later_steps_are_read_and_each_once() {
        let weights = [(0, 64), (1, 64), (2, LARGEST_WEIGHT + 1), (9, 64), (1, 64), (3, LARGEST_WEIGHT)];
        assert_eq!(planned(&weights), [(1..6, vec![1, 3])]);
    }

    #[test]
    fn a_dispatch_reads_as_far_ahead_as_its_budget_and_the_traffic_allow() {
        assert_eq!(
            planned(&[0, 1, 2, 3, 4, 5].map(|slot| (slot, LARGEST_WEIGHT))),
            [(1..5, vec![1, 2, 3, 4]), (5..6, vec![5])]
        );
        assert_eq!(planned(&[(0, 64), (1, 64), (2, MOST_TRAFFIC), (1, 64)]), [(1..3, vec![1]), (3..4, vec![1])]);
    }
}
