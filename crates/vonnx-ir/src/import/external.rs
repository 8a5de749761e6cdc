//! Tensor data in files beside the model.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use bytes::Bytes;

use super::diagnose::{self, CUT_OFF, LFS_POINTER};
use super::limits::Budget;
use super::{file, proto, wire};

/// Where a tensor says that its data is.
pub struct Reference {
    pub location: String,
    pub offset: u64,
    pub length: Option<u64>,
}

impl Reference {
    pub fn of(tensor: &proto::Tensor, budget: &mut Budget) -> Result<Option<Self>, String> {
        if tensor.data_location != proto::EXTERNAL {
            return Ok(None);
        }
        let mut reference = Self { location: String::new(), offset: 0, length: None };
        for proto::Entry { key, value } in wire::decode_all(&tensor.external_data, budget)? {
            let number = || value.parse().map_err(|_| format!("its external data has the invalid {key} {value:?}"));
            match key.as_str() {
                "location" => reference.location = value,
                "offset" => reference.offset = number()?,
                // Some writers put 0 for a length that they leave to the shape.
                "length" => reference.length = Some(number()?).filter(|&length| length != 0),
                _ => {}
            }
        }
        reference.location = normalize(&reference.location)?;
        Ok(Some(reference))
    }
}

/// The data files of one model, each mapped once.
pub struct ExternalFiles<'a> {
    model: Option<&'a Path>,
    mapped: HashMap<String, Bytes>,
}

impl<'a> ExternalFiles<'a> {
    pub fn of(model: Option<&'a Path>) -> Self {
        Self { model, mapped: HashMap::new() }
    }

    /// One file that is in memory already. No other can be opened.
    pub fn only(location: &str, contents: Bytes) -> Self {
        Self { model: None, mapped: HashMap::from([(location.to_owned(), contents)]) }
    }

    pub fn read(&mut self, reference: &Reference, needed: usize) -> Result<Bytes, String> {
        let Reference { location, offset, length } = reference;
        if let Some(length) = length.filter(|&length| length != needed as u64) {
            return Err(format!("its type and shape need {needed} bytes, but its external data has {length}"));
        }
        if !self.mapped.contains_key(location) {
            let Some(model) = self.model else {
                return Err(format!(
                    "its data is in the file {location:?}, so load the model by its path, or name the folder of its external data"
                ));
            };
            self.mapped.insert(location.clone(), map(model, location, 0, None)?);
        }
        let whole = &self.mapped[location];
        check_range(location, whole.len() as u64, *offset, needed as u64)?;
        let start = *offset as usize;
        Ok(whole.slice(start..start + needed))
    }
}

pub fn map(model: &Path, location: &str, offset: u64, length: Option<u64>) -> Result<Bytes, String> {
    let path = resolve(model, &normalize(location)?)?;
    let unreadable = |error: io::Error| format!("cannot read the external data file {location:?}: {error}");
    let (opened, file_len) = file::open(&path).map_err(unreadable)?;
    if file_len <= diagnose::MAX_LFS_POINTER_BYTES
        && diagnose::is_lfs_pointer(&file::map(&opened, 0, file_len).map_err(unreadable)?)
    {
        return Err(format!("the external data file {location:?} is {LFS_POINTER}"));
    }
    let length = length.unwrap_or(file_len.saturating_sub(offset));
    check_range(location, file_len, offset, length)?;
    file::map(&opened, offset, length).map_err(unreadable)
}

fn check_range(location: &str, file_len: u64, offset: u64, length: u64) -> Result<(), String> {
    if offset.checked_add(length).is_none_or(|end| end > file_len) {
        return Err(format!(
            "the external data file {location:?} has {file_len} bytes, too few for {length} at offset {offset}; {CUT_OFF}"
        ));
    }
    Ok(())
}

/// Spells a location with `/`, and refuses any that names something outside the folder on any platform.
fn normalize(location: &str) -> Result<String, String> {
    let parts: Vec<&str> = location.split(['/', '\\']).filter(|part| !matches!(*part, "" | ".")).collect();
    let has_drive = |part: &&str| matches!(part.as_bytes(), [letter, b':', ..] if letter.is_ascii_alphabetic());
    if location.starts_with(['/', '\\']) || parts.contains(&"..") || parts.iter().any(has_drive) {
        return Err(format!("the external data location {location:?} is not a plain path inside the model's folder"));
    }
    if parts.is_empty() {
        return Err("its external data names no file".into());
    }
    Ok(parts.join("/"))
}

/// Follows links, and checks where they lead.
fn resolve(model: &Path, location: &str) -> Result<PathBuf, String> {
    let folder = model.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let named = folder.join(location);
    let unreadable = |error: io::Error| match error.kind() {
        io::ErrorKind::NotFound => {
            format!("the external data file {} is missing; it must be copied along with the model", named.display())
        }
        _ => format!("cannot read the external data file {}: {error}", named.display()),
    };
    let real = named.canonicalize().map_err(unreadable)?;
    let folder = folder.canonicalize().map_err(unreadable)?;
    let beside_linked_model = || model.canonicalize().is_ok_and(|real_model| real_model.parent() == real.parent());
    if real.starts_with(&folder) || in_same_hub_cache(&folder, &real) || beside_linked_model() {
        return Ok(real);
    }
    Err(format!("the external data file {location:?} is a link to {}, outside the model's folder", real.display()))
}

/// The Hugging Face cache links `models--NAME/snapshots/REVISION/...` to the `blobs` of the repository or of the cache.
fn in_same_hub_cache(folder: &Path, real: &Path) -> bool {
    let is_repository =
        |path: &&Path| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("models--"));
    folder
        .ancestors()
        .filter(|ancestor| ancestor.ends_with("snapshots"))
        .filter_map(|snapshots| snapshots.parent().filter(is_repository))
        .any(|repository| repository.ancestors().take(2).any(|owner| real.starts_with(owner.join("blobs"))))
}
