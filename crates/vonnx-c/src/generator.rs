//! Language models and their generators.

use std::ffi::{CString, c_char};

use vonnx::SessionOptions;
use vonnx::genai::{self, Generator, GeneratorParams, Model};

use super::arguments::{Growing, Place, array, required, text, write_struct};
use super::error::{Error, Out, Result, Status, guard, produce};
use crate::ffi::c_string;

pub struct Config {
    pub settings: genai::Config,
    /// What a [`ConfigInfo`] points to.
    model_type: CString,
}

impl From<genai::Config> for Config {
    fn from(settings: genai::Config) -> Config {
        Config { model_type: c_string(settings.model_type()), settings }
    }
}

#[repr(C)]
#[derive(Clone, Copy)]
struct ConfigInfo {
    model_type: *const c_char,
    vocab_size: usize,
    context_length: usize,
    bos_token_id: i32,
    pad_token_id: i32,
    eos_token_ids: *const i32,
    eos_token_count: usize,
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vonnx_config_new(model: *const c_char, config: Out<Config>) -> Status {
    // SAFETY: the header's contract.
    produce(config, || Ok(genai::Config::new(unsafe { text(model, "model") }?)?.into()))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vonnx_config_overlay(config: Option<&mut Config>, json: *const c_char) -> Status {
    guard(|| {
        let config = required(config, "config")?;
        // SAFETY: the header's contract.
        *config = config.settings.clone().overlay(unsafe { text(json, "json") }?)?.into();
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vonnx_config_get_info(config: Option<&Config>, info: *mut Growing<ConfigInfo>) -> Status {
    guard(|| {
        let Config { settings, model_type } = required(config, "config")?;
        let fields = ConfigInfo {
            model_type: model_type.as_ptr(),
            vocab_size: settings.vocab_size(),
            context_length: settings.context_length(),
            bos_token_id: settings.bos_token_id().unwrap_or(-1),
            pad_token_id: settings.pad_token_id(),
            eos_token_ids: settings.eos_token_ids().as_ptr(),
            eos_token_count: settings.eos_token_ids().len(),
        };
        // SAFETY: the header's contract.
        unsafe { write_struct(info, "info", fields) }
    })
}

#[unsafe(no_mangle)]
extern "C" fn vonnx_config_free(config: Option<Box<Config>>) {
    super::free(config);
}

#[unsafe(no_mangle)]
extern "C" fn vonnx_model_new(config: Option<&Config>, options: Option<&SessionOptions>, model: Out<Model>) -> Status {
    produce(model, || {
        Ok(Model::from_config(&required(config, "config")?.settings, options.unwrap_or(&SessionOptions::new()))?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn vonnx_model_get_config(model: Option<&Model>, config: Out<Config>) -> Status {
    produce(config, || Ok(required(model, "model")?.config().clone().into()))
}

#[unsafe(no_mangle)]
extern "C" fn vonnx_model_free(model: Option<Box<Model>>) {
    super::free(model);
}

#[unsafe(no_mangle)]
extern "C" fn vonnx_generator_params_new(model: Option<&Model>, params: Out<GeneratorParams>) -> Status {
    produce(params, || Ok(GeneratorParams::new(required(model, "model")?)))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vonnx_generator_params_set(
    params: Option<&mut GeneratorParams>,
    name: *const c_char,
    value: f64,
) -> Status {
    guard(|| {
        let params = required(params, "params")?;
        // SAFETY: the header's contract.
        *params = params.clone().set(unsafe { text(name, "name") }?, value)?;
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vonnx_generator_params_get(
    params: Option<&GeneratorParams>,
    name: *const c_char,
    value: Place<f64>,
) -> Status {
    guard(|| {
        // SAFETY: the header's contract.
        required(value, "value")?.write(required(params, "params")?.get(unsafe { text(name, "name") }?)?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn vonnx_generator_params_free(params: Option<Box<GeneratorParams>>) {
    super::free(params);
}

#[unsafe(no_mangle)]
extern "C" fn vonnx_generator_new(
    model: Option<&Model>,
    params: Option<&GeneratorParams>,
    generator: Out<Generator>,
) -> Status {
    produce(generator, || {
        let model = required(model, "model")?;
        Ok(Generator::new(model, params.unwrap_or(&GeneratorParams::new(model)))?)
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vonnx_generator_append_tokens(
    generator: Option<&mut Generator>,
    tokens: *const i32,
    count: usize,
) -> Status {
    guard(|| {
        // SAFETY: the header's contract. They are copied, as they may be the generator's own.
        let tokens = unsafe { array(tokens, count, "tokens") }?.to_vec();
        Ok(required(generator, "generator")?.append_tokens(&tokens)?)
    })
}

#[unsafe(no_mangle)]
extern "C" fn vonnx_generator_generate_next_token(generator: Option<&mut Generator>) -> Status {
    guard(|| Ok(required(generator, "generator")?.generate_next_token()?))
}

#[unsafe(no_mangle)]
extern "C" fn vonnx_generator_is_done(generator: Option<&Generator>) -> i32 {
    generator.is_none_or(Generator::is_done).into()
}

#[unsafe(no_mangle)]
extern "C" fn vonnx_generator_token_count(generator: Option<&Generator>) -> usize {
    generator.map_or(0, Generator::token_count)
}

#[unsafe(no_mangle)]
extern "C" fn vonnx_generator_get_next_tokens(
    generator: Option<&Generator>,
    tokens: Place<*const i32>,
    count: Place<usize>,
) -> Status {
    lend(tokens, count, || Ok(required(generator, "generator")?.next_tokens()))
}

#[unsafe(no_mangle)]
extern "C" fn vonnx_generator_get_sequence(
    generator: Option<&Generator>,
    index: usize,
    tokens: Place<*const i32>,
    count: Place<usize>,
) -> Status {
    lend(tokens, count, || Ok(required(generator, "generator")?.sequence(index)?))
}

/// Guards a function that points C at a generator's own tokens.
fn lend<'a>(tokens: Place<*const i32>, count: Place<usize>, find: impl FnOnce() -> Result<&'a [i32]>) -> Status {
    guard(|| {
        let (tokens, count) = (required(tokens, "tokens")?.write(std::ptr::null()), required(count, "count")?.write(0));
        let found = find()?;
        (*tokens, *count) = (found.as_ptr(), found.len());
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vonnx_generator_get_logits(
    generator: Option<&mut Generator>,
    logits: *mut f32,
    count: usize,
) -> Status {
    guard(|| {
        required((!logits.is_null()).then_some(()), "logits")?;
        let found = required(generator, "generator")?.logits()?;
        if count != found.len() {
            return Err(Error::invalid(format!("there are {} logits, not {count}", found.len())));
        }
        // SAFETY: the header's contract, and the count is checked.
        unsafe { logits.copy_from_nonoverlapping(found.as_ptr(), count) };
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn vonnx_generator_set_logits(
    generator: Option<&mut Generator>,
    logits: *const f32,
    count: usize,
) -> Status {
    // SAFETY: the header's contract.
    guard(|| Ok(required(generator, "generator")?.set_logits(unsafe { array(logits, count, "logits") }?)?))
}

#[unsafe(no_mangle)]
extern "C" fn vonnx_generator_rewind_to(generator: Option<&mut Generator>, length: usize) -> Status {
    guard(|| Ok(required(generator, "generator")?.rewind_to(length)?))
}

#[unsafe(no_mangle)]
extern "C" fn vonnx_generator_free(generator: Option<Box<Generator>>) {
    super::free(generator);
}
