//! The pipeline cache on disk: one file for each shader and driver, so writers never have to merge.
//!
//! A file is a checksum, the length of the SPIR-V, the SPIR-V, and the driver's data. Any failure costs only time.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Once;

const FORMAT: &str = "vonnx pipeline cache 1";
const MAX_BYTES: u64 = 512 << 20;
const EXTENSION: &str = "pipeline";

#[derive(Debug, PartialEq)]
pub struct Entry {
    pub spirv: Vec<u32>,
    pub driver_data: Vec<u8>,
}

pub struct DiskCache {
    folder: PathBuf,
    /// Stands for the compiler, the device and the driver.
    identity: [u8; 32],
    pruned: Once,
}

impl DiskCache {
    /// `None` if `VONNX_CACHE_DIR` is empty, which turns the cache off.
    pub fn default_folder() -> Option<PathBuf> {
        match std::env::var_os("VONNX_CACHE_DIR") {
            Some(folder) => (!folder.is_empty()).then(|| folder.into()),
            None => Some(dirs::cache_dir()?.join("vonnx")),
        }
    }

    pub fn new(folder: &Path, identity: &str) -> DiskCache {
        let identity = blake3::derive_key(FORMAT, identity.as_bytes());
        DiskCache { folder: folder.join("pipelines"), identity, pruned: Once::new() }
    }

    pub fn load(&self, key: &[u8; 32]) -> Option<Entry> {
        let (name, path) = self.locate(key);
        let bytes = fs::read(path).ok()?;
        let (checksum, body) = bytes.split_first_chunk::<32>()?;
        if blake3::keyed_hash(&name, body) != *checksum {
            return None;
        }
        let (spirv_len, rest) = body.split_first_chunk::<4>()?;
        let (spirv, driver_data) = rest.split_at_checked(u32::from_le_bytes(*spirv_len) as usize)?;
        Some(Entry { spirv: bytemuck::pod_collect_to_vec(spirv), driver_data: driver_data.to_vec() })
    }

    pub fn store(&self, key: &[u8; 32], entry: &Entry) {
        self.pruned.call_once(|| self.prune(MAX_BYTES));
        if let Err(error) = self.write(key, entry) {
            tracing::debug!("cannot write the pipeline cache in {}: {error}", self.folder.display());
        }
    }

    fn write(&self, key: &[u8; 32], entry: &Entry) -> io::Result<()> {
        let (name, path) = self.locate(key);
        let spirv: &[u8] = bytemuck::cast_slice(&entry.spirv);
        let body = [&(spirv.len() as u32).to_le_bytes(), spirv, &entry.driver_data].concat();
        fs::create_dir_all(&self.folder)?;
        let mut file = tempfile::Builder::new().suffix(&format!(".{EXTENSION}")).tempfile_in(&self.folder)?;
        // The name is part of the checksum, so a file under another's name counts as damaged.
        file.write_all(blake3::keyed_hash(&name, &body).as_bytes())?;
        file.write_all(&body)?;
        file.persist(path)?;
        Ok(())
    }

    fn locate(&self, key: &[u8; 32]) -> ([u8; 32], PathBuf) {
        let name = blake3::keyed_hash(&self.identity, key);
        (name.into(), self.folder.join(format!("{}.{EXTENSION}", &name.to_hex()[..32])))
    }

    /// Keeps the newest entries that fit in `max_bytes`.
    fn prune(&self, max_bytes: u64) {
        let describe = |file: fs::DirEntry| {
            let (path, metadata) = (file.path(), file.metadata().ok()?);
            (path.extension()? == EXTENSION).then_some((metadata.modified().ok()?, metadata.len(), path))
        };
        let mut files: Vec<_> =
            fs::read_dir(&self.folder).into_iter().flatten().flatten().filter_map(describe).collect();
        files.sort();
        let mut total = 0;
        for (_, len, path) in files.into_iter().rev() {
            total += len;
            if total > max_bytes {
                let _ = fs::remove_file(path);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, SystemTime};

    use super::*;

    fn entry() -> Entry {
        Entry { spirv: vec![1, 2, 3], driver_data: vec![4; 52] }
    }

    #[test]
    fn an_entry_is_found_only_whole_and_under_its_own_key_and_driver() {
        let folder = tempfile::tempdir().unwrap();
        let cache = DiskCache::new(folder.path(), "driver 1");
        cache.store(&[1; 32], &entry());
        assert_eq!(cache.load(&[1; 32]), Some(entry()));
        assert_eq!(DiskCache::new(folder.path(), "driver 2").load(&[1; 32]), None);

        let path = cache.locate(&[1; 32]).1;
        fs::copy(&path, cache.locate(&[2; 32]).1).unwrap();
        assert_eq!(cache.load(&[2; 32]), None);
        let whole = fs::read(&path).unwrap();
        for position in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[position] ^= 1;
            for damaged in [&flipped, &whole[..position]] {
                fs::write(&path, damaged).unwrap();
                assert_eq!(cache.load(&[1; 32]), None);
            }
        }
    }

    #[test]
    fn pruning_keeps_the_newest_entries_and_foreign_files() {
        let folder = tempfile::tempdir().unwrap();
        let cache = DiskCache::new(folder.path(), "driver");
        for key in 0..4 {
            cache.store(&[key; 32], &entry());
            let file = fs::File::options().write(true).open(cache.locate(&[key; 32]).1).unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(1000 * u64::from(key))).unwrap();
        }
        let foreign = cache.folder.join("notes.txt");
        fs::write(&foreign, [0; 1000]).unwrap();
        cache.prune(250);
        assert_eq!([0, 1, 2, 3].map(|key| cache.load(&[key; 32]).is_some()), [false, false, true, true]);
        assert!(foreign.exists());
    }
}
