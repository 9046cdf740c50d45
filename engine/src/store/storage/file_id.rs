//! The name of a data file: a nonce, and the checksum of its bytes.

use std::fmt;

use ferryline_protocol::Checksum;
use object_store::path::Path;

/// A fragment's identity. Lance's fragment ids collide between branches; these never do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct FileId {
    /// Its lowest byte is the [`level`](Self::level).
    pub nonce: u64,
    pub checksum: Checksum,
}

impl FileId {
    /// 0 if a write made the file, and 1 if a small compaction or checkpoint did. A large one makes a
    /// file with origins, whose level is higher than any of theirs.
    pub fn level(self) -> u8 {
        self.nonce as u8
    }

    pub fn is_original(self) -> bool {
        self.level() == 0
    }

    pub fn has_origins(self) -> bool {
        self.level() > 1
    }

    /// From a file's name, which may go on after a hyphen.
    pub fn parse(name: &str) -> Option<Self> {
        let (nonce, checksum) = name
            .strip_suffix(".lance")?
            .split('-')
            .next()?
            .split_at_checked(16)?;
        Some(Self {
            nonce: u64::from_str_radix(nonce, 16).ok()?,
            checksum: checksum.parse().ok()?,
        })
    }
}

impl fmt::Display for FileId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}{}.lance", self.nonce, self.checksum)
    }
}

/// The checksum that ends the name of every data file and deletion file.
pub fn checksum_in_name(path: &Path) -> Option<Checksum> {
    let name = path.filename()?;
    if let Some(stem) = name.strip_suffix(".bin") {
        return stem.rsplit('-').next()?.parse().ok().map(Checksum);
    }
    FileId::parse(name).map(|id| id.checksum)
}
