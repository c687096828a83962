//! The table properties that steer writing.

use std::fmt;
use std::num::NonZero;
use std::str::FromStr;

use iceberg::spec::FormatVersion;
use icebrew_metadata::Table;
use parquet::basic::Compression;
use serde::{Deserialize, Serialize};

use crate::Result;

const CODEC: &str = "write.parquet.compression-codec";
const DEFAULT_FILE_SIZE: u64 = 512 << 20;

/// How Parquet files are compressed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Codec {
    #[default]
    Zstd,
    Snappy,
    Gzip,
    Brotli,
    Lz4,
    #[serde(alias = "none")]
    Uncompressed,
}

impl Codec {
    /// The table property that sets it.
    pub fn property(self) -> (String, String) {
        (CODEC.to_owned(), self.to_string())
    }
}

impl FromStr for Codec {
    type Err = serde::de::value::Error;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        Self::deserialize(serde::de::value::StrDeserializer::new(&name.to_lowercase()))
    }
}

impl fmt::Display for Codec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct FileSettings {
    codec: Codec,
    level: Option<u8>,
    pub(crate) target_size: u64,
}

impl FileSettings {
    pub(crate) fn of(table: &Table) -> Result<Self> {
        let settings = Self {
            codec: table.property(CODEC)?.unwrap_or_default(),
            level: table.property("write.parquet.compression-level")?,
            target_size: table.property("write.target-file-size-bytes")?.map_or(DEFAULT_FILE_SIZE, NonZero::get),
        };
        settings.compression().map(|_| settings)
    }

    pub(super) fn compression(self) -> Result<Compression> {
        fn level<L: Default, N: From<u8>>(level: Option<u8>, new: fn(N) -> parquet::errors::Result<L>) -> Result<L> {
            Ok(level.map(|level| new(level.into())).transpose()?.unwrap_or_default())
        }
        Ok(match self.codec {
            Codec::Zstd => Compression::ZSTD(level(self.level, parquet::basic::ZstdLevel::try_new)?),
            Codec::Gzip => Compression::GZIP(level(self.level, parquet::basic::GzipLevel::try_new)?),
            Codec::Brotli => Compression::BROTLI(level(self.level, parquet::basic::BrotliLevel::try_new)?),
            Codec::Snappy => Compression::SNAPPY,
            Codec::Lz4 => Compression::LZ4_RAW,
            Codec::Uncompressed => Compression::UNCOMPRESSED,
        })
    }
}

/// How a statement removes rows from a file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum RowMode {
    MergeOnRead,
    CopyOnWrite,
}

impl FromStr for RowMode {
    type Err = ();

    fn from_str(name: &str) -> Result<Self, ()> {
        match name {
            "merge-on-read" => Ok(Self::MergeOnRead),
            "copy-on-write" => Ok(Self::CopyOnWrite),
            _ => Err(()),
        }
    }
}

impl RowMode {
    /// `verb` is `delete`, `update` or `merge`.
    pub(crate) fn of(table: &Table, verb: &str) -> Result<Self> {
        let mode = table.property(&format!("write.{verb}.mode"))?.unwrap_or(Self::MergeOnRead);
        Ok(if table.metadata().format_version() == FormatVersion::V1 { Self::CopyOnWrite } else { mode })
    }
}

/// Fails on a property that a later write would fail on.
pub(crate) fn check_properties(table: &Table) -> Result<()> {
    FileSettings::of(table)?;
    table.expirable(Default::default())?;
    ["delete", "update", "merge"].iter().try_for_each(|verb| RowMode::of(table, verb).map(drop))
}
