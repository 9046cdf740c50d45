//! A file that a command writes, which appears whole or not at all.

use std::fs::{File, Metadata};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use ferryline::{Error, Result};
use tempfile::TempPath;

pub struct OutputFile<'a> {
    path: &'a Path,
    file: BufWriter<File>,
    /// The draft, and the file that it is to replace. A device or a pipe is written to directly.
    draft: Option<(TempPath, PathBuf)>,
}

impl<'a> OutputFile<'a> {
    pub fn new(path: &'a Path) -> Result<Self> {
        let open = || {
            let existing = path.metadata().ok();
            if is_descriptor(path) || existing.as_ref().is_some_and(|found| !found.is_file()) {
                return Ok((File::options().append(true).open(path)?, None));
            }
            let target = behind_links(path)?;
            let (file, draft) = draft_beside(&target, existing)?;
            Ok((file, Some((draft, target))))
        };
        let (file, draft) = open().map_err(|fault| unwritable(path, &fault))?;
        Ok(Self {
            path,
            file: BufWriter::new(file),
            draft,
        })
    }

    pub fn failed(&self, fault: &std::io::Error) -> Error {
        unwritable(self.path, fault)
    }

    pub fn finish(mut self) -> Result<()> {
        self.file.flush().map_err(|fault| self.failed(&fault))?;
        let persisted = self
            .draft
            .map_or(Ok(()), |(draft, target)| draft.persist(target));
        persisted.map_err(|fault| unwritable(self.path, &fault.error))
    }
}

impl Write for OutputFile<'_> {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        self.file.flush()
    }
}

/// Such a path may lead to a file that the shell has opened, and that must not be swapped.
fn is_descriptor(path: &Path) -> bool {
    let names = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc/self/fd"];
    names.iter().any(|name| path.starts_with(name))
}

/// The file that a path leads to, which need not exist yet.
fn behind_links(path: &Path) -> std::io::Result<PathBuf> {
    const MAX_LINKS: usize = 40;
    let mut path = std::path::absolute(path)?;
    for _ in 0..MAX_LINKS {
        let Ok(target) = path.read_link() else {
            return Ok(path);
        };
        path.pop();
        path.push(target);
    }
    Err(std::io::ErrorKind::InvalidInput.into())
}

/// An empty file that nobody can read who cannot read the `existing` one.
fn draft_beside(target: &Path, existing: Option<Metadata>) -> std::io::Result<(File, TempPath)> {
    let (drafts, folder) = (tempfile::Builder::new(), target.parent().unwrap_or(target));
    let Some(existing) = existing else {
        // Made like any other file, and not with the private mode of a temporary one.
        return Ok(drafts
            .make_in(folder, |path| File::create_new(path))?
            .into_parts());
    };
    let (file, draft) = drafts.tempfile_in(folder)?.into_parts();
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, fchown};
        // Only root may give a file away, and its group is what others' access rests on.
        fchown(&file, Some(existing.uid()), None).ok();
        fchown(&file, None, Some(existing.gid()))?;
    }
    file.set_permissions(existing.permissions())?;
    Ok((file, draft))
}

fn unwritable(path: &Path, fault: &std::io::Error) -> Error {
    Error::invalid(format!("cannot write {}: {}", path.display(), fault.kind()))
        .with_hint("give a file in a folder that exists and has room")
}
