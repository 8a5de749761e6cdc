//! Memory that goes back to its pool when dropped.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::bfc::Chunk;
use super::buckets::Buckets;
use super::capped::{Capped, Fit, Part};
use super::pool::Pool;
use crate::vulkan::{Block, Driver, Placement, Span, SparseBuffer};
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Pool(Placement),
    Buckets,
}

/// The index of the pool for tensors that is over sparse buffers.
const SPARSE: usize = Placement::ALL.len();

pub(super) struct Pools {
    /// Of plain blocks by placement, and then [`SPARSE`].
    pools: Vec<Mutex<Pool>>,
    buckets: Mutex<Buckets>,
    capped: Mutex<Vec<Weak<Capped>>>,
    /// The device has sparse buffers, and has never failed to bind one.
    prefers_sparse: AtomicBool,
}

enum Origin {
    Pool(usize, Chunk),
    Bucket(Option<Block>),
    Capped(Arc<Capped>, Option<Part>),
}

/// The holder keeps it for as long as the device may use the memory.
pub struct Lease {
    pub span: Span,
    origin: Origin,
    pools: Arc<Pools>,
}

impl Pools {
    pub fn new(driver: &Arc<Driver>) -> Arc<Pools> {
        let plain = Placement::ALL.map(|placement| Pool::new(driver, placement, false));
        let pools = plain.into_iter().chain([Pool::new(driver, Placement::Device, true)]).map(Mutex::new).collect();
        Arc::new(Pools {
            pools,
            buckets: Mutex::default(),
            capped: Mutex::default(),
            prefers_sparse: driver.capabilities.sparse_buffers.into(),
        })
    }

    pub fn prefers_sparse(&self) -> bool {
        self.prefers_sparse.load(Ordering::Relaxed)
    }

    pub fn take(self: &Arc<Self>, driver: &Arc<Driver>, source: Source, len: u64) -> Result<Lease> {
        let from =
            |pool: usize| self.pools[pool].lock().take(len).map(|(chunk, span)| (span, Origin::Pool(pool, chunk)));
        let needs_sparse = || driver.capabilities.sparse_buffers && len > driver.largest_block();
        let (span, origin) = match source {
            Source::Pool(Placement::Device) if needs_sparse() => from(SPARSE)?,
            Source::Pool(Placement::Device) if self.prefers_sparse() => match from(SPARSE) {
                Err(error @ Error::Vulkan { call: SparseBuffer::BIND, .. }) => {
                    tracing::debug!("{error}, so tensors go in plain blocks from now on");
                    self.prefers_sparse.store(false, Ordering::Relaxed);
                    from(Placement::Device as usize)?
                }
                outcome => outcome?,
            },
            Source::Pool(placement) => from(placement as usize)?,
            Source::Buckets => {
                let (span, block) = self.buckets.lock().take(driver, len)?;
                (span, Origin::Bucket(Some(block)))
            }
        };
        Ok(Lease { span, origin, pools: self.clone() })
    }

    pub fn add_capped(&self, capped: &Arc<Capped>) {
        let mut all = self.capped.lock();
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(capped));
    }

    pub fn take_capped(self: &Arc<Self>, capped: &Arc<Capped>, len: u64, fit: Fit) -> Result<Lease> {
        let (span, part) = capped.take(len, fit)?;
        Ok(Lease { span, origin: Origin::Capped(capped.clone(), Some(part)), pools: self.clone() })
    }

    pub fn trim(&self) {
        self.capped.lock().iter().filter_map(Weak::upgrade).for_each(|capped| capped.trim());
        self.pools.iter().for_each(|pool| pool.lock().trim());
        self.buckets.lock().trim();
    }
}

impl Lease {
    /// A part of this lease as pieces that are each mapped, if it is mapped at all.
    pub fn mapped_pieces(&self, part: &Span) -> Option<Vec<Span>> {
        match &self.origin {
            _ if part.host.is_some() => Some(vec![*part]),
            Origin::Pool(pool, chunk) => self.pools.pools[*pool].lock().mapped_pieces(chunk, part),
            Origin::Bucket(_) | Origin::Capped(..) => None,
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        match &mut self.origin {
            Origin::Pool(pool, chunk) => self.pools.pools[*pool].lock().give(*chunk),
            Origin::Bucket(block) => {
                block.take().into_iter().for_each(|block| self.pools.buckets.lock().give(&self.span, block))
            }
            Origin::Capped(capped, part) => part.take().into_iter().for_each(|part| capped.give(part)),
        }
    }
}
