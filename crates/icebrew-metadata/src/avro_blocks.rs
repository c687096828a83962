//! Hands the blocks of an Avro file to the Avro reader, in a way that is safe and fast.
//!
//! The reader loops for ever on a damaged block that has bytes left after its last record. It also sets up a
//! decompressor for each block, which takes longer than all else in planning a scan when each entry of a manifest is
//! a block of its own, as PyIceberg writes them.

use std::io::{BufRead, Read};

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use arrow::error::ArrowError;
use arrow_avro::compression::CompressionCodec;
use arrow_avro::reader::{Reader, ReaderBuilder, read_header_info};
use arrow_avro::schema::AvroSchema;
use bytes::Bytes;
use flate2::{Decompress, FlushDecompress, Status};
use prost::encoding::{decode_varint, encode_varint};
use serde_json::Value;

use crate::avro::invalid;

type Result<T> = std::result::Result<T, ArrowError>;

/// Past this many bytes or records, a block is taken to be broken.
const LARGEST_BLOCK: usize = 1 << 30;
/// What each block tells the reader that it has. It is more than is ever asked for, so the reader takes bytes that are
/// left over for further records, and ends.
const ENDLESS: usize = u32::MAX as usize;

/// The records of a file. Each batch is decompressed only when it is asked for.
pub(crate) struct Batches {
    /// The file's own schema.
    pub(crate) schema: Value,
    /// In place of that one, where the reader cannot take it.
    reader_schema: Option<AvroSchema>,
    /// The header that the reader sees.
    header: Bytes,
    sync: [u8; 16],
    codec: Option<CompressionCodec>,
    /// The blocks that are yet to be read.
    rest: Bytes,
    batch_size: usize,
}

impl Batches {
    /// A batch is made of whole blocks, and ends once it has `batch_size` records.
    pub(crate) fn new(mut content: Bytes, batch_size: usize) -> Result<Self> {
        let info = read_header_info(&*content)?;
        let (text, sync, codec) = (info.writer_schema()?.json_string, info.sync(), info.compression()?);
        if !content.ends_with(&sync) {
            return Err(invalid("the file is cut short"));
        }
        let own = content.split_to(info.header_len() as usize);
        let header = if codec == Some(CompressionCodec::Deflate) { plain_header(&text, &sync).into() } else { own };
        let mut schema: Value = serde_json::from_str(&text).map_err(invalid)?;
        let reader_schema = remove_empty_records(&mut schema).then(|| AvroSchema::new(schema.to_string()));
        Ok(Self { schema, reader_schema, header, sync, codec, rest: content, batch_size })
    }

    pub(crate) fn columns(&self) -> Result<SchemaRef> {
        Ok(self.reader(&self.header[..], 1)?.schema())
    }

    fn reader<R: BufRead>(&self, file: R, batch_size: usize) -> Result<Reader<R>> {
        let builder = ReaderBuilder::new().with_batch_size(batch_size);
        self.reader_schema.clone().into_iter().fold(builder, ReaderBuilder::with_reader_schema).build(file)
    }

    /// The next block's number of records, and its bytes.
    fn take_block(&mut self) -> Result<(usize, Bytes)> {
        let mut length = || match decode_varint(&mut self.rest).map_err(invalid)? {
            zigzag if zigzag % 2 == 0 && zigzag / 2 < LARGEST_BLOCK as u64 => Ok(zigzag as usize / 2),
            _ => Err(invalid("a block has a wrong count or size")),
        };
        let (count, size) = (length()?, length()?);
        if !self.rest.get(size..).is_some_and(|after| after.starts_with(&self.sync)) {
            return Err(invalid("a block is cut short"));
        }
        Ok((count, self.rest.split_to(size + self.sync.len()).slice(..size)))
    }

    /// The next blocks as one.
    fn take_joined(&mut self) -> Result<(usize, Vec<u8>)> {
        let (mut count, mut joined, mut inflater) = (0, Vec::new(), None);
        loop {
            let (own, block) = self.take_block()?;
            count += own;
            match self.codec {
                Some(CompressionCodec::Deflate) => {
                    joined.extend_from_slice(inflater.get_or_insert_with(Inflater::new).inflate(&block)?);
                }
                // Frames of zstd may follow one another.
                None | Some(CompressionCodec::ZStandard) => joined.extend_from_slice(&block),
                // The reader would panic where a snappy block has no room for its checksum.
                Some(_) if block.len() < size_of::<u32>() => return Err(invalid("a block is cut short")),
                Some(_) => return Ok((count, block.to_vec())),
            }
            if self.rest.is_empty() || count >= self.batch_size.min(LARGEST_BLOCK) {
                return Ok((count, joined));
            }
        }
    }

    fn take_batch(&mut self) -> Result<RecordBatch> {
        let (count, block) = self.take_joined()?;
        let mut lengths = Vec::new();
        [ENDLESS, block.len()].into_iter().for_each(|length| put_length(length, &mut lengths));
        let file = self.header[..].chain(&lengths[..]).chain(&block[..]).chain(&self.sync[..]);
        let mut reader = self.reader(file, count.max(1))?;
        let batch = reader.next().transpose()?.unwrap_or_else(|| RecordBatch::new_empty(reader.schema()));
        if batch.num_rows() != count || reader.next().is_some() {
            return Err(invalid("its records are damaged"));
        }
        Ok(batch)
    }
}

impl Iterator for Batches {
    type Item = Result<RecordBatch>;

    fn next(&mut self) -> Option<Self::Item> {
        (!self.rest.is_empty()).then(|| self.take_batch().inspect_err(|_| self.rest.clear()))
    }
}

struct Inflater {
    state: Decompress,
    room: Vec<u8>,
}

impl Inflater {
    fn new() -> Self {
        Self { state: Decompress::new(false), room: vec![0; 1 << 16] }
    }

    fn inflate(&mut self, block: &[u8]) -> Result<&[u8]> {
        loop {
            self.state.reset(false);
            let status = self.state.decompress(block, &mut self.room, FlushDecompress::Finish).map_err(invalid)?;
            match (status, self.state.total_out() as usize) {
                (Status::StreamEnd, size) => return Ok(&self.room[..size]),
                (_, size) if size == self.room.len() && size < LARGEST_BLOCK => self.room.resize(4 * size, 0),
                _ => return Err(invalid("a block is cut short, or too large")),
            }
        }
    }
}

/// That of a file with no compression.
fn plain_header(schema: &str, sync: &[u8; 16]) -> Vec<u8> {
    let mut header = b"Obj\x01".to_vec();
    // It holds a map of one entry, which a count of 0 ends.
    for (length, bytes) in [(1, &[][..]), (11, b"avro.schema"), (schema.len(), schema.as_bytes()), (0, sync)] {
        put_length(length, &mut header);
        header.extend(bytes);
    }
    header
}

fn put_length(length: usize, out: &mut Vec<u8>) {
    encode_varint((length as u64) << 1, out);
}

/// The reader fails on a record without fields, such as the partition of an unpartitioned file.
fn remove_empty_records(record: &mut Value) -> bool {
    if let Some(items) = record.get_mut("items") {
        return remove_empty_records(items);
    }
    let Some(fields) = record.get_mut("fields").and_then(Value::as_array_mut) else { return false };
    let before = fields.len();
    fields.retain(|field| !field["type"]["fields"].as_array().is_some_and(Vec::is_empty));
    let mut removed = fields.len() < before;
    for field_type in fields.iter_mut().filter_map(|field| field.get_mut("type")) {
        removed |= remove_empty_records(field_type);
    }
    removed
}
