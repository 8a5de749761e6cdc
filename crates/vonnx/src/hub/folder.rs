//! Models of several files.

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use super::{Repository, failure, unwritable, write_whole};
use crate::Result;
use crate::folders::{choose, files_below};
use crate::locate::HubName;

/// See [`crate::folders::locate_folder`]. A copy that was fetched before costs no request.
pub(crate) fn fetch_folder(name: &HubName, marker: &str, wanted: &dyn Fn(&str) -> bool) -> Result<PathBuf> {
    let fail = |problem| failure(name, problem);
    let repository = Repository::open(name)?;
    let (commit, files) = repository.listing().map_err(fail)?;

    let within = name.file.map_or(String::new(), |folder| format!("{}/", folder.trim_end_matches('/')));
    let spell = |folder: &str| HubName { file: Some(folder).filter(|folder| !folder.is_empty()), ..*name }.to_string();
    let folder = choose(&files, &within, marker, spell).map_err(|problem| fail(format!("the repository {problem}")))?;
    for file in &files {
        if file.strip_prefix(folder).is_some_and(|inner| inner == marker || wanted(inner)) {
            repository.ensure(&commit, file).map_err(fail)?;
            if file.ends_with(".onnx") {
                repository.ensure_external_data(&commit, file)?;
            }
        }
    }
    if repository.cached_commit().as_ref() != Some(&commit) {
        repository.refer_to(&commit).map_err(fail)?;
    }
    Ok(repository.snapshot(&commit).join(folder))
}

impl Repository<'_> {
    /// The commit and its files. The list is kept, since only it tells whether the cache has the whole of a folder.
    fn listing(&self) -> Result<(String, Vec<String>), String> {
        let kept = |commit: &str| self.folder.join("vonnx-listings").join(commit);
        let cached = self.cached_commit();
        if let Some(commit) = &cached
            && let Ok(text) = fs::read_to_string(kept(commit))
        {
            return Ok((commit.clone(), text.lines().map(String::from).collect()));
        }
        match self.list() {
            Ok((commit, files)) => {
                let (path, text) = (kept(&commit), files.join("\n"));
                // A read-only cache that holds the files still serves.
                let _ = write_whole(&path, |file| file.write_all(text.as_bytes()).map_err(|e| unwritable(&path, e)));
                Ok((commit, files))
            }
            // Without the hub, what another client has downloaded must do.
            Err(problem) => {
                let commit = cached.filter(|commit| self.snapshot(commit).is_dir()).ok_or(problem)?;
                let files = files_below(&self.snapshot(&commit));
                Ok((commit, files))
            }
        }
    }
}
