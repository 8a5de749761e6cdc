//! Host memory of ORT's that the engine reads in place.

use std::sync::Arc;

use bytes::Bytes;

/// The engine may keep tensors up to this size on the host, so they are copied.
pub const COPIED_BYTES: usize = 16 << 10;

/// Counts the tensors that point into ORT's memory.
#[derive(Default)]
pub struct Lender(Arc<()>);

impl Lender {
    /// # Safety
    /// `bytes` stay alive and unchanged for as long as the result or a clone of it is read.
    pub unsafe fn lend(&self, bytes: &[u8]) -> Bytes {
        match bytes.len() {
            ..=COPIED_BYTES => Bytes::copy_from_slice(bytes),
            _ => Bytes::from_owner(Loan { bytes, _count: self.0.clone() }),
        }
    }

    /// Whether everything that was lent has been dropped.
    pub fn is_repaid(&self) -> bool {
        Arc::strong_count(&self.0) == 1
    }
}

struct Loan {
    bytes: *const [u8],
    _count: Arc<()>,
}

// SAFETY: the bytes are only read.
unsafe impl Send for Loan {}

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the promise made to `Lender::lend`.
        unsafe { &*self.bytes }
    }
}
