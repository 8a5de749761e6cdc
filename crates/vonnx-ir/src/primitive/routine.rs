//! Primitives in which an element depends on many others in turn.

use super::Reduction;

/// What [`Op::Routine`](super::Op::Routine) computes. Operands are dense, and positions and counts are int32.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Routine {
    /// The running sums or products along the middle axis of `[outer, size, inner]`, of 32 or 64 bits.
    Scan { multiplies: bool },
    /// The positions in each row of `[rows, size]` by ascending key, as many as the result holds. Keys are int32 or
    /// int64, and equal ones keep their order.
    Sort,
    /// The positions of the greatest floats in each row of `[rows, size]`, in descending order, as many as the result
    /// holds. The later of two equals comes first. The size is fixed, and at most [`Routine::LONGEST_RANKING`].
    Greatest,
    /// Given ascending keys `[rows, size]` and queries `[rows, count]`, how many keys of its row each query exceeds.
    Search,
    /// For each position of the result, the last position in a vector that holds its number, or -1.
    LastWriter,
    /// Given `[rows, width]`, bounds `[rows + 1]` and updates `[count, width]`: each row, combined with the updates
    /// between its bounds.
    ReduceRuns(Reduction),
    /// 1 for each ranked box that greedy suppression keeps, and otherwise 0. It takes boxes `[batch, size, 4]` as their
    /// lower and upper corner, their ranking `[batch, classes, size]`, how many of each ranking are candidates, the
    /// most to keep of each, and the greatest overlap that two kept boxes may have.
    Suppress,
    /// Of each matrix in `[batch, size, size]`.
    Determinant,
    /// `D - C * inverse(A) * B` for each matrix `[[A, B], [C, D]]` in `[batch, 2 * size, 2 * size]`.
    SchurComplement,
    /// Each step's hidden state `[steps, directions, batch, size]`, followed by the last state and an LSTM's last cell.
    ///
    /// It takes the projected inputs `[steps, batch, directions, gates, size]`, the weights of the state
    /// `[directions, gates * size, size]`, an LSTM's peepholes or a GRU's last bias, each sequence's length, and the
    /// first state and cell. The weights may be f16, and the other floats are f32.
    Recur(Box<Recurrence>),
    /// A token for each row of f16 or f32 logits `[rows, size]`, or -1 if all are NaN or minus infinity.
    ///
    /// It also takes uint32 marks `[rows, words]`, with two bits a token for "penalised" and "banned", and settings
    /// `[rows, 7]`: the penalty, the temperature, top-k or 0, top-p, two random numbers in [0, 1), and how many words
    /// of unmarked tokens come before the marks.
    Sample(Candidates),
    /// What each query reads of a state that each token writes to, as f32 `[batch, tokens, heads, value size]`.
    ///
    /// It takes the queries, keys, values, decays and rates of [`LinearAttention`](crate::builder::LinearAttention),
    /// which may have any forward strides. Last comes the state, which it [updates](super::Op::Updated).
    LinearAttention(LinearRule),
    /// Given rows of bytes `[batch, heads, tokens, size]` and an [`Append`](super::Append)'s bounds, it writes the rows
    /// into the cache that comes last. The size is a multiple of 4, and the result is one zero.
    WriteRows,
}

/// How linear attention updates its state. Its floats are held as the bits of an `f32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LinearRule {
    pub decays: bool,
    /// The delta rule: a token writes its rate times the difference between its value and what its key recalls.
    pub corrects: bool,
    /// The state's rows go with the values' elements, rather than with the keys'.
    pub is_transposed: bool,
    pub scale: u32,
    pub unit_epsilon: Option<u32>,
}

impl Routine {
    /// A row fills the 16 KiB that every device shares in a workgroup.
    pub const LONGEST_RANKING: i64 = 4096;
}

/// How many tokens of a row may be chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Candidates {
    Best,
    /// Top-k keeps at most [`Candidates::FEW`].
    Few,
    Any,
}

impl Candidates {
    pub const FEW: u32 = 64;
}

/// Its floats are held as the bits of an `f32`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Recurrence {
    pub cell: Cell,
    /// Whether the first direction goes backward. A second one always does.
    pub starts_reversed: bool,
    /// Whether some sequence may be shorter than the steps.
    pub has_lengths: bool,
    /// The greatest magnitude that goes into a gate's activation.
    pub clip: u32,
    /// For each direction, ONNX's f, g and h.
    pub activations: [[Activation; 3]; 2],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Cell {
    Plain,
    /// With `couples_gates`, it forgets as much as it admits.
    Lstm {
        couples_gates: bool,
    },
    /// The reset gate scales the product of the state and its weights, or else the state.
    Gru {
        resets_product: bool,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Activation {
    pub curve: Curve,
    pub alpha: u32,
    pub beta: u32,
}

/// ONNX's activations of these names. The shader knows them by their numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Curve {
    #[default]
    Sigmoid = 0,
    ScaledTanh = 1,
    Relu = 2,
    Affine = 3,
    LeakyRelu = 4,
    ThresholdedRelu = 5,
    HardSigmoid = 6,
    Elu = 7,
    Softsign = 8,
    Softplus = 9,
}
