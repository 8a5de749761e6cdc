//! Memory that goes back to its pool when dropped.

use std::sync::Arc;

use parking_lot::Mutex;

use super::bfc::Chunk;
use super::buckets::Buckets;
use super::pool::Pool;
use crate::Result;
use crate::vulkan::{Block, Driver, Placement, Span};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Pool(Placement),
    Buckets,
}

pub(super) struct Pools {
    /// By placement.
    pools: [Mutex<Pool>; 4],
    buckets: Mutex<Buckets>,
}

enum Origin {
    Pool(Placement, Chunk),
    Bucket(Option<Block>),
}

/// The holder keeps it for as long as the device may use the memory.
pub struct Lease {
    pub span: Span,
    origin: Origin,
    pools: Arc<Pools>,
}

impl Pools {
    pub fn new(driver: &Arc<Driver>) -> Arc<Pools> {
        let pools = Placement::ALL.map(|placement| Mutex::new(Pool::new(driver, placement)));
        Arc::new(Pools { pools, buckets: Mutex::default() })
    }

    pub fn take(self: &Arc<Self>, driver: &Arc<Driver>, source: Source, len: u64) -> Result<Lease> {
        let (span, origin) = match source {
            Source::Pool(placement) => {
                let (chunk, span) = self.pools[placement as usize].lock().take(len)?;
                (span, Origin::Pool(placement, chunk))
            }
            Source::Buckets => {
                let block = self.buckets.lock().take(driver, len)?;
                (block.span, Origin::Bucket(Some(block)))
            }
        };
        Ok(Lease { span, origin, pools: self.clone() })
    }

    pub fn trim(&self) {
        self.pools.iter().for_each(|pool| pool.lock().trim());
        self.buckets.lock().trim();
    }
}

impl Lease {
    /// A part of this lease as pieces that are each mapped, if it is mapped at all.
    pub fn mapped_pieces(&self, part: &Span) -> Option<Vec<Span>> {
        match &self.origin {
            _ if part.host.is_some() => Some(vec![*part]),
            Origin::Pool(placement, chunk) => self.pools.pools[*placement as usize].lock().mapped_pieces(chunk, part),
            Origin::Bucket(_) => None,
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        match &mut self.origin {
            Origin::Pool(placement, chunk) => self.pools.pools[*placement as usize].lock().give(*chunk),
            Origin::Bucket(block) => block.take().into_iter().for_each(|block| self.pools.buckets.lock().give(block)),
        }
    }
}
