//! Output files that appear complete or not at all.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

/// A file that is written but not yet in its place. Dropping it leaves the place as it was.
pub struct WholeFile {
    temporary: NamedTempFile,
    path: PathBuf,
}

impl WholeFile {
    pub fn prepare(path: &Path, fill: impl FnOnce(&mut BufWriter<&File>) -> Result<()>) -> Result<WholeFile> {
        let prepare = || {
            // Replace what a link points to, not the link.
            let path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
            let existing = fs::metadata(&path).ok();
            ensure!(existing.as_ref().is_none_or(|found| found.is_file()), "it is not a regular file");
            let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
            ensure!(folder.is_dir(), "there is no folder {}", folder.display());

            let mut builder = tempfile::Builder::new();
            #[cfg(unix)]
            builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
            let temporary = builder.prefix(".vonnx-").tempfile_in(folder)?;
            if let Some(existing) = existing {
                temporary.as_file().set_permissions(existing.permissions())?;
            }
            let mut writer = BufWriter::new(temporary.as_file());
            fill(&mut writer)?;
            writer.flush()?;
            drop(writer);
            temporary.as_file().sync_all()?;
            Ok(WholeFile { temporary, path })
        };
        prepare().with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn commit(self) -> Result<()> {
        let persisted = self.temporary.persist(&self.path).map_err(|failure| failure.error);
        persisted.map(drop).with_context(|| format!("cannot write {}", self.path.display()))
    }
}
