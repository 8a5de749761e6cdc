//! Tests on the default adapter. Each has a device of its own, under the hazard auditor.
//!
//! On a real GPU, pass `--test-threads 1`: some tests stall a queue on purpose, and a driver may make the process's
//! other devices wait for it.

mod failures;
mod guards;
mod interop;
mod lanes;
mod memory;
mod pipelines;
mod processes;
mod rig;
mod runs;
mod transfers;
