//! Models from Hugging Face, kept in the cache that its own clients use.

mod client;
mod download;
mod folder;
mod retry;
mod settings;

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use self::client::Client;
pub(crate) use self::folder::{fetch_folder, list_folder};
use self::settings::Settings;
use crate::genai::CONFIG_FILE;
use crate::locate::{HubName, USUAL_FILES, stays_inside};
use crate::{Error, ErrorKind, Result};

/// The path of the model's file, with its external data beside it. A complete copy in the cache costs no request.
pub(crate) fn fetch(name: &HubName) -> Result<PathBuf> {
    let repository = Repository::open(name)?;
    let found = repository.cached().map_or_else(|| repository.look_up(), Ok);
    let (commit, file) = found.map_err(|problem| failure(name, problem))?;
    repository.ensure_external_data(&commit, &file)?;
    Ok(repository.snapshot(&commit).join(file))
}

fn failure(name: &HubName, problem: String) -> Error {
    // `a/b/c` may be a mistyped path as well as a folder of a repository.
    let also = if name.revision.is_none() { " is no local file or folder, and" } else { "" };
    Error::new(ErrorKind::Download, format!("{name}{also} could not be fetched from Hugging Face: {problem}"))
}

struct Repository<'a> {
    name: &'a HubName<'a>,
    /// Its folder in the cache: `refs/REVISION` holds a commit, and `snapshots/COMMIT/` that commit's files.
    folder: PathBuf,
    client: Client,
}

impl<'a> Repository<'a> {
    fn open(name: &'a HubName) -> Result<Repository<'a>> {
        let settings = Settings::from_env().map_err(|problem| failure(name, problem))?;
        let folder = settings.cache.join(format!("models--{}", name.repository.replace('/', "--")));
        Ok(Repository { name, folder, client: Client::new(settings, name.repository) })
    }

    fn revision(&self) -> &str {
        self.name.revision.unwrap_or("main")
    }

    fn reference(&self) -> PathBuf {
        self.folder.join("refs").join(self.revision())
    }

    fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    fn cached_commit(&self) -> Option<String> {
        let commit = match is_commit(self.revision()) {
            true => self.revision().to_owned(),
            false => fs::read_to_string(self.reference()).ok()?.trim().to_owned(),
        };
        is_commit(&commit).then_some(commit)
    }

    /// The commit and the model's file, if the cache has that file.
    fn cached(&self) -> Option<(String, String)> {
        let commit = self.cached_commit()?;
        let file = candidates(self.name).into_iter().find(|file| self.snapshot(&commit).join(file).is_file())?;
        Some((commit, file.to_owned()))
    }

    /// The commit and the model's file, according to the hub.
    fn look_up(&self) -> Result<(String, String), String> {
        let (commit, files) = self.list(self.revision())?;
        let file = choose(self.name, &files)?;
        // It has sizes that the graph only names.
        let config = format!("{}{CONFIG_FILE}", folder_of(file));
        if files.contains(&config) {
            self.ensure(&commit, &config)?;
        }
        self.ensure(&commit, file)?;
        self.refer_to(&commit)?;
        Ok((commit, file.to_owned()))
    }

    fn list(&self, revision: &str) -> Result<(String, Vec<String>), String> {
        let (commit, files) = self.client.list(revision)?;
        if !is_commit(&commit) {
            return Err(format!("the hub answered with {commit:?} in place of a commit"));
        }
        Ok((commit, files))
    }

    /// Comes after the downloads, so that a failed one hides nothing already cached.
    fn refer_to(&self, commit: &str) -> Result<(), String> {
        if is_commit(self.revision()) {
            return Ok(());
        }
        write_whole(&self.reference(), commit)
    }

    fn ensure_external_data(&self, commit: &str, model: &str) -> Result<()> {
        let external = vonnx_ir::import::external_data_locations(&self.snapshot(commit).join(model));
        let parent = folder_of(model);
        for location in external.map_err(|error| Error::new(ErrorKind::Model, error.to_string()))? {
            let file = format!("{parent}{}", location.trim_start_matches("./"));
            self.ensure(commit, &file).map_err(|problem| failure(self.name, problem))?;
        }
        Ok(())
    }

    fn ensure(&self, commit: &str, file: &str) -> Result<(), String> {
        if !stays_inside(file) {
            return Err(format!("the file {file:?} lies outside the repository"));
        }
        let path = self.snapshot(commit).join(file);
        if path.is_file() { Ok(()) } else { self.download(commit, file, &path) }
    }
}

/// With its last slash.
fn folder_of(file: &str) -> &str {
    file.rfind('/').map_or("", |slash| &file[..=slash])
}

fn is_commit(text: &str) -> bool {
    text.len() == 40 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

fn candidates<'a>(name: &HubName<'a>) -> Vec<&'a str> {
    name.file.map_or(USUAL_FILES.to_vec(), |file| vec![file])
}

fn choose<'a>(name: &HubName<'a>, files: &[String]) -> Result<&'a str, String> {
    let candidates = candidates(name);
    if let Some(found) = candidates.iter().find(|&candidate| files.iter().any(|file| file == candidate)) {
        return Ok(found);
    }
    let models: Vec<_> = files.iter().filter(|file| file.ends_with(".onnx")).collect();
    if models.is_empty() {
        let export = format!("optimum-cli export onnx -m {} FOLDER", name.repository);
        return Err(format!("the repository has no ONNX file; make one with `{export}`"));
    }
    let choices: Vec<_> = models.iter().map(|file| HubName { file: Some(file), ..*name }.to_string()).collect();
    Err(format!("the repository has no {}; name one of:\n  {}", candidates.join(" or "), choices.join("\n  ")))
}

/// Other processes share the cache, so a file appears there complete or not at all.
fn write_whole(path: &Path, text: &str) -> Result<(), String> {
    let folder = path.parent().expect("cached files lie in a repository's folder");
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
    let created = fs::create_dir_all(folder).and_then(|()| builder.suffix(".incomplete").tempfile_in(folder));
    let mut temporary = created.map_err(|error| unwritable(path, error))?;
    temporary.write_all(text.as_bytes()).map_err(|error| unwritable(path, error))?;
    temporary.as_file().sync_all().map_err(|error| unwritable(path, error))?;
    temporary.persist(path).map(drop).map_err(|failure| unwritable(path, failure.error))
}

fn unwritable(path: &Path, error: io::Error) -> String {
    format!("cannot write {}: {error}; HF_HUB_CACHE chooses another folder", path.display())
}
