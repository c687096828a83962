//! Arrow batches from other libraries as rows to query, and rows for them to read.

use std::sync::{Arc, Mutex, PoisonError};

use arrow::array::{RecordBatch, RecordBatchOptions, RecordBatchReader};
use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::catalog::streaming::StreamingTable;
use datafusion::common::exec_datafusion_err;
use datafusion::error::DataFusionError;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::stream::{RecordBatchReceiverStreamBuilder, RecordBatchStreamAdapter};
use datafusion::physical_plan::streaming::PartitionStream;
use datafusion::prelude::DataFrame;
use futures::StreamExt;

use crate::{Engine, Result};

pub type BatchReader = Box<dyn RecordBatchReader + Send>;
type Reopen = dyn Fn() -> Result<BatchReader, DataFusionError> + Send + Sync;

impl Engine {
    /// A second scan of the rows is an error.
    pub fn read_stream(&self, batches: BatchReader) -> Result<DataFrame> {
        self.read_reopening(batches, || Err(exec_datafusion_err!("a stream can be read only once")))
    }

    /// The first scan reads `batches`, and each later one what `reopen` gives. Both may block.
    pub fn read_reopening(
        &self,
        batches: BatchReader,
        reopen: impl Fn() -> Result<BatchReader, DataFusionError> + Send + Sync + 'static,
    ) -> Result<DataFrame> {
        let stream =
            BatchStream { schema: batches.schema(), first: Mutex::new(Some(batches)), reopen: Arc::new(reopen) };
        let table = StreamingTable::try_new(Arc::clone(&stream.schema), vec![Arc::new(stream)])?;
        Ok(self.session().read_table(Arc::new(table))?)
    }
}

/// The rows with plain strings and bytes in place of views, which PyArrow can neither sort nor filter.
pub fn without_views(rows: SendableRecordBatchStream) -> SendableRecordBatchStream {
    fn plain(field: &FieldRef) -> FieldRef {
        let data_type = match field.data_type() {
            DataType::Utf8View => DataType::Utf8,
            DataType::BinaryView => DataType::Binary,
            DataType::List(element) => DataType::List(plain(element)),
            DataType::LargeList(element) => DataType::LargeList(plain(element)),
            DataType::Map(entry, is_sorted) => DataType::Map(plain(entry), *is_sorted),
            DataType::Struct(members) => DataType::Struct(members.iter().map(plain).collect()),
            DataType::Dictionary(key, value) if **value == DataType::Utf8View => {
                DataType::Dictionary(key.clone(), DataType::Utf8.into())
            }
            other => other.clone(),
        };
        Arc::new(Field::clone(field).with_data_type(data_type))
    }
    let schema = Arc::new(Schema::new(rows.schema().fields().iter().map(plain).collect::<Vec<_>>()));
    let wanted = Arc::clone(&schema);
    let convert = move |batch: Result<RecordBatch, DataFusionError>| {
        let batch = batch?;
        let columns = batch
            .columns()
            .iter()
            .zip(wanted.fields())
            .map(|(values, field)| arrow::compute::cast(values, field.data_type()));
        let length = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
        Ok(RecordBatch::try_new_with_options(Arc::clone(&wanted), columns.collect::<Result<_, _>>()?, &length)?)
    };
    Box::pin(RecordBatchStreamAdapter::new(schema, rows.map(convert)))
}

struct BatchStream {
    schema: SchemaRef,
    first: Mutex<Option<BatchReader>>,
    reopen: Arc<Reopen>,
}

impl std::fmt::Debug for BatchStream {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a stream")
    }
}

impl PartitionStream for BatchStream {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    fn execute(&self, _: Arc<TaskContext>) -> SendableRecordBatchStream {
        /// A frame may be one huge batch, which one core would have to take whole.
        const MOST_ROWS: usize = 65_536;
        let mut stream = RecordBatchReceiverStreamBuilder::new(Arc::clone(&self.schema), 2);
        let first = self.first.lock().unwrap_or_else(PoisonError::into_inner).take();
        let (reopen, out) = (Arc::clone(&self.reopen), stream.tx());
        stream.spawn_blocking(move || {
            for batch in first.map_or_else(&*reopen, Ok)? {
                let batch = batch?;
                for start in (0..batch.num_rows()).step_by(MOST_ROWS) {
                    if out.blocking_send(Ok(batch.slice(start, MOST_ROWS.min(batch.num_rows() - start)))).is_err() {
                        return Ok(());
                    }
                }
            }
            Ok(())
        });
        stream.build()
    }
}
