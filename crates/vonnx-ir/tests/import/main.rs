//! The ONNX importer, on files from the `onnx` package and on messages written field by field.

mod external;
mod files;
mod functions;
mod fuzz;
mod graphs;
mod inspect;
mod limits;
mod lower;
mod mutate;
mod no_device;
mod tensors;
mod write;
