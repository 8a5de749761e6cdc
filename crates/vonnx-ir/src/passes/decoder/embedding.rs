//! `Gather(table, ids)` becomes an input, so that the table need not be on the GPU.

use super::{Decoder, Feed, batch_axis, token_axis};
use crate::passes::links::{Links, int, is};
use crate::{DeclaredDim, HostTensor};

impl Decoder {
    /// Returns the table, whose rows are then [`Feed::Embeddings`]. One that the head shares stays where it is.
    pub fn feed_embeddings(&mut self) -> Option<HostTensor> {
        let (ids, links) = (self.input(Feed::Ids)?, Links::new(&self.graph));
        let (looked_up, table) = self.graph.nodes.iter().find_map(|node| {
            let is_lookup = is(node, "Gather") && node.input_id(1) == Some(ids) && int(node, "axis", 0) == 0;
            let table = links.constant(node.input_id(0).filter(|&table| is_lookup && links.has_one_reader(table)))?;
            let is_table = table.dtype().is_float() && table.shape().len() == 2 && table.count() > 0;
            Some((node.output_id(0).filter(|_| is_table)?, table.clone()))
        })?;
        let shape = vec![batch_axis(), token_axis(), DeclaredDim::Fixed(table.shape()[1])];
        let embeddings = self.add_input(Feed::Embeddings, table.dtype(), shape);
        self.graph.redirect(looked_up, embeddings);
        self.prune();
        Some(table)
    }
}
