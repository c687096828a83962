//! A token for the rows of some files, which changes with every write and survives compaction.
//!
//! It is a sum over files. A file counts with a hash of its name, unless its name ends in a token: compaction names
//! its last file so that the new files add up to the old ones.

use std::iter::Sum;
use std::ops::{Add, Sub};

use icebrew_core::Fingerprint;
use serde::{Deserialize, Serialize};

use crate::LiveFile;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ContentToken(u64);

const MARK: &str = "-rows-";

impl ContentToken {
    /// Of a data file without deletes.
    pub fn of_path(path: &str) -> Self {
        let inherited = path.strip_suffix(".parquet").and_then(|stem| stem.rsplit_once(MARK));
        let inherited = inherited.filter(|(_, token)| token.len() == 16);
        Self(
            inherited
                .and_then(|(_, token)| u64::from_str_radix(token, 16).ok())
                .unwrap_or_else(|| Fingerprint::of(&path).short()),
        )
    }

    /// What to put before `.parquet` in a file's name to give it this token.
    pub fn file_suffix(self) -> String {
        format!("{MARK}{:016x}", self.0)
    }
}

impl LiveFile {
    pub fn token(&self) -> ContentToken {
        let path = self.entry.path();
        let deletes = self.deletes.iter().map(|delete| ContentToken(Fingerprint::of(&(path, delete.path())).short()));
        ContentToken::of_path(path) + deletes.sum()
    }
}

impl Add for ContentToken {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0.wrapping_add(other.0))
    }
}

impl Sub for ContentToken {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0.wrapping_sub(other.0))
    }
}

impl Sum for ContentToken {
    fn sum<I: Iterator<Item = Self>>(tokens: I) -> Self {
        tokens.fold(Self::default(), Add::add)
    }
}
