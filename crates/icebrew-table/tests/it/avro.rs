//! Avro files in each codec, whole and damaged. The Avro reader alone never returns from some of these.

use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use arrow::compute::concat_batches;
use arrow::error::ArrowError;
use arrow_avro::compression::CompressionCodec::{self, Deflate, Snappy, ZStandard};
use arrow_avro::writer::WriterBuilder;
use arrow_avro::writer::format::AvroOcfFormat;
use icebrew_metadata::open_avro;
use icebrew_table::{Settings, Warehouse};

use crate::Fixture;

const CODECS: [Option<CompressionCodec>; 4] = [None, Some(Deflate), Some(Snappy), Some(ZStandard)];

fn nine_rows() -> RecordBatch {
    let names = StringArray::from_iter_values((0..9).map(|length| "a".repeat(length)));
    let columns: [ArrayRef; 2] = [Arc::new(Int64Array::from_iter_values(0..9)), Arc::new(names)];
    RecordBatch::try_from_iter(["id", "name"].into_iter().zip(columns)).unwrap()
}

/// A file with three rows in each block, and where each block starts.
fn written(rows: &RecordBatch, codec: Option<CompressionCodec>) -> (Vec<u8>, Vec<usize>) {
    let builder = WriterBuilder::new(rows.schema().as_ref().clone()).with_compression(codec);
    let mut writer = builder.build::<_, AvroOcfFormat>(Vec::new()).unwrap();
    (0..rows.num_rows()).step_by(3).for_each(|first| writer.write(&rows.slice(first, 3)).unwrap());
    let file = writer.into_inner();
    let sync = &file[file.len() - 16..];
    let starts = (16..file.len()).filter(|&at| file[..at].ends_with(sync)).collect();
    (file, starts)
}

fn read(file: &[u8], batch_size: usize) -> Result<Vec<RecordBatch>, ArrowError> {
    open_avro(file.to_vec().into(), batch_size)?.0.collect()
}

#[test]
fn whole_avro_files_read_alike_in_each_codec() {
    for codec in CODECS {
        let (file, starts) = written(&nine_rows(), codec);
        for batch_size in [1, 4, 100] {
            let batches = read(&file, batch_size).unwrap();
            assert!(batches.iter().all(|batch| batch.num_rows() < batch_size + 3), "{codec:?}");
            assert_eq!(concat_batches(&batches[0].schema(), &batches).unwrap().columns(), nine_rows().columns());
        }
        assert!(read(&file[..starts[0]], 100).unwrap().is_empty());
        assert!(read(&file[..file.len() - 1], 100).is_err());
    }
}

#[test]
fn an_avro_block_with_a_wrong_count_is_an_error_once_it_is_reached() {
    for codec in CODECS {
        let (whole, starts) = written(&nine_rows(), codec);
        // In zigzag: 0, 2, -3 and 4.
        for (block, count) in itertools::iproduct!(0..3, [0, 4, 5, 8]) {
            let mut file = whole.clone();
            file[starts[block]] = count;
            assert!(read(&file, 100).is_err(), "{codec:?}, block {block}, count {count}");
            let before = open_avro(file.into(), 1).unwrap().0.take_while(Result::is_ok).count();
            assert_eq!(before, block, "{codec:?}, count {count}");
        }
    }
}

#[test]
fn no_damaged_byte_of_an_avro_block_hangs_or_changes_the_number_of_rows() {
    for codec in CODECS {
        let (whole, starts) = written(&nine_rows(), codec);
        for (at, byte) in itertools::iproduct!(starts[0]..whole.len(), [0, 2, 0x7e, 0xff]) {
            let mut file = whole.clone();
            file[at] = byte;
            if let Ok(batches) = read(&file, 4) {
                assert_eq!(batches.iter().map(RecordBatch::num_rows).sum::<usize>(), 9, "{codec:?}, byte {at}");
            }
        }
        // One record in no bytes.
        assert!(read(&[&whole[..starts[0]], &[2, 0], &whole[whole.len() - 16..]].concat(), 4).is_err(), "{codec:?}");
    }
}

#[tokio::test]
async fn a_manifest_list_is_read_in_each_avro_codec_unless_it_is_damaged() {
    let fixture = Fixture::new();
    let inserts = (1..6).map(|n| format!(";\nINSERT INTO t.t VALUES ({n})"));
    fixture.script(&format!("CREATE TABLE t.t AS SELECT 0 AS n{}", inserts.collect::<String>())).await;
    let table = fixture.load("t.t").await;
    let path = table.snapshot().unwrap().manifest_list().strip_prefix("file://").unwrap();
    let manifests = read(&std::fs::read(path).unwrap(), 100).unwrap().remove(0);
    let count_with = async |file: &[u8]| {
        std::fs::write(path, file).unwrap();
        let warehouse = Warehouse::local(fixture.folder.path(), Settings::default()).unwrap();
        warehouse.sql("FROM t.t").await.unwrap().count().await.ok()
    };
    for codec in CODECS {
        let (mut file, starts) = written(&manifests, codec);
        assert_eq!(count_with(&file).await, Some(6), "{codec:?}");
        file[starts[0]] -= 2;
        assert_eq!(count_with(&file).await, None, "{codec:?}");
    }
}
