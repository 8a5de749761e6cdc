//! Many short lists in one allocation.

use std::ops::Index;

pub struct Lists {
    items: Vec<usize>,
    /// Where each list starts, and where the last one ends.
    bounds: Vec<usize>,
}

impl Lists {
    pub fn with_capacity(lists: usize) -> Self {
        let mut bounds = Vec::with_capacity(lists + 1);
        bounds.push(0);
        Self { items: Vec::with_capacity(2 * lists), bounds }
    }

    /// The neighbours of each of `count` vertices.
    pub fn undirected(count: usize, edges: &[(usize, usize)]) -> Self {
        let mut bounds = vec![0; count + 1];
        for &(a, b) in edges {
            bounds[a] += 1;
            bounds[b] += 1;
        }
        for vertex in 0..count {
            bounds[vertex + 1] += bounds[vertex];
        }
        let mut items = vec![0; bounds[count]];
        for &(a, b) in edges {
            for (from, to) in [(a, b), (b, a)] {
                bounds[from] -= 1;
                items[bounds[from]] = to;
            }
        }
        Self { items, bounds }
    }

    pub fn len(&self) -> usize {
        self.bounds.len() - 1
    }

    /// Adds to the list that is being built.
    pub fn push(&mut self, item: usize) {
        self.items.push(item);
    }

    pub fn end_list(&mut self) {
        self.bounds.push(self.items.len());
    }
}

impl Index<usize> for Lists {
    type Output = [usize];

    fn index(&self, list: usize) -> &[usize] {
        &self.items[self.bounds[list]..self.bounds[list + 1]]
    }
}
