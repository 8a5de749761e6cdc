//! Inputs from files.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use clap::Args;
use vonnx::{Tensor, TensorInfo};

use crate::npy::{self, Contents};

/// `FILE` or `NAME=FILE`.
#[derive(Clone)]
pub struct NamedFile {
    pub name: Option<String>,
    pub path: PathBuf,
}

impl From<&str> for NamedFile {
    fn from(text: &str) -> NamedFile {
        // A path may hold an equals sign of its own, as in `runs/lr=3/x.npy`.
        let is_path = || {
            let path = Path::new(text);
            path.exists() || path.parent().is_some_and(|folder| folder.is_dir() && folder != Path::new("."))
        };
        match text.split_once('=') {
            Some((name, path)) if !is_path() => NamedFile { name: Some(name.into()), path: path.into() },
            _ => NamedFile { name: None, path: text.into() },
        }
    }
}

#[derive(Args)]
pub struct InputArguments {
    /// A .npz file of named inputs, or a .npy file for one input; may be repeated
    #[arg(short, long = "input", value_name = "[NAME=]FILE")]
    inputs: Vec<NamedFile>,
}

/// Arrays that have been read, but not yet matched with a model's inputs.
pub struct Arrays(Vec<(NamedFile, Tensor)>);

/// Named tensors for a run.
pub struct Inputs(pub Vec<(String, Tensor)>);

impl InputArguments {
    pub fn is_empty(&self) -> bool {
        self.inputs.is_empty()
    }

    pub fn read(&self) -> Result<Arrays> {
        let mut arrays = Vec::new();
        for file in &self.inputs {
            match (npy::load(&file.path)?, &file.name) {
                (Contents::One(tensor), _) => arrays.push((file.clone(), tensor)),
                (Contents::Named(members), None) => {
                    let named = |(name, tensor)| (NamedFile { name: Some(name), path: file.path.clone() }, tensor);
                    arrays.extend(members.into_iter().map(named));
                }
                (Contents::Named(_), Some(name)) => {
                    bail!("{} is a .npz file, which names its own arrays; leave out `{name}=`", file.path.display())
                }
            }
        }
        Ok(Arrays(arrays))
    }
}

impl Arrays {
    /// An array without a name goes to the input that its file is called after, or else to the model's only input.
    pub fn name_for(self, declared: &[TensorInfo]) -> Result<Inputs> {
        let needed: Vec<_> = declared.iter().filter(|input| !input.has_default).collect();
        let name = |(file, tensor): (NamedFile, Tensor)| {
            let namesake = declared.iter().find(|input| file.path.file_stem() == Some(input.name.as_ref()));
            match (file.name, namesake, needed.as_slice()) {
                (Some(name), ..) => Ok((name, tensor)),
                (None, Some(input), _) | (None, None, &[input]) => Ok((input.name.clone(), tensor)),
                _ => {
                    let choices: String = needed.iter().map(|input| format!("\n  {input}")).collect();
                    bail!(
                        "say which input {0} is, with `--input NAME={0}`; the model needs:{choices}",
                        file.path.display()
                    )
                }
            }
        };
        self.0.into_iter().map(name).collect::<Result<_>>().map(Inputs)
    }
}

impl Inputs {
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        self.0.iter().map(|(name, tensor)| (name.as_str(), tensor))
    }

    pub fn describe(&self) -> String {
        let parts = self.iter().map(|(name, tensor)| format!("{name}: {}{:?}", tensor.dtype(), tensor.shape()));
        parts.collect::<Vec<_>>().join(", ")
    }
}
