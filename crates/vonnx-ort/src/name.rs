//! The names that the provider answers to.

use std::ffi::CStr;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Name {
    Vulkan,
    /// onnxruntime-genai keeps its cache on the GPU only for providers that it knows. It reaches this one's memory
    /// through ORT alone, and knows it by the same type and vendor as ours.
    WebGpu,
}

impl Name {
    /// The name of a library that a program registers as `registered`, which may be anything.
    pub fn for_registration(registered: &CStr) -> Name {
        if registered == Name::WebGpu.text() { Name::WebGpu } else { Name::Vulkan }
    }

    pub fn text(self) -> &'static CStr {
        match self {
            Name::Vulkan => c"VulkanExecutionProvider",
            Name::WebGpu => c"WebGpuExecutionProvider",
        }
    }

    /// The id by which ORT knows the memory of an adapter. onnxruntime-genai looks for WebGPU's on device 0 alone.
    pub fn memory_id(self, adapter: usize) -> usize {
        if self == Name::WebGpu { 0 } else { adapter }
    }
}
