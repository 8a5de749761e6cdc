//! Stream, barrier and memory planning for vonnx.
