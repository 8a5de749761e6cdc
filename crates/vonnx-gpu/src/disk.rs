//! The cache on disk: one file for each key and driver, replaced whole, so writers never have to merge.
//!
//! A file is a checksum and the entry's bytes. Losing one costs only time.

use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};

use tempfile::NamedTempFile;

const FORMAT: &str = "vonnx pipeline cache 1";

/// One kind of entry, which has a folder of its own.
#[derive(Clone, Copy, Debug)]
pub struct CacheKind {
    /// The extension of its files, and in the plural the name of its folder.
    pub name: &'static str,
    /// The oldest entries are removed beyond this.
    pub max_bytes: u64,
}

/// The entries of one kind for one device and driver.
#[derive(Debug)]
pub struct DiskCache {
    kind: CacheKind,
    folder: PathBuf,
    /// Stands for the version of vonnx, the device and the driver.
    identity: [u8; 32],
    /// How many more bytes may be stored before the folder is pruned again.
    room: AtomicU64,
}

impl CacheKind {
    /// Removes the entries of every device from the usual cache, and returns how many there were.
    pub fn clear(self) -> io::Result<usize> {
        default_root().map_or(Ok(0), |root| DiskCache::new(&root, self, "").clear())
    }

    fn folder(self) -> String {
        format!("{}s", self.name)
    }
}

/// `None` if `VONNX_CACHE_DIR` is empty, which turns the cache off.
pub(crate) fn default_root() -> Option<PathBuf> {
    match std::env::var_os("VONNX_CACHE_DIR") {
        Some(folder) => (!folder.is_empty()).then(|| folder.into()),
        None => Some(dirs::cache_dir()?.join("vonnx")),
    }
}

impl DiskCache {
    pub fn new(root: &Path, kind: CacheKind, identity: &str) -> DiskCache {
        let identity = blake3::derive_key(FORMAT, identity.as_bytes());
        DiskCache { kind, folder: root.join(kind.folder()), identity, room: AtomicU64::new(0) }
    }

    /// The same device's entries of another kind.
    pub(crate) fn beside(&self, kind: CacheKind) -> DiskCache {
        DiskCache { kind, folder: self.folder.with_file_name(kind.folder()), room: AtomicU64::new(0), ..*self }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// `None` if the entry is missing or damaged.
    pub fn load(&self, key: &[u8]) -> Option<Vec<u8>> {
        let (name, path) = self.locate(key);
        // Reading a pipe might never end.
        fs::metadata(&path).ok().filter(|found| found.is_file() && found.len() <= self.kind.max_bytes)?;
        let bytes = fs::read(path).ok()?;
        let (checksum, body) = bytes.split_first_chunk::<32>()?;
        (blake3::keyed_hash(&name, body) == *checksum).then(|| body.to_vec())
    }

    pub fn store(&self, key: &[u8], body: &[u8]) -> io::Result<()> {
        let spend = |room: u64| room.checked_sub(body.len() as u64);
        if self.room.fetch_update(Ordering::Relaxed, Ordering::Relaxed, spend).is_err() {
            self.room.store(self.kind.max_bytes / 8, Ordering::Relaxed);
            self.prune();
        }
        let (name, path) = self.locate(key);
        let mut file = self.temporary_file()?;
        // The name is part of the checksum, so a file under another's name counts as damaged.
        file.write_all(blake3::keyed_hash(&name, body).as_bytes())?;
        file.write_all(body)?;
        file.persist(path)?;
        Ok(())
    }

    /// Fails if [`DiskCache::store`] would.
    pub fn check_writable(&self) -> io::Result<()> {
        self.temporary_file()?.write_all(&[0])
    }

    /// Returns whether there was such an entry.
    pub fn remove(&self, key: &[u8]) -> io::Result<bool> {
        self.remove_file(&self.locate(key).1)
    }

    /// Whether no device has an entry of this kind.
    pub(crate) fn is_empty(&self) -> bool {
        self.files().next().is_none()
    }

    fn clear(&self) -> io::Result<usize> {
        self.files().map(|file| self.remove_file(&file.path()).map(usize::from)).sum()
    }

    fn remove_file(&self, path: &Path) -> io::Result<bool> {
        match fs::remove_file(path) {
            Ok(()) => Ok(true),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            Err(error) => Err(io::Error::new(error.kind(), format!("cannot remove {}: {error}", path.display()))),
        }
    }

    fn temporary_file(&self) -> io::Result<NamedTempFile> {
        fs::create_dir_all(&self.folder)?;
        tempfile::Builder::new().suffix(&format!(".{}", self.kind.name)).tempfile_in(&self.folder)
    }

    fn locate(&self, key: &[u8]) -> ([u8; 32], PathBuf) {
        let name = blake3::keyed_hash(&self.identity, key);
        (name.into(), self.folder.join(format!("{}.{}", &name.to_hex()[..32], self.kind.name)))
    }

    fn files(&self) -> impl Iterator<Item = fs::DirEntry> {
        let files = fs::read_dir(&self.folder).into_iter().flatten().flatten();
        files.filter(|file| file.path().extension().is_some_and(|extension| extension == self.kind.name))
    }

    /// Keeps the newest entries that fit.
    fn prune(&self) {
        let describe = |file: fs::DirEntry| {
            let metadata = file.metadata().ok()?;
            Some((metadata.modified().ok()?, metadata.len(), file.path()))
        };
        let mut files: Vec<_> = self.files().filter_map(describe).collect();
        files.sort();
        let mut total = 0;
        for (_, len, path) in files.into_iter().rev() {
            total += len;
            if total > self.kind.max_bytes {
                let _ = fs::remove_file(path);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, SystemTime};

    use super::*;

    const KIND: CacheKind = CacheKind { name: "thing", max_bytes: 250 };
    const ENTRY: [u8; 68] = [4; 68];

    #[test]
    fn an_entry_is_found_only_whole_and_under_its_own_key_and_driver() {
        let folder = tempfile::tempdir().unwrap();
        let cache = DiskCache::new(folder.path(), KIND, "driver 1");
        cache.store(&[1], &ENTRY).unwrap();
        assert_eq!(cache.load(&[1]), Some(ENTRY.to_vec()));
        assert_eq!(DiskCache::new(folder.path(), KIND, "driver 2").load(&[1]), None);

        let path = cache.locate(&[1]).1;
        fs::copy(&path, cache.locate(&[2]).1).unwrap();
        assert_eq!(cache.load(&[2]), None);
        let whole = fs::read(&path).unwrap();
        for position in 0..whole.len() {
            let mut flipped = whole.clone();
            flipped[position] ^= 1;
            for damaged in [&flipped, &whole[..position]] {
                fs::write(&path, damaged).unwrap();
                assert_eq!(cache.load(&[1]), None);
            }
        }
    }

    #[test]
    fn a_reader_among_writers_finds_one_writers_whole_entry() {
        let folder = tempfile::tempdir().unwrap();
        let open = || DiskCache::new(folder.path(), CacheKind { max_bytes: 1 << 20, ..KIND }, "driver");
        std::thread::scope(|scope| {
            for (writer, cache) in (1..5).map(|writer| (writer, open())) {
                scope.spawn(move || {
                    for _ in 0..50 {
                        cache.store(&[0], &vec![writer; 1000 * usize::from(writer)]).unwrap();
                        let found = cache.load(&[0]).unwrap();
                        assert_eq!(found, vec![found[0]; 1000 * usize::from(found[0])]);
                    }
                });
            }
        });
        assert_eq!(open().files().count(), 1);
    }

    #[test]
    fn a_process_that_keeps_storing_keeps_pruning() {
        let folder = tempfile::tempdir().unwrap();
        let cache = DiskCache::new(folder.path(), CacheKind { max_bytes: 2000, ..KIND }, "driver");
        (0..100).for_each(|key| cache.store(&[key], &ENTRY).unwrap());
        assert!((20..=24).contains(&cache.files().count()));
    }

    #[test]
    fn pruning_keeps_the_newest_entries_and_clearing_keeps_only_foreign_files() {
        let folder = tempfile::tempdir().unwrap();
        let cache = DiskCache::new(folder.path(), KIND, "driver");
        let roomy = DiskCache::new(folder.path(), CacheKind { max_bytes: 1 << 20, ..KIND }, "driver");
        for key in 0..4 {
            roomy.store(&[key], &ENTRY).unwrap();
            let file = fs::File::options().write(true).open(cache.locate(&[key]).1).unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(1000 * u64::from(key))).unwrap();
        }
        let foreign = cache.folder.join("notes.txt");
        fs::write(&foreign, [0; 1000]).unwrap();
        cache.prune();
        assert_eq!([0, 1, 2, 3].map(|key| cache.load(&[key]).is_some()), [false, false, true, true]);
        assert_eq!(cache.clear().unwrap(), 2);
        assert_eq!(cache.load(&[3]), None);
        assert!(foreign.exists());
    }
}
