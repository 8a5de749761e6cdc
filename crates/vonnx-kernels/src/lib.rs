//! GPU kernels of vonnx and the choice between them.
