//! Groups of supported nodes, checked on random graphs by brute force.

use fastrand::Rng;
use vonnx_ir::partition::convex_groups;

fn random_graph(seed: u64, max_nodes: usize) -> (Vec<Vec<usize>>, Vec<bool>) {
    let mut rng = Rng::with_seed(seed);
    let (count, reach, rarity) = (rng.usize(..=max_nodes), rng.usize(1..12), rng.u8(2..8));
    let sources =
        |node: usize| (0..rng.usize(..=node.min(3))).map(|_| rng.usize(node.saturating_sub(reach)..node)).collect();
    let predecessors = (0..count).map(sources).collect();
    (predecessors, (0..count).map(|_| rng.u8(..rarity) != 0).collect())
}

/// Whether every node can run when each group runs as a whole, and the groups run in their order.
fn runs_in_order(predecessors: &[Vec<usize>], supported: &[bool], groups: &[Vec<usize>]) -> bool {
    let mut done = vec![false; supported.len()];
    let run = |done: &mut [bool], node: usize| {
        done[node] = predecessors[node].iter().all(|&source| done[source]);
        done[node]
    };
    for group in groups {
        (0..supported.len()).filter(|&node| !supported[node]).for_each(|node| _ = run(&mut done, node));
        if !group.iter().all(|&node| run(&mut done, node)) {
            return false;
        }
    }
    true
}

#[test]
fn groups_hold_each_supported_node_once_and_can_run_in_order() {
    for seed in 0..10_000 {
        let (predecessors, supported) = random_graph(seed, 60);
        let groups = convex_groups(&predecessors, &supported);
        let mut members = groups.concat();
        members.sort_unstable();
        assert!(members.into_iter().eq((0..supported.len()).filter(|&node| supported[node])), "seed {seed}");
        assert!(groups.iter().all(|group| !group.is_empty()), "seed {seed}");
        assert!(runs_in_order(&predecessors, &supported, &groups), "seed {seed}");
    }
}

#[test]
fn no_fewer_groups_would_do() {
    let mut searched = 0;
    for seed in 0..3000 {
        let (predecessors, supported) = random_graph(seed, 12);
        let fewer = convex_groups(&predecessors, &supported).len().saturating_sub(1);
        if fewer == 0 {
            continue;
        }
        searched += 1;
        let nodes: Vec<usize> = (0..supported.len()).filter(|&node| supported[node]).collect();
        for mut choice in 0..fewer.pow(nodes.len() as u32) {
            let mut groups = vec![Vec::new(); fewer];
            for &node in &nodes {
                groups[choice % fewer].push(node);
                choice /= fewer;
            }
            assert!(!runs_in_order(&predecessors, &supported, &groups), "seed {seed}: {groups:?} would do");
        }
    }
    assert!(searched > 300);
}

#[test]
fn a_path_around_an_unsupported_node_does_not_join_its_two_sides() {
    let predecessors = [vec![], vec![0], vec![0], vec![1, 2]];
    assert_eq!(convex_groups(&predecessors, &[true, false, true, true]), [vec![0, 2], vec![3]]);
}

/// Either pair is convex alone, but contracted together they would wait for each other.
#[test]
fn groups_do_not_cross() {
    let predecessors = [vec![], vec![], vec![0], vec![1], vec![0, 3], vec![1, 2]];
    assert_eq!(convex_groups(&predecessors, &[true, true, false, false, true, true]), [[0, 1], [4, 5]]);
}

/// Such as the dequantization of a weight, which should stay beside its product.
#[test]
fn a_chain_from_constants_goes_with_its_consumer() {
    let predecessors = [vec![], vec![0], vec![], vec![2], vec![1, 3]];
    assert_eq!(convex_groups(&predecessors, &[true, false, true, true, true]), [vec![0], vec![2, 3, 4]]);
}

#[test]
fn a_node_stays_with_a_source_that_cannot_move() {
    let predecessors = [vec![], vec![0], vec![0], vec![2], vec![1, 3]];
    assert_eq!(convex_groups(&predecessors, &[true, false, true, true, true]), [vec![0, 2, 3], vec![4]]);
}
