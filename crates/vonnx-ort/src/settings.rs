//! Reads a session's options: our own, and those that a program written for DirectML or WebGPU still sets.

use vonnx_engine::Options;

use crate::Result;
use crate::compiling::Compiling;
use crate::devices::Selection;
use crate::name::Name;
use crate::ort::sys::OrtSessionOptions;

/// ORT keeps provider options among the session's own, under this prefix.
const PROVIDER_PREFIX: &str = "ep.vulkanexecutionprovider.";
const WEBGPU_PREFIX: &str = "ep.webgpuexecutionprovider.";
/// WebGPU's options that change what a graph computes. Its others only tune that provider.
const WEBGPU_UNSUPPORTED: [&str; 2] = ["multiRotaryCacheConcatOffset", "kvCacheQuantizationBits"];
const DIRECTML_PREFIX: &str = "ep.dml.";
const DIRECTML_KEYS: &str = "disable_graph_fusion, disable_memory_arena, enable_cpu_sync_spinning, \
                             enable_graph_capture and enable_graph_serialization";

#[derive(Default)]
pub struct Settings {
    pub options: Options,
    /// Unused memory goes back to the driver after each run.
    pub trims: bool,
    pub compiling: Compiling,
}

impl Settings {
    pub fn read(selection: &Selection, session: &OrtSessionOptions) -> Result<Settings> {
        let (mut settings, entries) = (Settings::default(), session.entries()?);
        let entry = |key: &str| entries.iter().find(|(given, _)| given == key).map(|(_, value)| value.as_str());
        settings.compiling = Compiling {
            is_on: entry("ep.context_enable") == Some("1"),
            embeds: entry("ep.context_embed_mode") == Some("1"),
            is_weightless: entry("ep.enable_weightless_ep_context_nodes") == Some("1"),
            path: entry("ep.context_file_path").filter(|path| !path.is_empty()).map(Into::into),
            ..Compiling::default()
        };
        // Our own come last, so that they prevail.
        for (key, value) in under(DIRECTML_PREFIX, &entries) {
            settings.set_directml(key, value)?;
        }
        if selection.name == Name::WebGpu {
            under(WEBGPU_PREFIX, &entries).try_for_each(|(key, value)| settings.set_webgpu(key, value))?;
            // Only the default device is listed under this name, so any other is reached by its option.
            return Ok(settings);
        }
        for (key, value) in under(PROVIDER_PREFIX, &entries) {
            settings.options.set(key, value)?;
        }
        let (options, given) = (&mut settings.options, selection.adapter);
        if let Some(asked) = options.device_id.filter(|&asked| asked != given) {
            return Err(error!("the option device_id is {asked}, but the session was given device {given}"));
        }
        // Programs often pass the default device's id without meaning a choice, so it yields to a preference.
        options.device_id = (!selection.is_default || options.preference == Default::default()).then_some(given);
        Ok(settings)
    }

    /// WebGPU's own options are in camel case, and none of ours is.
    fn set_webgpu(&mut self, key: &str, value: &str) -> Result<()> {
        if WEBGPU_UNSUPPORTED.contains(&key) && value != "0" {
            return Err(error!("vonnx does not support WebGPU's option {key}; use a model built for dml, cuda or cpu"));
        }
        match key {
            // onnxruntime-genai makes its cache in a session of its own, which gets only options that it knows.
            "deviceId" => self.options.set("device_id", value),
            "device_id" => Err(error!("under WebGPU's name, the option device_id is spelt deviceId")),
            _ if key.contains(char::is_uppercase) => Ok(()),
            _ => self.options.set(key, value),
        }
    }

    fn set_directml(&mut self, key: &str, value: &str) -> Result<()> {
        let name = format!("{DIRECTML_PREFIX}{key}");
        let flag = || Options::flag(&name, value);
        match key {
            "disable_graph_fusion" => self.options.no_fusion = flag()?,
            "disable_memory_arena" => self.trims = flag()?,
            // Every run is recorded and replayed, and a wait spins when its end is near.
            "enable_cpu_sync_spinning" | "enable_graph_capture" => _ = flag()?,
            "enable_graph_serialization" => {
                if flag()? {
                    tracing::warn!("{name} has no effect; `vonnx explain` shows what a model is compiled to");
                }
            }
            _ => return Err(error!("there is no option {name:?}; those under {DIRECTML_PREFIX} are {DIRECTML_KEYS}")),
        }
        Ok(())
    }
}

fn under<'a>(prefix: &'a str, entries: &'a [(String, String)]) -> impl Iterator<Item = (&'a str, &'a str)> {
    entries.iter().filter_map(move |(key, value)| {
        let (start, rest) = key.split_at_checked(prefix.len())?;
        start.eq_ignore_ascii_case(prefix).then_some((rest, value.as_str()))
    })
}
