//! Measures what a new shape costs the host. Each named dimension gets a size, and one of them a range:
//!
//! ```text
//! cargo run --release -p vonnx-engine --example new_shapes -- model.onnx batch_size=1 sequence_length=2..40
//! ```
//!
//! It times the thread up to the point where a run asks for its outputs' places, and ends the run there. That covers
//! guards, launches, the plan and the table of arguments, but not the driver's recording of commands.

use std::collections::HashMap;
use std::error::Error;
use std::ops::Range;
use std::time::Duration;

use cpu_time::ThreadTime;
use vonnx_engine::{Context, Executable, Options, Tensor, traces};
use vonnx_gpu::testing::built_pipelines;
use vonnx_ir::{DeclaredDim, HostTensor, Value, import};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const USAGE: &str = "usage: new_shapes MODEL [NAME=SIZE]... NAME=FROM..TO";

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [path, fixed @ .., varied] = &arguments[..] else { return Err(USAGE.into()) };
    let mut sizes = HashMap::new();
    for argument in fixed {
        let (name, size) = argument.split_once('=').ok_or(USAGE)?;
        sizes.insert(name, size.parse()?);
    }
    let (name, range) = varied.split_once('=').ok_or(USAGE)?;
    let range: Range<usize> = range
        .split_once("..")
        .ok_or(USAGE)
        .and_then(|(from, to)| from.parse().and_then(|from| Ok(from..to.parse()?)).map_err(|_| USAGE))?;

    let context = Context::new(&Options::default())?;
    let executable = Executable::new(import::load(path.as_ref())?, &context)?;
    let (mut first, mut again) = (Vec::new(), Vec::new());
    for size in range {
        sizes.insert(name, size);
        let inputs = executable.inputs().iter().map(|value| zeros(value, &sizes));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let before = (traces(), built_pipelines());
        for times in [&mut first, &mut again] {
            let (inputs, start) = (inputs.clone(), ThreadTime::now());
            let mut elapsed = None;
            let outcome = executable.run(inputs, &mut |_, _, _| {
                elapsed = Some(start.elapsed());
                Err(vonnx_engine::Error::Other("measured".into()))
            });
            times.push(elapsed.ok_or_else(|| outcome.err().map_or("no outputs".into(), |error| error.to_string()))?);
        }
        let (traced, built) = (traces() - before.0, built_pipelines() - before.1);
        if traced + built > 0 {
            println!("{name}={size}: {traced} traces and {built} pipelines");
        }
    }
    println!("median CPU time: {:.2?} at a new shape, {:.2?} at a known one", median(first)?, median(again)?);
    Ok(())
}

fn zeros(value: &Value, sizes: &HashMap<&str, usize>) -> Result<Tensor> {
    let named = |name: &str| sizes.get(name.trim()).copied().ok_or(format!("give a size for {name}"));
    let size = |dim: &DeclaredDim| match dim {
        DeclaredDim::Fixed(size) => Ok(*size),
        // Exporters name some dimensions as sums of others.
        DeclaredDim::Named(name) => name.split('+').map(named).sum(),
        DeclaredDim::Unknown => Err(format!("input {} has a dimension with no name", value.name)),
    };
    let shape = value.shape.iter().flatten().map(size).collect::<std::result::Result<Vec<_>, _>>()?;
    let dtype = value.dtype.ok_or("an input has no type")?;
    let bytes = vec![0; dtype.bytes_for(&shape).ok_or("an input is too large")?];
    Ok(Tensor::Host(HostTensor::new(dtype, shape, bytes.into())?))
}

fn median(mut times: Vec<Duration>) -> Result<Duration> {
    times.sort();
    Ok(*times.get(times.len() / 2).ok_or("the range is empty")?)
}
