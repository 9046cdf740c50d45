//! Bearer tokens, known only by their hashes, and what each may do.

use std::fmt;
use std::sync::Arc;

use ferryline_protocol::text::{parse_toml, quoted};
use ferryline_protocol::{Error, Result, Terms};
use glob::Pattern;
use parking_lot::RwLock;
use serde::Deserialize;
use sha2::{Digest, Sha256};
use subtle::{ConditionallySelectable, ConstantTimeEq};

/// None implies another.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Read,
    Write,
    Branch,
    Merge,
    Consume,
    Admin,
}

/// What one token may do, and in whose name.
pub struct Grant {
    pub author: String,
    branches: Vec<Pattern>,
    actions: Vec<Action>,
}

impl Grant {
    pub fn allows(&self, action: Action) -> bool {
        self.actions.contains(&action)
    }

    /// As in git, a `*` matches `/` too.
    pub fn covers(&self, branch: &str) -> bool {
        self.branches.iter().any(|glob| glob.matches(branch))
    }

    pub fn covers_all(&self) -> bool {
        self.branches
            .iter()
            .any(|glob| matches!(glob.as_str(), "*" | "**"))
    }
}

/// The tokens that a [`Server`](super::Server) accepts. Clones share them.
#[derive(Clone)]
pub struct Tokens(Arc<RwLock<Known>>);

#[derive(Clone)]
struct Known(Vec<([u8; 32], Arc<Grant>)>);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TokensFile {
    #[serde(default)]
    token: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    author: String,
    sha256: String,
    branches: Vec<String>,
    actions: Vec<Action>,
}

const SHAPE: &str = "each [[token]] has an author, a sha256 in hex, branches (globs), and actions \
    (any of read, write, branch, merge, consume, admin)";

impl Tokens {
    /// Parses a tokens file: `[[token]]` tables with `author`, `sha256`, `branches` and `actions`.
    pub fn from_toml(text: &str) -> Result<Self> {
        // The parser quotes what it cannot place, which may be a token that was pasted by mistake.
        let file: TokensFile = parse_toml("tokens", text).map_err(|error| {
            let bare = Error::invalid("the tokens file is malformed").with_hint(SHAPE);
            (error.detail("line").into_iter())
                .fold(bare, |bare, line| bare.with("line", line.clone()))
        })?;
        let mut tokens = Known(Vec::new());
        for (number, entry) in (1..).zip(file.token) {
            tokens.add(entry).map_err(|error| {
                Error::invalid(format!("in token {number}: {}", error.message()))
                    .with_hint(error.hint())
            })?;
        }
        match tokens.0.is_empty() {
            true => Err(Error::invalid("the tokens file has no token").with_hint(SHAPE)),
            false => Ok(Self(Arc::new(tokens.into()))),
        }
    }

    /// Puts others in their place, for every request from now on.
    pub fn replace(&self, others: &Self) {
        let others = others.0.read().clone();
        *self.0.write() = others;
    }

    pub(super) fn grant(&self, token: &str) -> Option<Arc<Grant>> {
        self.0.read().grant(token)
    }
}

impl Known {
    fn add(&mut self, entry: Entry) -> Result<()> {
        let mut hash = [0; 32];
        if hex::decode_to_slice(&entry.sha256, &mut hash).is_err() {
            return Err(Error::invalid("sha256 is not 64 hex digits")
                .with_hint("give the token's hash, as `printf %s TOKEN | sha256sum` prints it"));
        }
        if hash == hash_of("") || self.0.iter().any(|(known, _)| *known == hash) {
            return Err(
                Error::invalid("sha256 is that of an empty token, or of an earlier one")
                    .with_hint("make a new token with `openssl rand -hex 32`"),
            );
        }
        let author = Some(entry.author.clone());
        Terms {
            author,
            ..Terms::default()
        }
        .check()?;
        let glob = |text: &String| {
            let malformed = |fault| format!("{} is no glob: {fault}", quoted(text));
            Pattern::new(text).map_err(|fault| Error::invalid(malformed(fault)))
        };
        let grant = Grant {
            branches: entry.branches.iter().map(glob).collect::<Result<_>>()?,
            author: entry.author,
            actions: entry.actions,
        };
        self.0.push((hash, Arc::new(grant)));
        Ok(())
    }

    /// It takes the same time whichever token matches, and however nearly.
    fn grant(&self, token: &str) -> Option<Arc<Grant>> {
        let (hash, mut found) = (hash_of(token), u32::MAX);
        for (position, (known, _)) in (0..).zip(&self.0) {
            found.conditional_assign(&position, known.ct_eq(&hash));
        }
        self.0.get(found as usize).map(|(_, grant)| grant.clone())
    }
}

fn hash_of(token: &str) -> [u8; 32] {
    Sha256::digest(token).into()
}

impl fmt::Debug for Tokens {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} tokens", self.0.read().0.len())
    }
}
