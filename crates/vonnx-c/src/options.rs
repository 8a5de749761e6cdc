//! How a session is set up.

use std::ffi::c_char;

use vonnx::SessionOptions;
use vonnx::interop::Device;

use super::arguments::{required, text};
use super::error::{Out, Status, guard, produce};

#[unsafe(no_mangle)]
extern "C" fn vonnx_options_new(options: Out<SessionOptions>) -> Status {
    produce(options, || Ok(SessionOptions::new()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vonnx_options_set(
    options: Option<&mut SessionOptions>,
    key: *const c_char,
    value: *const c_char,
) -> Status {
    guard(|| {
        // SAFETY: the header's contract.
        let (key, value) = unsafe { (text(key, "key")?, text(value, "value")?) };
        let options = required(options, "options")?;
        *options = options.clone().set(key, value)?;
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn vonnx_options_set_device(options: Option<&mut SessionOptions>, device: Option<&Device>) -> Status {
    guard(|| {
        let (options, device) = (required(options, "options")?, required(device, "device")?);
        *options = std::mem::take(options).device(device);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn vonnx_options_free(options: Option<Box<SessionOptions>>) {
    super::free(options);
}
