//! Safe Vulkan for vonnx.
