//! What a model file may ask of the importer. Each limit is well above what real models need.

/// The most dimensions of a tensor.
pub const MAX_RANK: usize = 32;

/// The deepest nesting of subgraphs and function calls, counted together.
pub const MAX_NESTING: usize = 64;

/// The most nodes, counting those of subgraphs and of each function call.
pub const MAX_NODES: usize = 500_000;

/// The memory that an import may allocate, beyond [`MEMORY_PER_FILE_BYTE`] for each byte of the model file.
/// Mapped weights do not count; sparse tensors count at their dense size.
pub const MAX_MEMORY: usize = 1 << 30;

/// One byte of a list of integers can decode to eight.
pub const MEMORY_PER_FILE_BYTE: usize = 8;

/// The memory left to an import. Nothing is refunded, so it bounds the time as well.
pub(super) struct Budget {
    limit: usize,
    spent: usize,
}

impl Budget {
    pub fn for_file(bytes: usize) -> Self {
        Self { limit: bytes.saturating_mul(MEMORY_PER_FILE_BYTE).saturating_add(MAX_MEMORY), spent: 0 }
    }

    /// Call before allocating.
    pub fn spend(&mut self, bytes: usize) -> Result<(), String> {
        self.spent = self.spent.saturating_add(bytes);
        if self.spent > self.limit {
            return Err(format!("the model expands to more than the limit of {} MiB of memory", self.limit >> 20));
        }
        Ok(())
    }
}

pub(super) fn check_rank(rank: usize) -> Result<(), String> {
    if rank > MAX_RANK {
        return Err(format!("its rank is {rank}, and the limit is {MAX_RANK}"));
    }
    Ok(())
}

pub(super) fn check_nesting(depth: usize) -> Result<(), String> {
    if depth > MAX_NESTING {
        return Err(format!("subgraphs and function calls nest deeper than the limit of {MAX_NESTING}"));
    }
    Ok(())
}
