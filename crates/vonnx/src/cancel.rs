//! Stopping long work from another thread.

/// Cancels loads, runs and generation from any thread. Clones share one flag, which stays set.
///
/// Cancelled work fails with [`Cancelled`](crate::ErrorKind::Cancelled) before its next submission to the GPU.
/// The session, generator or pipeline stays usable.
///
/// ```no_run
/// # let (session, x) = (vonnx::Session::new("model.onnx")?, vonnx::Tensor::from_vec([1], vec![0f32])?);
/// let token = vonnx::CancelToken::new();
/// let timer = token.clone();
/// std::thread::spawn(move || {
///     std::thread::sleep(std::time::Duration::from_secs(5));
///     timer.cancel();
/// });
/// let outputs = token.watch(|| session.run([("x", &x)]))?;
/// # Ok::<(), vonnx::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct CancelToken(vonnx_gpu::CancelToken);

impl CancelToken {
    /// A token that is not cancelled.
    pub fn new() -> Self {
        Self::default()
    }

    /// Asks the work that watches the token to stop, and returns at once.
    pub fn cancel(&self) {
        self.0.cancel();
    }

    /// Whether [`cancel`](Self::cancel) has been called.
    pub fn is_cancelled(&self) -> bool {
        self.0.is_cancelled()
    }

    /// Calls `work`. Whatever it asks of vonnx on this thread can be cancelled with the token. Calls may nest.
    pub fn watch<T>(&self, work: impl FnOnce() -> T) -> T {
        struct Watch<'a>(&'a vonnx_gpu::CancelToken);
        impl Drop for Watch<'_> {
            fn drop(&mut self) {
                self.0.unwatch();
            }
        }
        self.0.watch();
        let _watch = Watch(&self.0);
        work()
    }
}
