//! A file that a command writes, which appears whole or not at all.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use ferryline::{Error, Result};
use tempfile::TempPath;

pub struct OutputFile<'a> {
    path: &'a Path,
    file: BufWriter<File>,
    /// `None` for a device or a pipe, which is written to and never replaced.
    draft: Option<TempPath>,
}

impl<'a> OutputFile<'a> {
    pub fn new(path: &'a Path) -> Result<Self> {
        let open = || {
            if path.metadata().is_ok_and(|found| !found.is_file()) {
                return Ok((File::create(path)?, None));
            }
            let folder = path.parent().filter(|parent| *parent != Path::new(""));
            // Made like any other file, and not with the private mode of a temporary one.
            let draft = tempfile::Builder::new()
                .make_in(folder.unwrap_or(Path::new(".")), |path| {
                    File::create_new(path)
                });
            let (file, draft) = draft?.into_parts();
            Ok((file, Some(draft)))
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
        let persisted = self.draft.map_or(Ok(()), |draft| draft.persist(self.path));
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

fn unwritable(path: &Path, fault: &std::io::Error) -> Error {
    Error::invalid(format!("cannot write {}: {}", path.display(), fault.kind()))
        .with_hint("give a file in a folder that exists and has room")
}
