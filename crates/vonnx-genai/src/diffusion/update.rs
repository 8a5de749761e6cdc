//! Guidance and the scheduler's step, in f32 on the device.
//!
//! All that differs between steps is in the inputs, so one recording serves them all.

use vonnx_engine::{Context, Executable, Place, Result, Tensor};
use vonnx_ir::{DType, DeclaredDim, Graph, ValueId};

use super::scheduler::{STATE_ROWS, State, TERMS};
use crate::tensors::{host_tensor, numbers};

pub struct Update(Executable);

pub struct Latents {
    /// The scheduler's rows: `[STATE_ROWS, channels, height, width]`.
    pub state: Tensor,
    /// The latents as the UNet takes them: scaled, and once for each prompt.
    pub for_unet: Tensor,
    pub for_decoder: Tensor,
}

pub struct Terms {
    pub state: Tensor,
    /// The UNet's output, with the negative prompt's half first if there is one.
    pub prediction: Tensor,
    /// `[1, channels, height, width]`.
    pub noise: Tensor,
}

pub struct Factors {
    pub guidance: f32,
    pub unet_scale: f64,
    pub decoder_scale: f64,
}

impl Update {
    pub fn new(unet: DType, decoder: DType, context: &Context) -> Result<Update> {
        let mut graph = Graph::default();
        let mut input = |name, dtype, rank| graph.add_input(name, dtype, vec![DeclaredDim::Unknown; rank]);
        let prediction = input("prediction", unet, 4);
        let [state, noise, weights, factors] = [("state", 4), ("noise", 4), ("weights", 5), ("factors", 1)]
            .map(|(name, rank)| input(name, DType::F32, rank));
        let [guidance, unet_scale, decoder_scale] = [0, 1, 2].map(|index| row(&mut graph, factors, index));

        // Without a negative prompt these are one row, and guidance adds nothing.
        let wide = graph.append_cast(prediction, DType::F32);
        let [negative, positive] = [0, -1].map(|index| row(&mut graph, wide, index));
        let difference = graph.append("Sub", &[positive, negative]);
        let push = graph.append("Mul", &[difference, guidance]);
        let guided = graph.append("Add", &[negative, push]);

        let mut terms: Vec<_> = (0..STATE_ROWS as i64).map(|index| row(&mut graph, state, index)).collect();
        terms.extend([guided, noise]);
        for (term, index) in terms.iter_mut().zip(0..) {
            let weight = row(&mut graph, weights, index);
            *term = graph.append("Mul", &[*term, weight]);
        }
        let next = graph.append("Sum", &terms);

        let latents = row(&mut graph, next, 0);
        let mut output = |scale, dtype, like| {
            let scaled = graph.append("Mul", &[latents, scale]);
            let (narrow, shape) = (graph.append_cast(scaled, dtype), graph.append("Shape", &[like]));
            graph.append("Expand", &[narrow, shape])
        };
        graph.outputs = vec![next, output(unet_scale, unet, prediction), output(decoder_scale, decoder, noise)];
        Executable::new(graph, context).map(Update)
    }

    pub fn run(&self, terms: Terms, next: &State, factors: Factors) -> Result<Latents> {
        let weights = host_tensor(DType::F32, &[TERMS, STATE_ROWS, 1, 1, 1], &next.weights().collect::<Vec<_>>());
        let factors = [factors.guidance, factors.unet_scale as f32, factors.decoder_scale as f32];
        let inputs = vec![terms.prediction, terms.state, terms.noise, weights, host_tensor(DType::F32, &[3], &factors)];
        let outputs = self.0.run(inputs, &mut |_, _, _| Ok(Place::Device))?;
        let [state, for_unet, for_decoder] = outputs.try_into().expect("the graph has three outputs");
        Ok(Latents { state, for_unet, for_decoder })
    }
}

/// `input[index]`.
fn row(graph: &mut Graph, input: ValueId, index: i64) -> ValueId {
    let index = graph.add_constant(numbers(DType::I64, vec![], [index as f64]));
    graph.append("Gather", &[input, index])
}
