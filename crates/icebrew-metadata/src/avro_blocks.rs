//! Joins the blocks of a plain or deflated Avro file into one record.
//!
//! PyIceberg puts each entry of a manifest in a block of its own, and the Avro reader sets up a decompressor for each
//! block, which takes longer than all else in planning a scan. The reader also loops for ever on a damaged block that has
//! bytes left after its last record.

use arrow::error::ArrowError;
use flate2::{Decompress, FlushDecompress, Status};
use prost::encoding::{decode_varint, encode_varint};

use crate::avro::invalid;

/// Past this many bytes, a block is taken to be broken.
const LARGEST_BLOCK: usize = 1 << 30;

/// An uncompressed Avro file of one record: the list of all in `blocks`, which follow a file's header, and then `sync`.
/// That comes out as it went in only if the list took just the bytes that it has.
pub(crate) fn as_one_record(
    schema: &str,
    sync: &[u8; 16],
    mut blocks: &[u8],
    is_deflated: bool,
) -> Result<Vec<u8>, ArrowError> {
    let (mut decompressor, mut room, mut records, mut count) =
        (Decompress::new(false), vec![0; 1 << 16], Vec::new(), 0u64);
    while !blocks.is_empty() {
        let mut length = || decode_varint(&mut blocks).map(|zigzag| zigzag >> 1).map_err(invalid);
        count = count.saturating_add(length()?);
        let size = length()? as usize;
        let split = blocks.split_at_checked(size).and_then(|(block, rest)| Some((block, rest.strip_prefix(sync)?)));
        let (block, rest) = split.ok_or_else(|| invalid("a block is cut short"))?;
        blocks = rest;
        if !is_deflated {
            records.extend_from_slice(block);
            continue;
        }
        loop {
            decompressor.reset(false);
            let status = decompressor.decompress(block, &mut room, FlushDecompress::Finish).map_err(invalid)?;
            match (status, decompressor.total_out() as usize) {
                (Status::StreamEnd, size) => break records.extend_from_slice(&room[..size]),
                (_, size) if size == room.len() && size < LARGEST_BLOCK => room.resize(4 * size, 0),
                _ => return Err(invalid("a block is cut short, or too large")),
            }
        }
    }
    let schema = format!(
        r#"{{"type": "record", "name": "icebrew_file", "fields": [
            {{"name": "records", "type": {{"type": "array", "items": {schema}}}}},
            {{"name": "end", "type": {{"type": "fixed", "name": "icebrew_end", "size": 16}}}}]}}"#
    );
    if count > records.len() as u64 {
        return Err(invalid("a block has a wrong count"));
    }
    let mut start = Vec::new();
    if count > 0 {
        encode_varint(count << 1, &mut start);
    }
    let record = [&start[..], &records, &[0], sync];
    let mut file = b"Obj\x01".to_vec();
    // The header is a map of one entry, which a count of 0 ends.
    for (length, bytes) in [(1, &[][..]), (11, b"avro.schema"), (schema.len() as u64, schema.as_bytes()), (0, sync)] {
        encode_varint(length << 1, &mut file);
        file.extend(bytes);
    }
    [1, record.iter().map(|part| part.len() as u64).sum()]
        .into_iter()
        .for_each(|length| encode_varint(length << 1, &mut file));
    record.into_iter().chain([&sync[..]]).for_each(|part| file.extend_from_slice(part));
    Ok(file)
}
