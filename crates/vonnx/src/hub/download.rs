//! Downloads one file into the cache, going on from whatever an earlier attempt or process has left.

use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use fs4::FileExt;
use indicatif::{ProgressBar, ProgressStyle};
use reqwest::blocking::Response;
use reqwest::header::CONTENT_RANGE;
use same_file::Handle;

use super::client::cause;
use super::retry::{Failure, with_retries};
use super::{Repository, unwritable};

impl Repository<'_> {
    /// `path` appears complete or not at all. After a failure, the bytes so far stay for the next download of the file.
    pub(super) fn download(&self, commit: &str, file: &str, path: &Path) -> Result<(), String> {
        let ending = format!(".{}.incomplete", &blake3::hash(file.as_bytes()).to_hex()[..16]);
        let blobs = self.folder.join("blobs");
        let mut partial = Partial::claim(blobs.join(format!("{commit}{ending}")))?;
        if path.is_file() {
            // Another process has fetched it meanwhile.
            return fs::remove_file(&partial.path).map_err(|error| unwritable(&partial.path, error));
        }

        tracing::info!("downloading {file} from {}", self.name.repository);
        let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}");
        let bar = if self.client.settings.progress { ProgressBar::no_length() } else { ProgressBar::hidden() };
        let bar = bar.with_style(style.expect("the template is valid")).with_message(file.to_owned());
        let filled = with_retries(|| partial.fill(self.client.open(commit, file, partial.len)?, file, &bar));
        bar.finish_and_clear();
        if filled.is_err() && partial.len == 0 {
            let _ = fs::remove_file(&partial.path);
        }
        filled?;
        partial.persist(path).map_err(|error| unwritable(path, error))?;
        remove_abandoned(&blobs, &ending);
        Ok(())
    }
}

/// A file that is being downloaded, which this process has locked.
struct Partial {
    path: PathBuf,
    file: File,
    /// How many of its bytes are good.
    len: u64,
    /// The most that this process has had of it.
    furthest: u64,
}

impl Partial {
    /// Waits for any other process that is downloading the same file.
    fn claim(path: PathBuf) -> Result<Partial, String> {
        let open = || loop {
            fs::create_dir_all(path.parent().expect("it lies in a repository's folder"))?;
            let file = File::options().create(true).truncate(false).read(true).write(true).open(&path)?;
            // Where a file system has no locks, processes write the same bytes to the same places.
            let _ = FileExt::lock(&file);
            // The process that held the lock may have moved or removed the file.
            if Handle::from_path(&path).ok() == Some(Handle::from_file(file.try_clone()?)?) {
                return Ok((file.metadata()?.len(), file));
            }
        };
        let (len, file) = open().map_err(|error| unwritable(&path, error))?;
        Ok(Partial { path, file, len, furthest: len })
    }

    /// Writes the answer to a request for the rest.
    fn fill(&mut self, mut response: Response, name: &str, bar: &ProgressBar) -> Result<(), Failure> {
        let total = match (response.status().as_u16(), content_range(&response)) {
            (200, _) => {
                self.len = 0;
                response.content_length()
            }
            (206, Some((start, total))) if start == self.len => total,
            _ => {
                self.len = 0;
                return Err(Failure::transient(format!("the hub did not send the part of {name} that was asked for")));
            }
        };
        total.inspect(|&total| bar.set_length(total));
        let cannot_write = |error| Failure::Final(unwritable(&self.path, error));
        self.file.seek(SeekFrom::Start(self.len)).map_err(cannot_write)?;
        let mut chunk = vec![0; 1 << 20];
        let why = loop {
            match response.read(&mut chunk) {
                Ok(0) if total.is_none_or(|total| total == self.len) => return Ok(()),
                Ok(0) => break "it ended early".to_owned(),
                Ok(count) => {
                    self.file.write_all(&chunk[..count]).map_err(cannot_write)?;
                    self.len += count as u64;
                    bar.set_position(self.len);
                }
                Err(error) => break cause(&error),
            }
        };
        let problem = format!("the download of {name} broke off ({why})");
        let has_advanced = self.len > self.furthest;
        self.furthest = self.furthest.max(self.len);
        Err(if has_advanced { Failure::Advanced(problem) } else { Failure::transient(problem) })
    }

    fn persist(self, path: &Path) -> io::Result<()> {
        self.file.set_len(self.len)?;
        self.file.sync_all()?;
        fs::create_dir_all(path.parent().expect("it lies in a snapshot"))?;
        fs::rename(&self.path, path).or_else(|error| if path.is_file() { Ok(()) } else { Err(error) })
    }
}

/// The first byte and the file's length, from `bytes 100-999/1000`.
fn content_range(response: &Response) -> Option<(u64, Option<u64>)> {
    let (range, total) =
        response.headers().get(CONTENT_RANGE)?.to_str().ok()?.strip_prefix("bytes ")?.split_once('/')?;
    Some((range.split_once('-')?.0.parse().ok()?, total.parse().ok()))
}

/// Removes what is left of downloads of the same file at other commits, unless one is under way.
fn remove_abandoned(blobs: &Path, ending: &str) {
    for entry in fs::read_dir(blobs).into_iter().flatten().flatten() {
        if entry.file_name().to_string_lossy().ends_with(ending)
            && let Ok(file) = File::open(entry.path())
            && FileExt::try_lock(&file).is_ok()
        {
            let _ = fs::remove_file(entry.path());
        }
    }
}
