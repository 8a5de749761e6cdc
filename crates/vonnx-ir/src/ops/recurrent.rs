//! Recurrent layers. The inputs of all steps are projected by one product, and a routine takes the steps.

use super::MatrixAxes;
use super::heads::shaped;
use super::integer_products::{BYTE, FLOAT32};
use super::prelude::*;
use super::quantize::dequantize;
use crate::primitive::{Activation, Cell, Curve, Recurrence, Routine};

pub(super) const OPERATORS: &[Operator] = &[
    operator("DynamicQuantizeLSTM", 3..=12, quantized_types, quantized).domain(MICROSOFT),
    operator("GRU", 3..=6, recurrent_types, recurrent).since(7).matrix(1, input_matrix).limits("no float64"),
    operator("LSTM", 3..=8, recurrent_types, recurrent).since(7).matrix(1, input_matrix).limits("no float64"),
    operator("RNN", 3..=6, recurrent_types, recurrent).since(7).matrix(1, input_matrix).limits("no float64"),
];

/// Each activation's name and curve, and the defaults of the parameters that it takes.
const CURVES: &[(&str, Curve, &[f32])] = &[
    ("Affine", Curve::Affine, &[1.0, 0.0]),
    ("Elu", Curve::Elu, &[1.0]),
    ("HardSigmoid", Curve::HardSigmoid, &[0.2, 0.5]),
    ("LeakyRelu", Curve::LeakyRelu, &[0.01]),
    ("Relu", Curve::Relu, &[]),
    ("ScaledTanh", Curve::ScaledTanh, &[1.0, 1.0]),
    ("Sigmoid", Curve::Sigmoid, &[]),
    ("Softplus", Curve::Softplus, &[]),
    ("Softsign", Curve::Softsign, &[]),
    ("Tanh", Curve::ScaledTanh, &[]),
    ("ThresholdedRelu", Curve::ThresholdedRelu, &[1.0]),
];

struct Layer {
    recurrence: Recurrence,
    gates: i64,
    directions: i64,
    is_batch_first: bool,
}

impl Layer {
    fn new(node: &Node) -> Result<Layer> {
        let (cell, gates, defaults): (_, _, &[&str]) = match node.op_type.as_str() {
            "LSTM" | "DynamicQuantizeLSTM" => {
                (Cell::Lstm { couples_gates: node.flag("input_forget", false)? }, 4, &["Sigmoid", "Tanh", "Tanh"])
            }
            "GRU" => (Cell::Gru { resets_product: node.flag("linear_before_reset", false)? }, 3, &["Sigmoid", "Tanh"]),
            _ => (Cell::Plain, 1, &["Tanh"]),
        };
        let direction = node.choice("direction", &["forward", "reverse", "bidirectional"])?;
        let directions = if direction == "bidirectional" { 2 } else { 1 };
        let clip = node.float("clip", f32::INFINITY)? as f32;
        ensure!(clip > 0.0, "its clip is {clip}, but must be positive");
        let activations = activations(node, defaults, directions)?;
        let (starts_reversed, has_lengths) = (direction == "reverse", matches!(node.inputs.get(4), Some(Some(_))));
        let recurrence = Recurrence { cell, starts_reversed, has_lengths, clip: clip.to_bits(), activations };
        Ok(Layer { recurrence, gates, directions: directions as i64, is_batch_first: node.flag("layout", false)? })
    }
}

fn activations(node: &Node, defaults: &[&str], directions: usize) -> Result<[[Activation; 3]; 2]> {
    let names: Vec<&str> = match node.attributes.get("activations") {
        Some(crate::Attribute::Strings(names)) => names.iter().map(String::as_str).collect(),
        Some(_) => bail!("its attribute activations must be a list of strings"),
        None => defaults.repeat(directions),
    };
    // RNN's own default lists two, whatever the direction.
    let (needed, most) = (defaults.len() * directions, (defaults.len() * directions).max(2));
    ensure!((needed..=most).contains(&names.len()), "it has {} activations, but needs {needed}", names.len());
    let list = |name: &str| match node.attributes.get(name) {
        Some(crate::Attribute::Floats(values)) => Ok(values.iter()),
        Some(_) => bail!("its attribute {name} must be a list of floats"),
        None => Ok([].iter()),
    };
    let mut parameters = [list("activation_alpha")?, list("activation_beta")?];
    let mut activations = <[[Activation; 3]; 2]>::default();
    for (index, name) in names[..needed].iter().enumerate() {
        let Some(&(_, curve, taken)) = CURVES.iter().find(|(known, ..)| known.eq_ignore_ascii_case(name)) else {
            bail!("its activation {name:?} is not one of ONNX's")
        };
        let [alpha, beta] = [0, 1].map(|at| taken.get(at).map_or(1.0, |usual| *parameters[at].next().unwrap_or(usual)));
        activations[index / defaults.len()][index % defaults.len()] =
            Activation { curve, alpha: alpha.to_bits(), beta: beta.to_bits() };
    }
    Ok(activations)
}

fn input_matrix(_: &Node, rank: usize) -> Option<MatrixAxes> {
    (rank == 3).then(|| MatrixAxes { summed: vec![2], kept: vec![0, 1] })
}

fn recurrent_types(site: &Site) -> Result<Vec<DType>> {
    let outputs = if Layer::new(site)?.gates == 4 { 3 } else { 2 };
    site.expect([4], INTEGER)?;
    Ok(vec![site.same([0, 1, 2, 3, 5, 6, 7], SHORT_FLOAT)?; outputs])
}

fn recurrent(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let Layer { recurrence, gates, directions, is_batch_first } = Layer::new(call)?;
    let (dtype, cell) = (call.input(0).dtype(), recurrence.cell);
    // Swaps the first two axes, between the node's layout and the routine's.
    let swapped = |x: &View| if is_batch_first && x.rank() == 3 { b.move_axis(x, 0, 1) } else { x.clone() };
    let x = swapped(call.input(0));
    let ([steps, batch, features], [_, _, size]) = (three_axes(b, "X", &x)?, three_axes(b, "R", call.input(2))?);
    if let Some(&declared) = call.optional_int("hidden_size")? {
        ensure!(b.equal(&size, declared), "its hidden_size is {declared}, but its R is for {}", b.hint(&size));
    }
    let (directions, all_gates) = (Dim::from(directions), &size * gates);
    let input = |name: &str, given: Option<View>, shape: &[&Dim]| {
        let shape: Vec<Dim> = shape.iter().copied().cloned().collect();
        let Some(given) = given else { return b.full(dtype, &shape, 0) };
        let (found, wanted) = (b.hints(given.shape()), b.hints(&shape));
        ensure!(b.equal_shapes(given.shape(), &shape), "its {name} has the sizes {found:?}, but needs {wanted:?}");
        Ok(given)
    };
    let given = |index: usize| call.optional(index).cloned();
    let weights = input("W", given(1), &[&directions, &all_gates, &features])?;
    let state_weights = input("R", given(2), &[&directions, &all_gates, &size])?;
    let biases = b.widen(&input("B", given(3), &[&directions, &(&all_gates * 2)])?);
    let first =
        |name: &str, index: usize| input(name, call.optional(index).map(swapped), &[&directions, &batch, &size]);
    let firsts = [first("initial_h", 5)?, first("initial_c", 6)?].map(|state| b.widen(&state));
    let lengths = match given(4) {
        Some(lengths) => {
            let lengths = b.cast(&input("sequence_lens", Some(lengths), &[&batch])?, DType::I64);
            let valid = b.and(b.le(0, &lengths)?, b.le(&lengths, &steps)?)?;
            b.cast(&b.check(&lengths, &valid, "a sequence length is negative or longer than its input")?, DType::I32)
        }
        None => b.full(DType::I32, std::slice::from_ref(&batch), &steps)?,
    };

    let (bias, extras) = match cell {
        Cell::Gru { .. } => {
            // The reset gate may scale the last bias, so the routine adds it.
            let parts = b.split(&biases, 1, &[all_gates.clone(), &size * 2, size.clone()])?;
            let padding = [[Dim::ZERO, Dim::ZERO], [Dim::ZERO, size.clone()]];
            (b.add(&parts[0], b.pad(&parts[1], &padding, 0)?)?, parts[2].clone())
        }
        _ => {
            let parts = b.split(&biases, 1, &[all_gates.clone(), all_gates.clone()])?;
            (b.add(&parts[0], &parts[1])?, b.widen(&input("P", given(7), &[&directions, &(&size * 3)])?))
        }
    };
    let matrix = b.move_axis(&b.reshape(&weights, &[&directions * &all_gates, features])?, 0, 1);
    let projected = b.add(b.widen(&b.matmul(&x, &matrix)?), b.flatten(&bias)?)?;
    let by_gate = [steps.clone(), batch.clone(), directions.clone(), gates.into(), size.clone()];
    let projected = b.reshape(&projected, &by_gate)?;
    let state_weights = if dtype == DType::BF16 { b.widen(&state_weights) } else { state_weights };

    let kept = &firsts[..if gates == 4 { 2 } else { 1 }];
    let shape = [&steps + kept.len() as i64, directions, batch, size];
    b.check_shape(&shape)?;
    let states = if b.equal(&steps, 0) {
        b.concat(&kept.iter().map(|state| b.unsqueeze(state, 0)).collect::<Vec<_>>(), 0)?
    } else {
        let operands: Vec<&View> = [&projected, &state_weights, &extras, &lengths].into_iter().chain(kept).collect();
        b.routine(Routine::Recur(Box::new(recurrence)), &operands, DType::F32, &shape)
    };
    let every = b.slice(&states, 0, &Dim::ZERO, &steps, 1)?;
    let mut results = vec![if is_batch_first { b.move_axis(&every, 2, 0) } else { every }];
    for index in 0..kept.len() as i64 {
        let last = b.squeeze(&b.slice(&states, 0, &(&steps + index), &Dim::ONE, 1)?, &[0])?;
        // ONNX does not say what an empty sequence ends with. ONNX Runtime gives zeros.
        let last = if given(4).is_some() { b.select(&b.along(&b.lt(0, &lengths)?, 1, 3), last, 0)? } else { last };
        results.push(swapped(&last));
    }
    Ok(results.iter().map(|result| b.narrow(result, dtype)).collect())
}

fn quantized_types(site: &Site) -> Result<Vec<DType>> {
    Layer::new(site).and(site.expect([4], INTEGER)).and(site.all_or_none(&[0, 8, 10]))?;
    site.same([1, 9], BYTE).and(site.same([2, 11], BYTE))?;
    Ok(vec![site.same([0, 3, 5, 6, 7, 8, 10], FLOAT32)?; 3])
}

/// An LSTM whose weights are transposed 8-bit integers.
///
/// The input and the state stay in f32. ONNX Runtime rounds them to 8 bits, by ranges that depend on how its threads
/// share the batch.
fn quantized(b: &Builder, call: &Call) -> Result<Vec<View>> {
    let mut plain = call.rearranged(call, &[0, 1, 2, 3, 4, 5, 6, 7]);
    for (index, name, scale) in [(1, "W", 8), (2, "R", 10)] {
        let [directions, _, columns] = three_axes(b, name, call.input(index))?;
        let stored = b.move_axis(call.input(index), 2, 1);
        let shape = [directions, columns];
        let spread = |parameter: &View| {
            let wanted = &shape[..parameter.rank().clamp(1, 2)];
            shaped(b, parameter, wanted, &format!("scale or zero point of {name}")).map(|x| b.along(&x, 0, 3))
        };
        let zero_point = call.optional(scale + 1).map(spread).transpose()?;
        plain.views[index] = Some(dequantize(b, &stored, &spread(call.input(scale))?, zero_point.as_ref())?);
    }
    recurrent(b, &plain)
}

fn three_axes(b: &Builder, name: &str, x: &View) -> Result<[Dim; 3]> {
    match x.shape() {
        [first, second, third] => Ok([first, second, third].map(Dim::clone)),
        shape => bail!("its {name} has the shape {:?}, but needs three axes", b.hints(shape)),
    }
}
