//! Sizes that are not known until a model runs, and the assumptions made about them.

mod dim;
mod shapes;
mod walks;

pub use dim::{Dim, product};
pub use shapes::{Guard, Shapes};
