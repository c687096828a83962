//! Reads any data file: with deletes, in any format, or with each row's place in its file.

use std::fmt;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions, UInt32Array, UInt64Array};
use arrow::compute::filter_record_batch;
use arrow::datatypes::SchemaRef;
use datafusion::common::stats::{Precision, Statistics};
use datafusion::datasource::source::{DataSource, DataSourceExec};
use datafusion::error::Result as QueryResult;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::{EquivalenceProperties, Partitioning};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayFormatType, ExecutionPlan};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use icebrew_io::Storage;

use super::deletes::{Deleted, SharedDeletes};
use super::formats::{self, Chunk, Wanted};
use super::{Request, Scan, StoredFile};
use crate::{Result, external};

/// Some of a file's row groups.
#[derive(Clone, Debug)]
struct Piece {
    number: u32,
    file: Arc<StoredFile>,
    share: Option<(usize, usize)>,
}

#[derive(Clone, Copy, Debug)]
enum Output {
    Wanted(usize),
    FileNumber,
    Position,
}

#[derive(Debug)]
struct Reader {
    storage: Storage,
    schema: SchemaRef,
    outputs: Vec<Output>,
    wanted: Wanted,
    shared: SharedDeletes,
}

#[derive(Debug)]
struct GeneralSource {
    reader: Arc<Reader>,
    partitions: Vec<Vec<Piece>>,
}

impl Scan {
    /// Each file comes with the number that its rows are to carry.
    pub(super) fn plan_general(
        &self,
        files: Vec<(u32, StoredFile)>,
        request: &Request,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let (fields, mut wanted) =
            (self.schema.as_struct().fields(), Wanted { filter: request.filter.clone(), ..Wanted::default() });
        let mut output = |&position: &usize| match position.checked_sub(fields.len()) {
            None => {
                wanted.columns.push((Arc::clone(&fields[position]), self.columns.field(position).data_type().clone()));
                Output::Wanted(wanted.columns.len() - 1)
            }
            Some(0) => Output::FileNumber,
            Some(_) => Output::Position,
        };
        let outputs = request.projection.iter().map(&mut output).collect();
        let schema = Arc::new(self.columns.project(&request.projection)?);
        let reader = Reader {
            storage: self.engine.storage().clone(),
            schema,
            outputs,
            wanted,
            shared: SharedDeletes::default(),
        };

        let fair_share =
            files.iter().map(|(_, file)| file.rows).sum::<u64>().div_ceil(request.partitions as u64).max(1 << 16);
        let mut partitions = vec![(0, Vec::new()); request.partitions];
        for (number, file) in files {
            let (shares, file) = (file.rows.div_ceil(fair_share).max(1), Arc::new(file));
            for share in 0..shares {
                let Some((rows, pieces)) = partitions.iter_mut().min_by_key(|(rows, _)| *rows) else { continue };
                *rows += file.rows / shares;
                pieces.push(Piece { number, file: Arc::clone(&file), share: Some((share as usize, shares as usize)) });
            }
        }
        let partitions = partitions.into_iter().map(|(_, pieces)| pieces).filter(|pieces| !pieces.is_empty()).collect();
        Ok(DataSourceExec::from_data_source(GeneralSource { reader: Arc::new(reader), partitions }))
    }
}

impl Reader {
    async fn read(self: Arc<Self>, piece: Piece) -> Result<impl Stream<Item = Result<RecordBatch>>> {
        let deleted = Deleted::load(&self.storage, &piece.file, &self.shared).await?;
        let mut wanted = Wanted { share: piece.share, ..self.wanted.clone() };
        wanted.columns.extend(deleted.key_columns()?);
        let chunks = formats::read(&self.storage, &piece.file, &wanted).await?;
        Ok(chunks.map(move |chunk| {
            let Chunk { positions, columns } = chunk?;
            let rows = (positions.end - positions.start) as usize;
            let output = |output: &Output| -> ArrayRef {
                match output {
                    Output::Wanted(position) => Arc::clone(&columns[*position]),
                    Output::FileNumber => Arc::new(UInt32Array::from_value(piece.number, rows)),
                    Output::Position => Arc::new(UInt64Array::from_iter_values(positions.clone())),
                }
            };
            let options = RecordBatchOptions::new().with_row_count(Some(rows));
            let batch = RecordBatch::try_new_with_options(
                Arc::clone(&self.schema),
                self.outputs.iter().map(output).collect(),
                &options,
            )?;
            Ok(match deleted.survivors(&positions, &columns[self.wanted.columns.len()..])? {
                Some(left) => filter_record_batch(&batch, &left)?,
                None => batch,
            })
        }))
    }
}

impl DataSource for GeneralSource {
    fn open(&self, partition: usize, _: Arc<TaskContext>) -> QueryResult<SendableRecordBatchStream> {
        let reader = Arc::clone(&self.reader);
        let files = stream::iter(self.partitions[partition].clone()).then(move |piece| Arc::clone(&reader).read(piece));
        Ok(Box::pin(RecordBatchStreamAdapter::new(
            Arc::clone(&self.reader.schema),
            files.try_flatten().map_err(external),
        )))
    }

    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        let files = || self.partitions.iter().flatten().filter(|piece| piece.share.is_none_or(|(share, _)| share == 0));
        let deletes: usize = files().map(|piece| piece.file.deletes().len()).sum();
        write!(f, "iceberg_files={}, deletes={deletes}", files().count())
    }

    fn output_partitioning(&self) -> Partitioning {
        Partitioning::UnknownPartitioning(self.partitions.len())
    }

    fn eq_properties(&self) -> EquivalenceProperties {
        EquivalenceProperties::new(Arc::clone(&self.reader.schema))
    }

    fn partition_statistics(&self, partition: Option<usize>) -> QueryResult<Arc<Statistics>> {
        let pieces = partition.map_or(&self.partitions[..], |partition| &self.partitions[partition..=partition]);
        let rows = pieces.iter().flatten().map(|piece| piece.file.rows as usize / piece.share.map_or(1, |(_, of)| of));
        Ok(Arc::new(Statistics::new_unknown(&self.reader.schema).with_num_rows(Precision::Inexact(rows.sum()))))
    }

    fn with_fetch(&self, _: Option<usize>) -> Option<Arc<dyn DataSource>> {
        None
    }

    fn fetch(&self) -> Option<usize> {
        None
    }

    fn try_swapping_with_projection(&self, _: &ProjectionExprs) -> QueryResult<Option<Arc<dyn DataSource>>> {
        Ok(None)
    }
}
