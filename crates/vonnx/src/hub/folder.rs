//! Models of several files.

use std::fs;
use std::path::PathBuf;

use super::{Repository, failure, write_whole};
use crate::Result;
use crate::folders::{Listing, choose, files_below};
use crate::locate::HubName;

/// See [`crate::folders::locate_folder`]. A copy that was fetched before costs no request.
/// `listed` is a commit with its files, if those are known.
pub(crate) fn fetch_folder(
    name: &HubName,
    listed: Option<(String, Vec<String>)>,
    marker: &str,
    wanted: &dyn Fn(&str) -> bool,
) -> Result<PathBuf> {
    let fail = |problem| failure(name, problem);
    let repository = Repository::open(name)?;
    let within = prefix(name);
    let is_marker = |file: &String| file.starts_with(&within) && file.rsplit('/').next() == Some(marker);
    let (commit, files) =
        listed.map_or_else(|| repository.listing(|files| files.iter().any(is_marker)), Ok).map_err(fail)?;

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

/// See [`crate::folders::list_folder`].
pub(crate) fn list_folder(name: &HubName, is_enough: &dyn Fn(&[&str]) -> bool) -> Result<Listing> {
    fn below<'a>(files: &'a [String], within: &str) -> Vec<&'a str> {
        files.iter().filter_map(|file| file.strip_prefix(within)).collect()
    }
    let within = prefix(name);
    let listing = Repository::open(name)?.listing(|files| is_enough(&below(files, &within)));
    let (commit, files) = listing.map_err(|problem| failure(name, problem))?;
    Ok(Listing {
        files: below(&files, &within).into_iter().map(String::from).collect(),
        repository: Some((commit, files)),
    })
}

/// What the files of the name's folder start with.
fn prefix(name: &HubName) -> String {
    name.file.map_or(String::new(), |folder| format!("{}/", folder.trim_end_matches('/')))
}

impl Repository<'_> {
    /// A commit and its files: the cached commit if it has the model, and otherwise the hub's.
    fn listing(&self, has_model: impl Fn(&[String]) -> bool) -> Result<(String, Vec<String>), String> {
        if let Some(commit) = self.cached_commit() {
            let kept = fs::read_to_string(self.kept_listing(&commit)).unwrap_or_default();
            let kept: Vec<_> = kept.lines().map(String::from).collect();
            if has_model(&kept) {
                return Ok((commit, kept));
            }
            // Another client has downloaded it, perhaps in part. Without the hub, that must do.
            let present = files_below(&self.snapshot(&commit));
            if has_model(&present) {
                return Ok(self.list_and_keep(&commit).unwrap_or((commit, present)));
            }
        }
        self.list_and_keep(self.revision())
    }

    /// Only the list of files tells whether the cache has the whole of a folder.
    fn kept_listing(&self, commit: &str) -> PathBuf {
        self.folder.join("vonnx-listings").join(commit)
    }

    fn list_and_keep(&self, revision: &str) -> Result<(String, Vec<String>), String> {
        let (commit, files) = self.list(revision)?;
        // A read-only cache that holds the files still serves.
        let _ = write_whole(&self.kept_listing(&commit), &files.join("\n"));
        Ok((commit, files))
    }
}
