//! The kinds of tensor that a model keeps, and their shapes.

use vonnx_ir::{DType, DeclaredDim};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A row for each token, and spare rows that the next step writes.
    InPlaceCache,
    /// The same for layers that see only so many tokens. It forgets the earlier ones.
    WindowCache(usize),
    /// A row for each token. Each step makes a longer one.
    CopiedCache,
    /// A summary of all tokens in a fixed shape, such as a short convolution's last inputs. It starts as zeros.
    Recurrent,
}

impl Kind {
    pub fn window(self) -> Option<usize> {
        if let Kind::WindowCache(size) = self { Some(size) } else { None }
    }

    pub fn is_in_place(self) -> bool {
        matches!(self, Kind::InPlaceCache | Kind::WindowCache(_))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Axis {
    Batch,
    /// Only a cache has it, as its last axis but one.
    Tokens,
    Fixed(usize),
}

/// One tensor of one layer.
#[derive(Clone, Debug)]
pub struct Layout {
    pub kind: Kind,
    pub dtype: DType,
    pub axes: Vec<Axis>,
}

impl Layout {
    pub fn shape(&self, batch: usize, tokens: usize) -> Vec<usize> {
        let size = |axis: &Axis| match *axis {
            Axis::Batch => batch,
            Axis::Tokens => tokens,
            Axis::Fixed(size) => size,
        };
        self.axes.iter().map(size).collect()
    }

    /// The shape as a graph's input declares it. Caches of one kind share the name of their length.
    pub fn declared(&self, batch: &DeclaredDim) -> Vec<DeclaredDim> {
        let declare = |axis: &Axis| match *axis {
            Axis::Batch => batch.clone(),
            Axis::Tokens if self.kind.window().is_some() => DeclaredDim::Named("window".into()),
            Axis::Tokens => DeclaredDim::Named("capacity".into()),
            Axis::Fixed(size) => DeclaredDim::Fixed(size),
        };
        self.axes.iter().map(declare).collect()
    }
}
