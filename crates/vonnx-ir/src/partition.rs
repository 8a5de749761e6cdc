//! Splits the supported nodes of a graph into groups that can each run as one node.

/// Groups the supported nodes so that the graph stays acyclic when every group is contracted at once.
///
/// `predecessors` lists each node's sources, which must come before it. Groups, and the nodes in each, come in an
/// order in which they can run; a group need not be connected.
///
/// There are as few groups as can be: a path that leaves the supported nodes and comes back must change group, and
/// there is one group for each stretch of the path that does so most often. A node that could be in several groups
/// goes with the first of its consumers, so that its result is not handed from one group to another.
pub fn convex_groups(predecessors: &[Vec<usize>], supported: &[bool]) -> Vec<Vec<usize>> {
    assert_eq!(predecessors.len(), supported.len(), "each node is either supported or not");
    // Stages alternate: odd ones are groups, and even ones hold the unsupported nodes around them.
    let mut stages: Vec<usize> = Vec::with_capacity(supported.len());
    for (sources, &is_supported) in predecessors.iter().zip(supported) {
        let earliest = sources.iter().map(|&source| stages[source]).max().unwrap_or(0);
        stages.push(if is_supported { earliest | 1 } else { earliest.next_multiple_of(2) });
    }

    let can_move = movable(predecessors, &stages);
    let mut first_consumer: Vec<Option<usize>> = vec![None; supported.len()];
    for (node, sources) in predecessors.iter().enumerate().rev() {
        if let Some(stage) = first_consumer[node].filter(|stage| supported[node] && can_move[node] && stage % 2 == 1) {
            stages[node] = stage;
        }
        for &source in sources {
            first_consumer[source] = Some(first_consumer[source].map_or(stages[node], |stage| stage.min(stages[node])));
        }
    }

    let mut groups = vec![Vec::new(); stages.iter().max().map_or(0, |last| last.div_ceil(2))];
    for node in (0..supported.len()).filter(|&node| supported[node]) {
        groups[stages[node] / 2].push(node);
    }
    groups
}

/// Whether each node can leave its stage and take its sources there along. If one of them had to stay, its result
/// would be handed over instead, and nothing gained.
fn movable(predecessors: &[Vec<usize>], stages: &[usize]) -> Vec<bool> {
    let mut consumer = vec![None; stages.len()];
    let mut is_shared = vec![false; stages.len()];
    for (node, sources) in predecessors.iter().enumerate() {
        for &source in sources {
            is_shared[source] |= *consumer[source].get_or_insert(node) != node;
        }
    }
    let mut can_move = Vec::with_capacity(stages.len());
    for (node, sources) in predecessors.iter().enumerate() {
        let mut beside = sources.iter().filter(|&&source| stages[source] == stages[node]);
        can_move.push(beside.all(|&source| can_move[source] && !is_shared[source]));
    }
    can_move
}
