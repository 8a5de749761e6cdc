//! Chooses a device's queues.

use ash::vk;

/// Each queue costs start-up time and memory, and models seldom have more branches worth running at once.
const MAX_QUEUES: u32 = 4;

/// All work runs in one family, so no buffer ever changes hands between families.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueuePlan {
    pub family: u32,
    pub count: u32,
    /// The family and index of the queue that binds tiles.
    pub sparse: Option<(u32, u32)>,
}

impl QueuePlan {
    pub fn choose(families: &[vk::QueueFamilyProperties]) -> Option<QueuePlan> {
        let with = |flag| (0..families.len() as u32).filter(move |&i| families[i as usize].queue_flags.contains(flag));
        // A family without graphics does not queue behind the desktop's drawing.
        let draws = |&family: &u32| families[family as usize].queue_flags.contains(vk::QueueFlags::GRAPHICS);
        Some(Self::in_family(families, with(vk::QueueFlags::COMPUTE).min_by_key(draws)?))
    }

    pub fn in_family(families: &[vk::QueueFamilyProperties], family: u32) -> QueuePlan {
        let binds = |family: &u32| families[*family as usize].queue_flags.contains(vk::QueueFlags::SPARSE_BINDING);
        let available = families[family as usize].queue_count;
        let count = available.min(MAX_QUEUES);
        // On a queue of its own, a bind does not wait for other sessions' work.
        let spare = (binds(&family) && available > count).then_some((family, count));
        let elsewhere = || (0..families.len() as u32).filter(binds).find(|&other| other != family).map(|f| (f, 0));
        let shared = binds(&family).then_some((family, count - 1));
        QueuePlan { family, count, sparse: spare.or_else(elsewhere).or(shared) }
    }

    /// How many queues to make in each family.
    pub fn requests(&self) -> Vec<(u32, u32)> {
        match self.sparse {
            Some((family, index)) if family == self.family => vec![(family, self.count.max(index + 1))],
            Some((family, _)) => vec![(self.family, self.count), (family, 1)],
            None => vec![(self.family, self.count)],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use vk::QueueFlags as Q;

    fn plan(families: &[(Q, u32)]) -> Option<QueuePlan> {
        let describe =
            |&(queue_flags, queue_count)| vk::QueueFamilyProperties { queue_flags, queue_count, ..Default::default() };
        QueuePlan::choose(&families.iter().map(describe).collect::<Vec<_>>())
    }

    #[test]
    fn work_avoids_graphics_and_binds_get_their_own_queue() {
        let (all, compute) = (Q::GRAPHICS | Q::COMPUTE | Q::SPARSE_BINDING, Q::COMPUTE | Q::SPARSE_BINDING);
        assert_eq!(plan(&[(all, 16), (Q::TRANSFER, 2), (compute, 8)]).unwrap().requests(), [(2, 5)]);
        let separate = plan(&[(Q::GRAPHICS | Q::COMPUTE, 1), (Q::COMPUTE, 4), (Q::SPARSE_BINDING, 1)]).unwrap();
        assert_eq!(separate.requests(), [(1, 4), (2, 1)]);
        assert_eq!(plan(&[(all, 1)]), Some(QueuePlan { family: 0, count: 1, sparse: Some((0, 0)) }));
        assert_eq!(plan(&[(Q::TRANSFER, 1)]), None);
    }
}
