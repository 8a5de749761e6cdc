//! Tests on the default adapter. Each has a device of its own, under the hazard auditor.

mod rig;
mod runs;
