//! The planner, judged by the verifier and by running its plans on the host.

mod drawing;
mod faults;
mod interleave;
mod networks;
mod program;
mod properties;
mod random;
mod refusals;
mod schedules;
mod sizes;
mod verifier;
