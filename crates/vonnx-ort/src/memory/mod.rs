//! The tensors that ORT keeps on the GPU.
//!
//! ORT gets a tagged [`pointer`] from an [`allocator`]. The pointer names an [`allocation`], which names its owner
//! among the live providers ([`owners`]), and every [`transfer`] goes that way to find its stream.
//!
//! ORT copies each input, computes, and copies each output in separate calls. To make one submission of those, a
//! tensor that is born in the [`current_run`] may keep its bytes on the host, as [`patches`], until the run ends.

mod allocation;
mod allocator;
pub mod current_run;
mod original;
mod owners;
mod patches;
mod pointer;
mod storage;
mod transfer;

pub use allocation::{Allocation, Contents, Span, live_allocations};
pub use allocator::Allocator;
pub use original::{Original, Reader};
pub use owners::{Owner, Registration, live_providers};
pub use storage::Storage;
pub use transfer::{DATA_TRANSFER, copy};
