//! Cancellation. The plugin is in the same library, so a token reaches ONNX Runtime's runs too.

use vonnx_gpu::CancelToken;

use super::arguments::required;
use super::error::{Error, Out, Status, guard, produce};

#[unsafe(no_mangle)]
extern "C" fn vonnx_cancel_token_new(token: Out<CancelToken>) -> Status {
    produce(token, || Ok(CancelToken::default()))
}

#[unsafe(no_mangle)]
extern "C" fn vonnx_cancel_token_watch(token: Option<&CancelToken>) -> Status {
    guard(|| required(token, "token").map(CancelToken::watch))
}

#[unsafe(no_mangle)]
extern "C" fn vonnx_cancel_token_unwatch(token: Option<&CancelToken>) -> Status {
    let unwatched = || Error::invalid("this thread does not watch the token");
    guard(|| required(token, "token")?.unwatch().then_some(()).ok_or_else(unwatched))
}

#[unsafe(no_mangle)]
extern "C" fn vonnx_cancel_token_cancel(token: Option<&CancelToken>) {
    token.inspect(|token| token.cancel());
}

#[unsafe(no_mangle)]
extern "C" fn vonnx_cancel_token_is_cancelled(token: Option<&CancelToken>) -> i32 {
    token.is_some_and(CancelToken::is_cancelled).into()
}

/// A thread that frees a token which it still watches could otherwise never work again.
#[unsafe(no_mangle)]
extern "C" fn vonnx_cancel_token_free(token: Option<Box<CancelToken>>) {
    crate::ffi::guard_or((), || while token.as_ref().is_some_and(|token| token.unwatch()) {});
}
