//! The registry of live providers, and the fallback for tensors that have none.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use vonnx_engine::{Context, Options};

use crate::Result;

// Weak, so that only sessions and tensors keep a device open.
static PROVIDERS: Mutex<BTreeMap<Owner, Weak<Context>>> = Mutex::new(BTreeMap::new());
static FALLBACKS: Mutex<BTreeMap<Owner, Weak<Context>>> = Mutex::new(BTreeMap::new());

pub fn live_providers() -> usize {
    PROVIDERS.lock().len()
}

/// Whom an allocation was made for. It holds nothing, and stays meaningful when the provider has gone.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Owner {
    provider: Option<u64>,
    pub adapter: usize,
    force_staging: bool,
}

impl Owner {
    /// For tensors that are made outside any session.
    pub fn nobody(adapter: usize) -> Owner {
        Owner { provider: None, adapter, force_staging: false }
    }

    /// The provider's context, while it lives.
    pub fn provider(&self) -> Option<Arc<Context>> {
        PROVIDERS.lock().get(self)?.upgrade()
    }

    /// The context that the adapter's tensors without a provider share. It lasts while one of them holds it.
    pub fn fallback(&self) -> Result<Arc<Context>> {
        let mut fallbacks = FALLBACKS.lock();
        let shared = fallbacks.entry(Owner { provider: None, ..*self }).or_default();
        if let Some(context) = shared.upgrade() {
            return Ok(context);
        }
        let (device_id, force_staging) = (Some(self.adapter), self.force_staging);
        let context =
            Arc::new(Context::new(&Options { device_id, force_staging, streams: Some(1), ..Options::default() })?);
        *shared = Arc::downgrade(&context);
        Ok(context)
    }
}

/// A provider's entry in the registry.
pub struct Registration(Owner);

impl Registration {
    pub fn new(context: &Arc<Context>, options: &Options) -> Registration {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        let provider = Some(NEXT.fetch_add(1, Ordering::Relaxed));
        let owner = Owner { provider, adapter: context.device.info().index, force_staging: options.force_staging };
        PROVIDERS.lock().insert(owner, Arc::downgrade(context));
        Registration(owner)
    }

    pub fn owner(&self) -> Owner {
        self.0
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        PROVIDERS.lock().remove(&self.0);
    }
}
