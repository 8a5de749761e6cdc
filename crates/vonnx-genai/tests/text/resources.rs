//! What generation asks of the device.

use vonnx_engine::Context;
use vonnx_genai::text::Config;
use vonnx_gpu::ash::vk;
use vonnx_gpu::{Device, testing};

use super::*;

/// Of one token: two layers of keys and values, each with two heads of 16 floats.
const CACHE_BYTES: u64 = 2 * 2 * 2 * 16 * 4;

/// A model with a device to itself, so that the counters are its own.
fn alone(config: testing::Config) -> (Arc<Model>, Arc<Device>) {
    let device = testing::private_device(config).unwrap();
    let context = Context::on(device.clone(), &Options::default()).unwrap();
    (Arc::new(Model::with_config(&folder(), Config::read(&folder()).unwrap(), context).unwrap()), device)
}

fn long_prompt(length: i32) -> Vec<i32> {
    (0..length).map(|at| at * 37 % 381 + 3).collect()
}

#[test]
fn a_token_is_one_submission_of_one_recording() {
    let (model, device) = alone(testing::Config { discrete: true, ..Default::default() });
    for do_sample in [false, true] {
        // The ban on the end token lapses on the way.
        let search = Search { do_sample, repetition_penalty: 1.2, min_length: 12, random_seed: Some(0), ..up_to(40) };
        let mut generator = Generator::new(&model, search).unwrap();
        generator.append_tokens(&PROMPT).unwrap();
        (0..2).for_each(|_| generator.generate_next_token().unwrap());
        let counters =
            || [testing::recordings(&device), device.memory_stats().driver_allocations, testing::submissions(&device)];
        let [recordings, allocations, submissions] = counters();
        (0..20).for_each(|_| generator.generate_next_token().unwrap());
        assert_eq!(counters(), [recordings, allocations, submissions + 20]);
    }
}

#[test]
fn the_cache_grows_with_the_context_and_keeps_its_tokens() {
    let (model, _) = alone(testing::Config { no_sparse: true, ..Default::default() });
    let mut generator = Generator::new(&model, up_to(512)).unwrap();
    let weights = model.context().allocator.in_use();
    let held = || (model.context().allocator.in_use() - weights) / CACHE_BYTES;
    generator.append_tokens(&long_prompt(254)).unwrap();
    // The rest is the logits and the scratch of one token.
    assert!((256..288).contains(&held()), "{}", held());
    (0..5).for_each(|_| generator.generate_next_token().unwrap());
    assert!((512..544).contains(&held()), "{}", held());
    let whole = super::generator(up_to(512), generator.sequence(0).unwrap()).logits().unwrap();
    assert_close(&generator.logits().unwrap(), &whole);
}

#[test]
fn only_the_last_chunk_of_a_prompt_computes_logits() {
    let mut generator = Generator::new(&LLAMA, Search { chunk_size: 2, ..LLAMA.search() }).unwrap();
    let reports = generator.profile(|generator| generator.append_tokens(&PROMPT)).unwrap();
    let runs = |name: &str| -> Vec<bool> {
        let steps = reports.iter().map(|report| &report.stages[0].kernels);
        steps.map(|steps| steps.iter().any(|step| step.dispatches > 0 && step.name.contains(name))).collect()
    };
    assert_eq!([runs("lm_head"), runs("layers.1/mlp")], [[false, false, true]; 2]);
    assert_eq!(runs("layers.0/mlp"), [true; 3]);
    assert!(reports.iter().all(|report| report.stages.len() == 1));
}

/// Each allocation and submission fails in turn, in the cache's growth and in the run after it.
#[test]
fn a_generator_outlives_running_out_of_memory() {
    let ((model, device), prompt) = (alone(testing::Config::default()), long_prompt(260));
    let expected = generator(up_to(262), &prompt).logits().unwrap();
    for successes in 0.. {
        let mut generator = Generator::new(&model, up_to(262)).unwrap();
        generator.append_tokens(&prompt[..250]).unwrap();
        testing::fail_after(&device, successes, vk::Result::ERROR_OUT_OF_DEVICE_MEMORY);
        let outcome = generator.append_tokens(&prompt[250..]);
        if testing::cancel_failure(&device) {
            return assert!(successes > 4);
        }
        if outcome.is_err() {
            assert_eq!(generator.sequence(0).unwrap(), &prompt[..250]);
            generator.append_tokens(&prompt[250..]).unwrap();
        }
        assert_close(&generator.logits().unwrap(), &expected);
    }
}
