//! Tests on the default adapter. Each has a device of its own, under the hazard auditor.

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
