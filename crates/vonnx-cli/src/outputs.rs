//! Outputs to files.

use std::path::Path;

use anyhow::{Result, bail, ensure};
use clap::Args;
use vonnx::{Session, Tensor};

use crate::inputs::NamedFile;
use crate::npy;
use crate::whole_file::WholeFile;

#[derive(Args)]
pub struct OutputArguments {
    /// A .npz file for every output, or a .npy file for one; may be repeated
    #[arg(short, long = "output", value_name = "[NAME=]FILE")]
    outputs: Vec<NamedFile>,
}

/// Files that have been matched with a model's outputs.
pub struct Destinations<'a> {
    session: &'a Session,
    files: Vec<(&'a Path, Selection)>,
}

/// What goes into one file, as indices of the model's outputs.
enum Selection {
    Array(usize),
    Archive(Vec<usize>),
}

impl OutputArguments {
    /// Call this before the run, so that a slip costs no time.
    pub fn match_with<'a>(&'a self, session: &'a Session) -> Result<Destinations<'a>> {
        let mut files = Vec::new();
        for file in &self.outputs {
            let repeated = files.iter().any(|(earlier, _)| *earlier == file.path);
            ensure!(
                !repeated,
                "{} is named twice; give each output its own file, or all one .npz",
                file.path.display()
            );
            files.push((file.path.as_path(), select(session, file)?));
        }
        Ok(Destinations { session, files })
    }
}

impl Destinations<'_> {
    /// No file is replaced until all are written.
    pub fn write(&self, outputs: &[Tensor]) -> Result<()> {
        let named = |&index: &usize| (self.session.outputs()[index].name.as_str(), &outputs[index]);
        let prepare = |(path, selection): &(&Path, Selection)| {
            WholeFile::prepare(path, |sink| match selection {
                Selection::Array(index) => npy::write_array(sink, &outputs[*index]),
                Selection::Archive(indices) => npy::write_archive(sink, indices.iter().map(named)),
            })
        };
        let prepared = self.files.iter().map(prepare).collect::<Result<Vec<_>>>()?;
        prepared.into_iter().try_for_each(WholeFile::commit)
    }
}

fn select(session: &Session, file: &NamedFile) -> Result<Selection> {
    let outputs = session.outputs();
    let choices = || outputs.iter().map(|output| format!("\n  {output}")).collect::<String>();
    let position = |name: &str| outputs.iter().position(|output| output.name == name);
    let indices: Vec<_> = match &file.name {
        // A model may list one output twice.
        None => (0..outputs.len()).filter(|&index| position(&outputs[index].name) == Some(index)).collect(),
        Some(name) => match position(name) {
            Some(index) => vec![index],
            None => bail!("the model has no output {name:?}; it has:{}", choices()),
        },
    };
    let path = file.path.display();
    match (extension(&file.path).as_str(), indices.as_slice()) {
        ("npz", _) => Ok(Selection::Archive(indices)),
        ("npy", &[index]) => Ok(Selection::Array(index)),
        ("npy", _) => {
            bail!("{path} can hold one array; use a .npz file, or `--output NAME={path}` for one of:{}", choices())
        }
        _ => bail!("cannot write {path}: expected a name that ends in .npy or .npz"),
    }
}

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_ascii_lowercase()
}
