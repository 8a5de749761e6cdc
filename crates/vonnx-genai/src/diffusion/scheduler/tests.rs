use serde::Deserialize;
use serde_json::{Value, json};

use super::*;
use crate::diffusion::noise::Noise;
use crate::json::parse;

/// What diffusers' scheduler made of the stand-in for a UNet below. See tests/pipelines/references.py.
#[derive(Deserialize)]
struct Case {
    config: Value,
    steps: usize,
    timesteps: Vec<f64>,
    latents: Vec<f64>,
}

fn predict(input: f64, timestep: f64) -> f64 {
    (0.7 * input + timestep / 300.0).sin()
}

fn denoise(schedule: &Schedule, count: usize) -> Vec<f64> {
    let mut noise = Noise::new(5);
    let start =
        |value: f32| std::array::from_fn(|row| if row == 0 { f64::from(value) * schedule.initial_scale } else { 0.0 });
    let mut states: Vec<[f64; STATE_ROWS]> = noise.draw(count).into_iter().map(start).collect();
    for step in &schedule.steps {
        let weights: Vec<f32> = step.next.weights().collect();
        for (state, fresh) in states.iter_mut().zip(noise.draw(count)) {
            let terms = [&state[..], &[predict(state[0] * step.input_scale, step.timestep), fresh.into()]].concat();
            let weighted = |row: usize, term: usize| terms[term] * f64::from(weights[term * STATE_ROWS + row]);
            *state = std::array::from_fn(|row| (0..TERMS).map(|term| weighted(row, term)).sum());
        }
    }
    states.iter().map(|state| state[0]).collect()
}

fn distance(found: &[f64], expected: &[f64]) -> f64 {
    assert_eq!(found.len(), expected.len());
    let squares: f64 = found.iter().zip(expected).map(|(found, expected)| (found - expected).powi(2)).sum();
    (squares / expected.iter().map(|expected| expected * expected).sum::<f64>().max(1e-30)).sqrt()
}

#[test]
fn every_option_gives_what_diffusers_gives() {
    for line in include_str!("../../../../../tests/pipelines/schedules.jsonl").lines() {
        let case: Case = serde_json::from_str(line).unwrap();
        let config = Config(case.config);
        let scheduler = Scheduler::from_class(config.class().unwrap()).unwrap();
        let schedule = Schedule::new(scheduler, &config, case.steps).unwrap();
        let timesteps: Vec<f64> = schedule.steps.iter().map(|step| step.timestep).collect();
        assert!(distance(&timesteps, &case.timesteps) < 1e-6, "{line}\n{timesteps:?}");
        let error = distance(&denoise(&schedule, case.latents.len()), &case.latents);
        assert!(error < 5e-5, "{line}\nis off by {error:e}");
    }
}

#[test]
fn infinities_and_nulls_mean_what_they_do_to_diffusers() {
    let latents = |scheduler, text| denoise(&Schedule::new(scheduler, &Config(parse(text).unwrap()), 5).unwrap(), 4);
    // DPM-Solver saves the first, and it stays in the file when a pipeline changes its scheduler.
    let saved = r#"{"lambda_min_clipped": -Infinity, "variance_type": null, "trained_betas": null, "sigma_min": null}"#;
    assert_eq!(latents(Scheduler::Euler, saved), latents(Scheduler::Euler, "{}"));
    let [null, off, absent] = [r#"{"set_alpha_to_one": null}"#, r#"{"set_alpha_to_one": false}"#, "{}"]
        .map(|text| latents(Scheduler::Ddim, text));
    assert_eq!(null, off);
    assert_ne!(null, absent);
}

#[test]
fn what_cannot_be_followed_is_refused_by_name() {
    use Scheduler::*;
    let cases = [
        (Ddim, json!({"thresholding": true}), 5, "thresholding is set"),
        (Euler, json!({"use_beta_sigmas": true}), 5, "use_beta_sigmas is set"),
        (Euler, json!({"interpolation_type": "log_linear"}), 5, "interpolation_type is \"log_linear\""),
        (Euler, json!({"timestep_type": "continuous"}), 5, "timestep_type is \"continuous\""),
        (Euler, json!({"use_karras_sigmas": true, "use_exponential_sigmas": true}), 5, "both set"),
        (Euler, json!({"use_karras_sigmas": true, "sigma_min": -1}), 5, "divide by zero"),
        (Pndm, json!({"beta_schedule": "sigmoid"}), 5, "beta_schedule is \"sigmoid\""),
        (Pndm, json!({}), 3, "at least 4 steps"),
        (Ddim, json!({"prediction_type": "flow_prediction"}), 5, "prediction_type is \"flow_prediction\""),
        (Ddim, json!({"timestep_spacing": "odd"}), 5, "timestep_spacing is \"odd\""),
        (Ddim, json!({"prediction_type": null}), 5, "prediction_type is null"),
        (Euler, json!({"timestep_spacing": null}), 5, "timestep_spacing is null"),
        (Pndm, json!({"beta_end": null}), 5, "beta_end is null"),
        (Pndm, json!({"num_train_timesteps": null}), 5, "num_train_timesteps is null"),
        (Pndm, json!({"skip_prk_steps": "false"}), 5, "skip_prk_steps is \"false\""),
        (Euler, parse(r#"{"sigma_max": Infinity}"#).unwrap(), 5, "sigma_max is \"Infinity\""),
        (Ddim, parse(r#"{"trained_betas": [NaN]}"#).unwrap(), 5, "trained_betas must be a list of finite"),
        (Ddim, json!({}), 1000, "fewer steps than 1000"),
        (Ddim, json!({"num_train_timesteps": 0}), 5, "num_train_timesteps is 0"),
        (Ddim, json!({"trained_betas": [0.1]}), 5, "trained_betas has 1 values"),
        (Ddim, json!({"beta_start": -0.5}), 5, "betas is -0.5"),
        (Ddim, json!({"rescale_betas_zero_snr": true, "timestep_spacing": "trailing"}), 5, "step 1 divide by zero"),
    ];
    for (scheduler, config, steps, expected) in cases {
        let cause = Schedule::new(scheduler, &Config(config), steps).err().unwrap();
        assert!(cause.contains(expected), "{cause}");
    }
}
