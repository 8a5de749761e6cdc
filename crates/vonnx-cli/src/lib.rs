//! The `vonnx` command, as a library so that the Python wheel can carry it.

#![forbid(unsafe_code)]

mod bench;
mod chat;
mod check;
mod devices;
mod explain;
mod genai_dims;
mod imagine;
mod inputs;
mod model;
mod npy;
mod outputs;
mod run;
mod seeded;
mod selftest;
mod text;
mod tune;
mod whole_file;

use std::ffi::OsString;
use std::io::{self, Write};

use clap::{ArgAction, Parser, Subcommand};
use tracing::Level;

/// Runs ONNX models on any GPU through Vulkan.
#[derive(Parser)]
#[command(name = "vonnx", bin_name = "vonnx", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,

    /// Say more about what is happening; repeat for more
    #[arg(short, long, global = true, action = ArgAction::Count)]
    verbose: u8,
}

#[derive(Subcommand)]
enum Command {
    /// List each device with its memory and kernel tier, or why it is unusable
    Devices,
    /// Verify and time every kind of kernel on this GPU, and write a report to attach to a bug
    Selftest(selftest::Arguments),
    /// Run a model on .npy or .npz files
    Run(run::Arguments),
    /// Time a model from host input to host output
    Bench(bench::Arguments),
    /// Find the fastest kernels for a model on this GPU, and keep them for later sessions
    Tune(tune::Arguments),
    /// Show how a model runs: unsupported nodes, fusions, dispatches and memory
    Explain(explain::Arguments),
    /// Compare a model with ONNX Runtime's CPU provider, whole and node by node
    Check(check::Arguments),
    /// Make a picture from a prompt with Stable Diffusion
    Imagine(imagine::Arguments),
    /// Talk with a language model from an onnxruntime-genai folder
    Chat(chat::Arguments),
}

/// Takes a request for the Python half of `vonnx check`: a line of JSON, and then each input's bytes.
pub type Checker<'a> = &'a dyn Fn(&[u8]);

/// Runs the command. `args` starts with the program's name.
///
/// Returns the exit code: 0 for success, 1 for a failure, 2 for a wrong command line and 130 after Ctrl-C.
pub fn main(args: impl IntoIterator<Item = impl Into<OsString> + Clone>, checker: Option<Checker>) -> u8 {
    let arguments = match Arguments::try_parse_from(args) {
        Ok(arguments) => arguments,
        Err(error) => {
            let _ = error.print();
            return if error.use_stderr() { 2 } else { 0 };
        }
    };
    start_logging(arguments.verbose);
    let out = &mut io::stdout();
    let result = match &arguments.command {
        Command::Devices => devices::main(out),
        Command::Selftest(arguments) => selftest::main(arguments, out),
        Command::Run(arguments) => run::main(arguments, out),
        Command::Bench(arguments) => bench::main(arguments, out),
        Command::Tune(arguments) => tune::main(arguments, out),
        Command::Explain(arguments) => explain::main(arguments, out),
        Command::Check(arguments) => check::main(arguments, checker),
        Command::Imagine(arguments) => imagine::main(arguments, out),
        Command::Chat(arguments) => chat::main(arguments, out),
    };
    match result.and_then(|()| Ok(out.flush()?)) {
        Ok(()) => 0,
        // The reader has had enough, as in `vonnx explain model.onnx | head`.
        Err(error) if error.downcast_ref().is_some_and(|io: &io::Error| io.kind() == io::ErrorKind::BrokenPipe) => 0,
        Err(error) if error.is::<Interrupted>() => INTERRUPTED,
        Err(error) => {
            report(&error);
            1
        }
    }
}

fn report(error: &anyhow::Error) {
    let lines: Vec<_> = format!("{error:#}").lines().map(text::printable).collect();
    let _ = writeln!(io::stderr(), "error: {}", lines.join("\n"));
}

/// The exit code that shells give a command that Ctrl-C ended.
const INTERRUPTED: u8 = 130;

/// Ends a command that has answered Ctrl-C.
#[derive(Debug)]
struct Interrupted;

impl std::fmt::Display for Interrupted {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("interrupted")
    }
}

impl std::error::Error for Interrupted {}

fn start_logging(verbosity: u8) {
    let level = [Level::WARN, Level::INFO, Level::DEBUG].get(usize::from(verbosity)).unwrap_or(&Level::TRACE);
    let subscriber = tracing_subscriber::fmt().with_writer(io::stderr).without_time().with_target(false);
    // A host program that has its own subscriber keeps it.
    let _ = subscriber.with_max_level(*level).try_init();
}
