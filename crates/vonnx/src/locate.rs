//! From what the user calls a model to a file on disk.

use std::fmt;
use std::path::{Component, Path, PathBuf};

use crate::{Error, ErrorKind, Result, TensorInfo};

/// Where exporters put the model within a folder or a repository.
pub(crate) const USUAL_FILES: [&str; 2] = ["model.onnx", "onnx/model.onnx"];

/// A model's file and its inputs, for the `vonnx` command. It is no part of the crate's interface.
#[doc(hidden)]
pub fn find_model(model: &Path) -> Result<(PathBuf, Vec<TensorInfo>)> {
    let path = locate(model)?;
    let graph = vonnx_ir::import::load(&path).map_err(|error| Error::new(ErrorKind::Model, error.to_string()))?;
    Ok((path, graph.inputs.iter().map(|id| TensorInfo::input(&graph.values[id.0])).collect()))
}

/// A model's file. Like [`find_model`], it is public only for the command.
#[doc(hidden)]
pub fn locate(model: &Path) -> Result<PathBuf> {
    let refuse = |problem: &str| Error::new(ErrorKind::Model, format!("{}: {problem}", model.display()));
    if model.is_dir() {
        let found = USUAL_FILES.iter().map(|file| model.join(file)).find(|path| path.exists());
        let found = found.or_else(|| Some(model.join(vonnx_genai::text::Config::read(model).ok()?.filename)));
        return found.ok_or_else(|| refuse("this folder has no model.onnx or onnx/model.onnx; name the file itself"));
    }
    // Any other trouble, such as a denied permission, is the importer's to report.
    if !is_absent(model) {
        return Ok(model.to_owned());
    }
    let no_file = "no such file; a model is the path of an ONNX file, or a Hugging Face name such as \
                   Xenova/all-MiniLM-L6-v2 or Xenova/all-MiniLM-L6-v2:onnx/model.onnx";
    match model.to_str().and_then(HubName::parse) {
        None => Err(refuse(no_file)),
        // `models/resnet` beside a folder `models` is a slip of the fingers, and no business of the network's.
        Some(name) if name.is_bare() && model.parent().is_some_and(Path::is_dir) => {
            Err(refuse(&format!("no such file; if this is a Hugging Face name, write {}@main", name.repository)))
        }
        #[cfg(feature = "hub")]
        Some(name) => crate::hub::fetch(&name),
        #[cfg(not(feature = "hub"))]
        Some(_) => Err(refuse("no such file, and this build cannot download models (it lacks the `hub` feature)")),
    }
}

pub(crate) fn is_absent(path: &Path) -> bool {
    use std::io::ErrorKind::{InvalidFilename, NotFound};
    path.symlink_metadata().is_err_and(|error| matches!(error.kind(), NotFound | InvalidFilename))
}

/// `owner/name[@revision][:file]`.
#[derive(Debug, PartialEq)]
pub(crate) struct HubName<'a> {
    pub repository: &'a str,
    pub revision: Option<&'a str>,
    pub file: Option<&'a str>,
}

impl<'a> HubName<'a> {
    fn parse(text: &'a str) -> Option<HubName<'a>> {
        let split = |text: &'a str, mark| text.split_once(mark).map_or((text, None), |(head, tail)| (head, Some(tail)));
        let (rest, file) = split(text, ':');
        let (repository, revision) = split(rest, '@');
        let (owner, name) = repository.split_once('/')?;
        let is_word = |word: &str| {
            word.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
                && word.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        let parsed = HubName { repository, revision, file };
        let is_onnx_path = parsed.is_bare() && name.to_ascii_lowercase().ends_with(".onnx");
        let valid = is_word(owner) && is_word(name) && revision.into_iter().chain(file).all(stays_inside);
        (valid && !is_onnx_path).then_some(parsed)
    }

    /// As for a file, but the folder may also follow the name as in a path.
    pub fn parse_folder(text: &'a str) -> Option<HubName<'a>> {
        HubName::parse(text.trim_end_matches('/')).or_else(|| {
            let (path, revision) = text.split_once('@').map_or((text, None), |(path, tail)| (path, Some(tail)));
            let (slash, _) = path.match_indices('/').nth(1)?;
            let (name, folder) = (HubName::parse(&path[..slash])?, &path[slash + 1..]);
            let is_plain = |part: &str| stays_inside(part) && !part.contains(':');
            let valid = name.is_bare() && is_plain(folder) && revision.is_none_or(is_plain);
            valid.then_some(HubName { revision, file: Some(folder), ..name })
        })
    }

    /// Whether it could as well be a relative path.
    pub fn is_bare(&self) -> bool {
        self.revision.is_none() && self.file.is_none()
    }
}

impl fmt::Display for HubName<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.repository)?;
        self.revision.map_or(Ok(()), |revision| write!(f, "@{revision}"))?;
        self.file.map_or(Ok(()), |file| write!(f, ":{file}"))
    }
}

/// Whether joining `path` to a folder names something inside that folder.
pub(crate) fn stays_inside(path: &str) -> bool {
    !path.is_empty() && Path::new(path).components().all(|part| matches!(part, Component::Normal(_)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_have_an_optional_revision_and_file() {
        let name = |repository, revision, file| Some(HubName { repository, revision, file });
        assert_eq!(HubName::parse("a/b-1.5"), name("a/b-1.5", None, None));
        assert_eq!(HubName::parse("a/b:onnx/m.onnx"), name("a/b", None, Some("onnx/m.onnx")));
        assert_eq!(HubName::parse("a/b@refs/pr/1:m.onnx"), name("a/b", Some("refs/pr/1"), Some("m.onnx")));
        assert_eq!(HubName::parse("a/b.onnx@main"), name("a/b.onnx", Some("main"), None));
    }

    #[test]
    fn a_folder_follows_a_colon_or_a_slash() {
        let name = |revision, file| Some(HubName { repository: "a/b", revision, file });
        assert_eq!(HubName::parse_folder("a/b/"), name(None, None));
        assert_eq!(HubName::parse_folder("a/b/dml/int4"), name(None, Some("dml/int4")));
        assert_eq!(HubName::parse_folder("a/b/dml@refs/pr/1"), name(Some("refs/pr/1"), Some("dml")));
        assert_eq!(HubName::parse_folder("a/b@v1:dml/int4"), name(Some("v1"), Some("dml/int4")));
        for text in ["a", "/a/b", "./a/b", "a/b/../c", "a/b//c", "a/b/c@../d", "a/b/c:d", "a/b:../c"] {
            assert_eq!(HubName::parse_folder(text), None, "{text}");
        }
    }

    #[test]
    fn paths_are_not_taken_for_names() {
        let paths = ["m", "a/m.onnx", "a/M.ONNX", "./m", "../m", "/m", "~/m", "a/b/c", "a b/c", r"C:\a/b", "a/"];
        let escapes = ["a/b:../m.onnx", "a/b:/m.onnx", "a/b@../x", "a/b:"];
        for text in paths.into_iter().chain(escapes) {
            assert_eq!(HubName::parse(text), None, "{text}");
        }
    }
}
