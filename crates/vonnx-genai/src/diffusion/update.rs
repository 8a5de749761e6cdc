//! Guidance and the scheduler's step, in f32 on the device.
//!
//! All that differs between steps is in the inputs, so one recording serves them all.

use vonnx_engine::{Context, Executable, Place, Result, Tensor};
use vonnx_ir::{DType, Graph};

use super::graphs::{Extend, floats};
use super::scheduler::{STATE_ROWS, State, TERMS};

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
        let prediction = graph.input("prediction", unet);
        let [state, noise, weights, factors] =
            ["state", "noise", "weights", "factors"].map(|name| graph.input(name, DType::F32));
        let [guidance, unet_scale, decoder_scale] = [0, 1, 2].map(|index| graph.row(factors, index));

        // Without a negative prompt these are one row, and guidance adds nothing.
        let wide = graph.cast(prediction, DType::F32);
        let [negative, positive] = [0, -1].map(|index| graph.row(wide, index));
        let difference = graph.node("Sub", &[positive, negative]);
        let push = graph.node("Mul", &[difference, guidance]);
        let guided = graph.node("Add", &[negative, push]);

        let mut terms: Vec<_> = (0..STATE_ROWS as i64).map(|index| graph.row(state, index)).collect();
        terms.extend([guided, noise]);
        for (term, index) in terms.iter_mut().zip(0..) {
            let weight = graph.row(weights, index);
            *term = graph.node("Mul", &[*term, weight]);
        }
        let next = graph.node("Sum", &terms);

        let latents = graph.row(next, 0);
        let mut output = |scale, dtype, like| {
            let scaled = graph.node("Mul", &[latents, scale]);
            let (narrow, shape) = (graph.cast(scaled, dtype), graph.node("Shape", &[like]));
            graph.node("Expand", &[narrow, shape])
        };
        graph.outputs = vec![next, output(unet_scale, unet, prediction), output(decoder_scale, decoder, noise)];
        Executable::new(graph, context).map(Update)
    }

    pub fn run(&self, terms: Terms, next: &State, factors: Factors) -> Result<Latents> {
        let weights = floats(vec![TERMS, STATE_ROWS, 1, 1, 1], &next.weights().collect::<Vec<_>>());
        let factors = floats(vec![3], &[factors.guidance, factors.unet_scale as f32, factors.decoder_scale as f32]);
        let inputs = vec![terms.prediction, terms.state, terms.noise, Tensor::Host(weights), Tensor::Host(factors)];
        let outputs = self.0.run(inputs, &mut |_, _, _| Ok(Place::Device))?;
        let [state, for_unet, for_decoder] = outputs.try_into().expect("the graph has three outputs");
        Ok(Latents { state, for_unet, for_decoder })
    }
}
