//! Compiles and runs graphs for vonnx.
