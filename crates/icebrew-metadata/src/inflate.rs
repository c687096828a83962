//! Unpacks a deflated Avro file in one go.
//!
//! PyIceberg puts each entry of a manifest in a block of its own, and the Avro reader sets up a decompressor for each
//! block, which takes longer than all else in planning a scan.

use arrow::error::ArrowError;
use flate2::{Decompress, FlushDecompress, Status};
use prost::encoding::{decode_varint, encode_varint};

use crate::avro::invalid;

/// Past this many bytes, a block is taken to be broken.
const LARGEST_BLOCK: usize = 1 << 30;

/// An uncompressed Avro file with the records of `blocks`, which are what follows a deflated file's header.
pub(crate) fn plain_file(schema: &str, sync: &[u8; 16], mut blocks: &[u8]) -> Result<Vec<u8>, ArrowError> {
    let (mut decompressor, mut room, mut records, mut count) =
        (Decompress::new(false), vec![0; 1 << 16], Vec::new(), 0u64);
    while !blocks.is_empty() {
        let mut length = || decode_varint(&mut blocks).map(|zigzag| zigzag >> 1).map_err(invalid);
        count = count.saturating_add(length()?);
        let size = length()? as usize;
        let split = blocks.split_at_checked(size).and_then(|(block, rest)| Some((block, rest.strip_prefix(sync)?)));
        let (block, rest) = split.ok_or_else(|| invalid("a block is cut short"))?;
        loop {
            decompressor.reset(false);
            let status = decompressor.decompress(block, &mut room, FlushDecompress::Finish).map_err(invalid)?;
            match (status, decompressor.total_out() as usize) {
                (Status::StreamEnd, size) => break records.extend_from_slice(&room[..size]),
                (_, size) if size == room.len() && size < LARGEST_BLOCK => room.resize(4 * size, 0),
                _ => return Err(invalid("a block is cut short, or too large")),
            }
        }
        blocks = rest;
    }
    let mut file = b"Obj\x01".to_vec();
    // The header is a map of one entry, which a count of 0 ends.
    for (length, bytes) in [(1, &[][..]), (11, b"avro.schema"), (schema.len() as u64, schema.as_bytes()), (0, sync)] {
        encode_varint(length << 1, &mut file);
        file.extend(bytes);
    }
    if count > 0 {
        [count, records.len() as u64].into_iter().for_each(|length| encode_varint(length << 1, &mut file));
        file.extend_from_slice(&records);
        file.extend(sync);
    }
    Ok(file)
}
