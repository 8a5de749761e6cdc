//! Puts nodes in an order in which they can run.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use crate::Graph;

/// Sorts the nodes, leaving them as they are if they are sorted already.
pub fn topologically(graph: &mut Graph) -> Result<(), String> {
    let mut producer = vec![None; graph.values.len()];
    for (index, node) in graph.nodes.iter().enumerate() {
        for output in node.outputs.iter().flatten() {
            producer[output.0] = Some(index);
        }
    }
    let mut consumers = vec![Vec::new(); graph.nodes.len()];
    let mut awaited = vec![0usize; graph.nodes.len()];
    for (index, node) in graph.nodes.iter().enumerate() {
        for source in node.reads().filter_map(|value| producer[value.0]) {
            consumers[source].push(index);
            awaited[index] += 1;
        }
    }
    let mut ready: BinaryHeap<_> = (0..awaited.len()).filter(|&index| awaited[index] == 0).map(Reverse).collect();
    let mut unsorted: Vec<_> = graph.nodes.drain(..).map(Some).collect();
    while let Some(Reverse(index)) = ready.pop() {
        graph.nodes.extend(unsorted[index].take());
        for &consumer in &consumers[index] {
            awaited[consumer] -= 1;
            if awaited[consumer] == 0 {
                ready.push(Reverse(consumer));
            }
        }
    }

    // Every node that is left waits for another that is left, so walking back from any of them comes round.
    let mut next = unsorted.iter().position(Option::is_some);
    let mut seen = vec![false; unsorted.len()];
    while let Some((index, Some(node))) = next.map(|index| (index, &unsorted[index])) {
        if std::mem::replace(&mut seen[index], true) {
            let output = node.outputs.iter().flatten().next().map_or("", |&output| &graph.value(output).name);
            return Err(format!(
                "the graph has a cycle: {}, which makes {output:?}, depends on itself",
                node.describe()
            ));
        }
        next = node.reads().filter_map(|value| producer[value.0]).find(|&source| unsorted[source].is_some());
    }
    Ok(())
}
