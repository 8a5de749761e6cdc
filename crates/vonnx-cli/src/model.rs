//! The model argument and the session's options, which all model commands share.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum};
use serde_json::json;
use vonnx::{AllocatorKind, Session, SessionOptions, TensorInfo, Tier};

#[derive(Args)]
// The group tells a command whose model is optional whether there is one.
#[group(args = ["model"])]
pub struct ModelArguments {
    /// An ONNX file, a folder with model.onnx, or a Hugging Face name: OWNER/NAME[@REVISION][:FILE]
    pub model: PathBuf,

    #[command(flatten)]
    pub session: SessionArguments,
}

#[derive(Args)]
pub struct SessionArguments {
    /// The device to run on, as `vonnx devices` numbers them [default: the fastest]
    #[arg(long, value_name = "ID", help_heading = HEADING)]
    device_id: Option<usize>,

    /// Use no kernels above this tier
    #[arg(long, value_parser = tiers(), help_heading = HEADING)]
    tier: Option<Tier>,

    /// Spread independent branches over this many streams
    #[arg(long, value_name = "N", help_heading = HEADING)]
    streams: Option<usize>,

    /// The most GPU memory to hold: bytes, or a number with KiB, MiB or GiB
    #[arg(long, value_name = "SIZE", value_parser = parse_size, help_heading = HEADING)]
    gpu_mem_limit: Option<u64>,

    /// How GPU memory is handed out
    #[arg(long, value_name = "KIND", default_value = "pooled", help_heading = HEADING)]
    allocator: Allocator,

    /// With f16, the products of an f32 model run in f16, on weights of half the size
    #[arg(long, value_name = "TYPE", default_value = "model", help_heading = HEADING)]
    precision: Precision,

    /// Do not fuse nodes into larger kernels
    #[arg(long, help_heading = HEADING)]
    no_fusion: bool,

    /// Copy through staging buffers even where the host can reach the device's memory
    #[arg(long, help_heading = HEADING)]
    force_staging: bool,
}

const HEADING: &str = "Session options";

#[derive(Clone, Copy, ValueEnum)]
enum Allocator {
    Pooled,
    Bucketized,
}

#[derive(Clone, Copy, ValueEnum)]
enum Precision {
    Model,
    F16,
}

impl SessionArguments {
    pub fn options(&self) -> SessionOptions {
        let allocator = match self.allocator {
            Allocator::Pooled => AllocatorKind::Pooled,
            Allocator::Bucketized => AllocatorKind::Bucketized,
        };
        let precision = match self.precision {
            Precision::Model => vonnx::Precision::Model,
            Precision::F16 => vonnx::Precision::F16,
        };
        let options = SessionOptions::new().allocator(allocator).precision(precision);
        let options = options.fusion(!self.no_fusion).force_staging(self.force_staging);
        let options = self.device_id.into_iter().fold(options, SessionOptions::device_id);
        let options = self.tier.into_iter().fold(options, SessionOptions::tier);
        let options = self.streams.into_iter().fold(options, SessionOptions::streams);
        self.gpu_mem_limit.into_iter().fold(options, SessionOptions::gpu_mem_limit)
    }
}

impl ModelArguments {
    pub fn load(&self) -> vonnx::Result<Session> {
        Session::with_options(&self.model, &self.session.options())
    }

    /// The model's file and its inputs, even if it has nodes that vonnx cannot run.
    pub fn find(&self) -> vonnx::Result<(PathBuf, Vec<TensorInfo>)> {
        vonnx::find_model(&self.model)
    }

    /// The same options as the plugin takes them, with null for a default.
    pub fn provider_options(&self) -> serde_json::Value {
        let session = &self.session;
        json!({
            "allocator": session.allocator.to_possible_value().map(|value| value.get_name().to_owned()),
            "device_id": session.device_id,
            "force_staging": session.force_staging,
            "fusion": !session.no_fusion,
            "gpu_mem_limit": session.gpu_mem_limit,
            "precision": session.precision.to_possible_value().map(|value| value.get_name().to_owned()),
            "streams": session.streams,
            "tier": session.tier.map(|tier| tier.to_string()),
        })
    }

    /// The highest tier that `session`, loaded from these arguments, may use.
    pub fn tier(&self, session: &Session) -> Tier {
        let highest = *session.device().tier.as_ref().expect("a session's device is usable");
        self.session.tier.map_or(highest, |cap| cap.min(highest))
    }
}

pub fn tiers() -> impl TypedValueParser<Value = Tier> {
    PossibleValuesParser::new(["portable", "coopmat", "coopmat2"]).try_map(|name| name.parse::<Tier>())
}

fn parse_size(text: &str) -> Result<u64, &'static str> {
    let units = [("KiB", 1 << 10), ("MiB", 1 << 20), ("GiB", 1 << 30)];
    let with_unit = units.into_iter().find_map(|(unit, scale)| Some((text.strip_suffix(unit)?, scale)));
    let (number, scale) = with_unit.unwrap_or((text, 1));
    let bytes = number.trim().parse::<u64>().ok().and_then(|number| number.checked_mul(scale));
    bytes.ok_or("expected a whole number of bytes, KiB, MiB or GiB, such as 512MiB")
}
