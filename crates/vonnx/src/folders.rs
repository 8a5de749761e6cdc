//! From what the user calls a model of several files to a folder on disk.

use std::fs;
use std::path::{Path, PathBuf};

use crate::locate::{HubName, is_absent};
use crate::{Error, ErrorKind, Result};

/// How far below a folder its variants are looked for, as in `onnx/directml/int4`.
const DEPTH: usize = 3;

/// What a folder holds.
#[derive(Clone, Debug)]
pub(crate) struct Listing {
    /// Below the folder.
    pub files: Vec<String>,
    /// If it is a repository's: the commit, and all of its files.
    pub repository: Option<(String, Vec<String>)>,
}

/// The local folder that holds the file `marker`, given a path or `owner/name[/folder][@revision][:folder]`.
///
/// If the marker is not in that place but in exactly one folder below it, that folder is taken. Of a repository's
/// folder, only the marker, the files that `wanted` accepts and the external data of the ONNX files among them are
/// fetched. It gets paths within the folder, such as `unet/model.onnx`.
pub(crate) fn locate_folder(model: &Path, marker: &str, wanted: &dyn Fn(&str) -> bool) -> Result<PathBuf> {
    locate_listed(model, None, marker, wanted)
}

/// The same, for a folder whose files may have been listed already.
#[cfg_attr(not(feature = "hub"), expect(unused_variables))]
pub(crate) fn locate_listed(
    model: &Path,
    listing: Option<&Listing>,
    marker: &str,
    wanted: &dyn Fn(&str) -> bool,
) -> Result<PathBuf> {
    let refuse = |problem: &str| Error::new(ErrorKind::Model, format!("{}: {problem}", model.display()));
    if model.is_dir() {
        // A marker that cannot be read is its reader's to report.
        if !is_absent(&model.join(marker)) {
            return Ok(model.to_owned());
        }
        let files = listing.map_or_else(|| files_below(model), |listing| listing.files.clone());
        let folder = choose(&files, "", marker, |folder| model.join(folder).display().to_string());
        return folder.map(|folder| model.join(folder)).map_err(|problem| refuse(&format!("this folder {problem}")));
    }
    let name = hub_name(model, marker).map_err(|problem| refuse(&problem))?;
    #[cfg(feature = "hub")]
    return crate::hub::fetch_folder(&name, listing.and_then(|listing| listing.repository.clone()), marker, wanted);
    #[cfg(not(feature = "hub"))]
    Err(refuse("no such folder, and this build cannot download models (it lacks the `hub` feature)"))
}

/// The files below a folder that is named as for [`locate_folder`], or none if they cannot be listed.
/// A repository is not asked if its files in the cache pass `is_enough`.
pub(crate) fn list_folder(model: &Path, is_enough: &dyn Fn(&[&str]) -> bool) -> Vec<String> {
    try_list_folder(model, is_enough).map(|listing| listing.files).unwrap_or_default()
}

/// As [`list_folder`], but it is an error if the hub gives no list.
#[cfg_attr(not(feature = "hub"), expect(unused_variables))]
pub(crate) fn try_list_folder(model: &Path, is_enough: &dyn Fn(&[&str]) -> bool) -> Result<Listing> {
    #[cfg(feature = "hub")]
    if let Ok(name) = hub_name(model, "") {
        return crate::hub::list_folder(&name, is_enough);
    }
    Ok(Listing { files: files_below(model), repository: None })
}

/// What is no local folder may be a repository's.
fn hub_name<'a>(model: &'a Path, marker: &str) -> Result<HubName<'a>, String> {
    if !is_absent(model) {
        let problem = model.metadata().map_or_else(|error| error.to_string(), |_| "this is not a folder".into());
        return Err(format!("{problem}; name the folder that holds {marker}"));
    }
    let Some(name) = model.to_str().and_then(HubName::parse_folder) else {
        return Err(format!("no such folder; give the folder that holds {marker}, or a Hugging Face name"));
    };
    // `models/phi` beside a folder `models` is a slip of the fingers, and no business of the network's.
    let could_be_a_path = !model.to_string_lossy().contains(['@', ':']);
    if could_be_a_path && model.iter().next().is_some_and(|first| Path::new(first).is_dir()) {
        let spelling = HubName { revision: Some("main"), ..name };
        return Err(format!("no such folder; if this is a Hugging Face name, write {spelling}"));
    }
    Ok(name)
}

/// The one folder at or below `within` that has the marker, as a prefix of `files`. An error continues "this folder".
pub(crate) fn choose<'a>(
    files: &'a [String],
    within: &str,
    marker: &str,
    spell: impl Fn(&str) -> String,
) -> Result<&'a str, String> {
    let is_folder = |prefix: &&str| prefix.is_empty() || prefix.ends_with('/');
    let all: Vec<_> = files.iter().filter_map(|file| file.strip_suffix(marker)).filter(is_folder).collect();
    if let Some(exact) = all.iter().find(|&&folder| folder == within) {
        return Ok(exact);
    }
    let below: Vec<_> = all.iter().copied().filter(|folder| folder.starts_with(within)).collect();
    let listed = |folders: &[&str]| {
        folders.iter().map(|folder| format!("\n  {}", spell(folder.trim_end_matches('/')))).collect::<String>()
    };
    match below[..] {
        [only] => Ok(only),
        [] if all.is_empty() => Err(format!("has no {marker}")),
        [] => Err(format!("has no {within}{marker}; name one of:{}", listed(&all))),
        _ => Err(format!("holds several models; name one of:{}", listed(&below))),
    }
}

/// The files in a folder and a few levels below it, as a repository would list them. Hidden ones are left out.
pub(crate) fn files_below(root: &Path) -> Vec<String> {
    let (mut files, mut folders) = (Vec::new(), vec![String::new()]);
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(root.join(&folder)).into_iter().flatten().flatten() {
            let Some(name) = entry.file_name().into_string().ok().filter(|name| !name.starts_with('.')) else {
                continue;
            };
            if !entry.path().is_dir() {
                files.push(format!("{folder}{name}"));
            } else if folder.matches('/').count() < DEPTH {
                folders.push(format!("{folder}{name}/"));
            }
        }
    }
    files.sort();
    files
}
