//! From a prompt to a picture.

use std::ops::ControlFlow;
use std::path::Path;

use vonnx_engine::{Context, Error, Result, Tensor, Workload};
use vonnx_ir::{Attribute, DType, HostTensor};

use super::folder::{FAMILIES, Folder, MODELS};
use super::noise::Noise;
use super::part::{Part, Unloaded};
use super::scheduler::{Mix, STATE_ROWS, Schedule, State};
use super::tokenizer::Tokenizer;
use super::update::{Factors, Terms, Update};
use super::{Image, Request, Scheduler};
use crate::tensors::{host_tensor, numbers, zeros};

const CHANNELS: usize = 4;

/// The models share one context. Each borrows scratch memory only while it runs, so they share that too.
pub struct Pipeline {
    folder: Folder,
    tokenizer: Tokenizer,
    text_encoder: Part<1>,
    unet: Part<3>,
    decoder: Part<1>,
    update: Update,
}

/// Takes the steps that are done and their total.
pub type Progress<'a> = dyn FnMut(usize, usize) -> ControlFlow<()> + 'a;

impl Pipeline {
    pub fn open(path: &Path, context: &Context) -> Result<Pipeline> {
        let folder = Folder::open(path)?;
        let tokenizer = Tokenizer::open(&path.join("tokenizer"))?;
        let [text_encoder, unet, decoder] = MODELS.map(|name| path.join(name));
        let unet = Unloaded::read(&unet, ["sample", "timestep", "encoder_hidden_states"])?;
        let text_encoder = Unloaded::read(&text_encoder, ["input_ids"])?;
        let decoder = Unloaded::read(&decoder, ["latent_sample"])?;
        let [sample, _, text] = unet.inputs.clone();
        if let Some(channels) = sample.fixed(1).filter(|&channels| channels != CHANNELS) {
            let problem = format!("the UNet takes latents of {channels} channels, not {CHANNELS}");
            return Err(Error::Model(format!("{}: {problem}; {FAMILIES}", path.display())));
        }
        Ok(Pipeline {
            update: Update::new(sample.dtype, decoder.inputs[0].dtype, context)?,
            text_encoder: text_encoder.load(context, |graph, states| graph.append_cast(states, text.dtype))?,
            unet: unet.load(context, |graph, prediction| graph.append_cast(prediction, sample.dtype))?,
            decoder: decoder.load(context, |graph, picture| {
                let channels_last = Some(("perm", Attribute::Ints(vec![0, 2, 3, 1])));
                let picture = graph.append_with("Transpose", &[picture], channels_last);
                graph.append_cast(picture, DType::F32)
            })?,
            folder,
            tokenizer,
        })
    }

    /// The picture, unless `progress` breaks off. It is called before the first step and after each.
    pub fn generate(&self, request: &Request, progress: &mut Progress) -> Result<Option<Image>> {
        let Some(decoded) = self.decode(request, progress)? else { return Ok(None) };
        Image::from_decoded(&decoded).map(Some).map_err(|cause| self.decoder.fault(cause))
    }

    /// The runs of each model for pictures of this size and guidance, for `vonnx tune`.
    pub fn warm_up(mut self, request: Request) -> Result<Vec<Workload>> {
        self.text_encoder.note_calls();
        self.unet.note_calls();
        self.decoder.note_calls();
        // The folder's own scheduler may be one that vonnx lacks, and none changes the models' kernels.
        let mut request = Request { steps: 1, scheduler: Some(Scheduler::Ddim), ..request };
        if self.unet.inputs[0].fixed(0) == Some(1) {
            request.guidance = 0.0;
        }
        let [_, _, height, width] = self.latent_shape(&request)?.map(|side| side * self.folder.pixels_per_latent);
        let batch = self.prompts(&request)?.len();
        self.decode(&request, &mut |_, _| ControlFlow::Continue(()))?;
        Ok(vec![
            self.unet.into_workload(format!("the UNet at {width}x{height}, in a batch of {batch}"), 6.0),
            self.decoder.into_workload("the decoder".into(), 3.0),
            self.text_encoder.into_workload("the text encoder".into(), 1.0),
        ])
    }

    fn latent_shape(&self, request: &Request) -> Result<[usize; 4]> {
        let sample = &self.unet.inputs[0];
        let [height, width] = request.latent_sides(&self.folder, [2, 3].map(|axis| sample.fixed(axis)))?;
        Ok([1, CHANNELS, height, width])
    }

    /// The decoder's output.
    fn decode(&self, request: &Request, progress: &mut Progress) -> Result<Option<HostTensor>> {
        request.check()?;
        let shape = self.latent_shape(request)?;
        let schedule = self.folder.schedule(request.scheduler, request.steps)?;
        let latents = self.denoise(request, &schedule, shape, progress)?;
        latents.map(|latents| self.decoder.run_to_host([latents])).transpose()
    }

    /// The decoder's input.
    fn denoise(
        &self,
        request: &Request,
        schedule: &Schedule,
        shape: [usize; 4],
        progress: &mut Progress,
    ) -> Result<Option<Tensor>> {
        let (mut generator, count) = (Noise::new(request.seed), shape.iter().product());
        let start = request.given_latents(shape)?.unwrap_or_else(|| generator.draw(count));
        let prompts = self.prompts(request)?;
        let total = schedule.steps.len();
        if progress(0, total).is_break() {
            return Ok(None);
        }
        let text = self.encode(&prompts)?;

        let zeros = |dtype, rows| Tensor::Host(zeros(dtype, vec![rows, shape[1], shape[2], shape[3]]));
        let factors = |next_step: usize| Factors {
            guidance: request.guidance,
            unet_scale: schedule.steps.get(next_step).map_or(1.0, |step| step.input_scale),
            decoder_scale: self.folder.latent_scale.recip(),
        };
        // The starting noise enters as any later noise does.
        let mut noise = host_tensor(DType::F32, &shape, &start);
        let (state, prediction) = (zeros(DType::F32, STATE_ROWS), zeros(self.unet.inputs[0].dtype, prompts.len()));
        let first = State::with_latents(Mix::NOISE * schedule.initial_scale);
        let mut latents = self.update.run(Terms { state, prediction, noise: noise.clone() }, &first, factors(0))?;

        for (step, done) in schedule.steps.iter().zip(1..) {
            let prediction = self.unet.run([latents.for_unet, self.timestep(step.timestep), text.clone()])?;
            if prediction.shape() != [prompts.len(), shape[1], shape[2], shape[3]] {
                return Err(self
                    .unet
                    .fault(format!("its output has the shape {:?}, unlike its input", prediction.shape())));
            }
            if schedule.is_stochastic {
                noise = host_tensor(DType::F32, &shape, &generator.draw(count));
            }
            let terms = Terms { state: latents.state, prediction, noise: noise.clone() };
            latents = self.update.run(terms, &step.next, factors(done))?;
            if progress(done, total).is_break() {
                return Ok(None);
            }
        }
        Ok(Some(latents.for_decoder))
    }

    /// One for each row of the batch.
    fn prompts<'a>(&self, request: &'a Request) -> Result<Vec<&'a str>> {
        match (request.is_guided(), self.unet.inputs[0].fixed(0)) {
            (true, None | Some(2)) => Ok(vec![&request.negative_prompt, &request.prompt]),
            (false, None | Some(1)) => Ok(vec![&request.prompt]),
            (false, Some(2)) => Ok(vec![&request.prompt; 2]),
            (_, Some(batch)) => Err(Error::Invalid(format!(
                "this export's UNet has a fixed batch of {batch}, but a picture needs 2 with guidance above 1, and else 1"
            ))),
        }
    }

    fn encode(&self, prompts: &[&str]) -> Result<Tensor> {
        let ids = prompts.iter().map(|prompt| self.tokenizer.encode(prompt)).collect::<Result<Vec<_>>>()?;
        let (encoder, input) = (&self.text_encoder, &self.text_encoder.inputs[0]);
        let batch = |rows: &[Vec<u32>]| {
            let values = rows.iter().flatten().copied().map(f64::from);
            [Tensor::Host(numbers(input.dtype, vec![rows.len(), rows[0].len()], values))]
        };
        if ids.len() == 1 || input.fixed(0) != Some(1) {
            return encoder.run(batch(&ids));
        }
        // An export with fixed shapes takes one prompt at a time, as diffusers gives them.
        let rows = ids.chunks(1).map(|row| encoder.run_to_host(batch(row))).collect::<Result<Vec<_>>>()?;
        let shape = [rows.len()].into_iter().chain(rows[0].shape().iter().skip(1).copied()).collect();
        let bytes = rows.iter().flat_map(|row| row.data().iter().copied()).collect();
        HostTensor::new(rows[0].dtype(), shape, bytes).map(Tensor::Host).map_err(|cause| encoder.fault(cause))
    }

    /// Exports take a scalar, or a vector that they broadcast over the batch.
    fn timestep(&self, timestep: f64) -> Tensor {
        let input = &self.unet.inputs[1];
        let count = input.fixed(0).map_or(1, |count| count.min(2));
        let shape = if input.rank() == Some(0) { vec![] } else { vec![count] };
        Tensor::Host(numbers(input.dtype, shape, vec![timestep; count]))
    }
}
