//! Replies of tasks as rows, so that one shuffle can carry the rows of many tables.

use std::sync::{Arc, LazyLock};

use arrow::array::{ArrayRef, AsArray, LargeBinaryArray, RecordBatch, UInt64Array};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{DataType, Field, Schema, SchemaRef, UInt64Type};
use arrow::ipc::reader::StreamDecoder;
use arrow::ipc::writer::StreamWriter;
use datafusion::common::tree_node::TreeNode;
use datafusion::execution::SendableRecordBatchStream;
use datafusion::physical_expr::expressions::Column;
use datafusion::physical_expr::{Partitioning, PhysicalExpr};
use datafusion::physical_plan::repartition::{BatchPartitioner, RepartitionExec};
use datafusion::prelude::SessionConfig;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Plan, unsendable};
use crate::{Result, bytes_in};

const ADDRESS: &str = "address";

pub struct Packet<H> {
    pub head: H,
    pub rows: Option<RecordBatch>,
}

pub(super) fn schema() -> SchemaRef {
    static SCHEMA: LazyLock<SchemaRef> = LazyLock::new(|| {
        let bytes = |name| Field::new(name, DataType::LargeBinary, false);
        Schema::new(vec![Field::new(ADDRESS, DataType::UInt64, false), bytes("head"), bytes("rows")]).into()
    });
    Arc::clone(&SCHEMA)
}

pub(super) fn encode(address: u64, head: &impl Serialize, rows: Option<&RecordBatch>) -> Result<RecordBatch> {
    let mut encoded = Vec::new();
    if let Some(rows) = rows {
        encoded.reserve(bytes_in(rows) + (16 << 10));
        let mut writer = StreamWriter::try_new(&mut encoded, rows.schema_ref())?;
        writer.write(rows)?;
        writer.finish()?;
    }
    let cell = |bytes: Vec<u8>| -> ArrayRef {
        Arc::new(LargeBinaryArray::new(OffsetBuffer::from_lengths([bytes.len()]), bytes.into(), None))
    };
    let head = rmp_serde::to_vec_named(head).map_err(unsendable)?;
    Ok(RecordBatch::try_new(schema(), vec![Arc::new(UInt64Array::from(vec![address])), cell(head), cell(encoded)])?)
}

/// The replies in a stage's output.
pub fn packets_in<H: DeserializeOwned>(
    batches: SendableRecordBatchStream,
) -> impl Stream<Item = Result<Packet<H>>> + Send {
    let decode = |batch: &RecordBatch, row| {
        let [head, rows] = [1, 2].map(|column| batch.column(column).as_binary::<i64>());
        let (head, start) = (head.value(row), rows.value_offsets()[row] as usize);
        // It shares the bytes, where a reader would copy them.
        let mut encoded = rows.values().slice_with_length(start, rows.value(row).len());
        let rows = StreamDecoder::new().decode(&mut encoded)?;
        Ok(Packet { head: rmp_serde::from_slice(head).map_err(unsendable)?, rows })
    };
    let split = move |batch: RecordBatch| stream::iter(0..batch.num_rows()).map(move |row| decode(&batch, row));
    batches.map_ok(split).err_into::<crate::TableError>().try_flatten()
}

/// A packet is large, so a shuffle must not gather thousands of them into a batch.
pub(super) fn config_for(plan: &Plan, config: SessionConfig) -> SessionConfig {
    let moves_packets = plan.exists(|node| Ok(node.is::<RepartitionExec>() && node.schema() == schema()));
    if moves_packets.unwrap_or(false) { config.with_batch_size(1) } else { config }
}

/// Brings replies to the partition that their sender chose, through the cluster's hash shuffle.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Shuffle {
    /// One that hashes to each partition. If two shared a partition, only the balance would suffer.
    pub addresses: Vec<u64>,
}

impl Shuffle {
    pub fn new(partitions: usize) -> Result<Self> {
        let candidates: ArrayRef = Arc::new(UInt64Array::from_iter_values(0..32 * partitions as u64));
        let mut addresses = Vec::new();
        let mut partitioner = BatchPartitioner::new_hash_partitioner(by_address(), partitions, Default::default())?;
        partitioner.partition(RecordBatch::try_from_iter([(ADDRESS, candidates)])?, |_, alike| {
            let alike = alike.column(0).as_primitive::<UInt64Type>();
            addresses.extend((!alike.is_empty()).then(|| alike.value(0)));
            Ok(())
        })?;
        Ok(Self { addresses })
    }

    pub fn of(&self, replies: Plan) -> Result<Plan> {
        Ok(Arc::new(RepartitionExec::try_new(replies, Partitioning::Hash(by_address(), self.addresses.len()))?))
    }
}

fn by_address() -> Vec<Arc<dyn PhysicalExpr>> {
    vec![Arc::new(Column::new(ADDRESS, 0))]
}
