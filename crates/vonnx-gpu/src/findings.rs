//! What the validation layers and the hazard auditor have found, until a call reports it.

use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;

use crate::{Error, Result};

/// One fault tends to repeat at every dispatch.
const MAX_KEPT: usize = 8;

static UNREPORTED: AtomicUsize = AtomicUsize::new(0);

/// How many findings came too late for any call to return, such as objects leaked at a device's end.
pub fn unreported_findings() -> usize {
    UNREPORTED.load(Ordering::Relaxed)
}

#[derive(Default)]
pub struct Findings(Mutex<Vec<String>>);

impl Findings {
    pub fn add(&self, message: String) {
        let mut messages = self.0.lock();
        if messages.len() < MAX_KEPT {
            messages.push(message);
        }
    }

    pub fn report(&self) -> Result<()> {
        let messages = std::mem::take(&mut *self.0.lock());
        if messages.is_empty() { Ok(()) } else { Err(Error::Validation(messages.join("\n"))) }
    }
}

impl Drop for Findings {
    fn drop(&mut self) {
        if let Err(error) = self.report() {
            UNREPORTED.fetch_add(1, Ordering::Relaxed);
            eprintln!("vonnx: {error}");
        }
    }
}
