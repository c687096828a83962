//! icebrew's stages and functions in Ballista's plans.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use ballista_core::serde::BallistaPhysicalExtensionCodec;
use datafusion::common::{exec_datafusion_err, not_impl_err};
use datafusion::error::{DataFusionError, Result};
use datafusion::execution::{FunctionRegistry, TaskContext};
use datafusion::logical_expr::{AggregateUDF, ScalarUDF};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionContext;
use datafusion_proto::physical_plan::PhysicalExtensionCodec;
use datafusion_proto::protobuf;
use icebrew_core::Zone;
use icebrew_io::Storage;
use icebrew_table::remote::{Plan, Stage, StageOrder, Worker};
use icebrew_table::{Engine, Settings};
use prost_of_datafusion::Message;

/// No message of Ballista's starts with it, as protobuf has no field 0.
const OWN: u8 = 0;

#[derive(Default)]
pub(crate) struct Codec {
    ballista: BallistaPhysicalExtensionCodec,
    /// Only an executor has one.
    worker: Option<Arc<Worker>>,
    /// Functions such as `to_timestamp` hold their session's zone, so their name alone would change their results.
    sessions: Mutex<HashMap<String, SessionContext>>,
}

impl std::fmt::Debug for Codec {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Codec")
    }
}

impl Codec {
    pub(crate) fn with_worker(worker: Worker) -> Self {
        Self { worker: Some(worker.into()), ..Self::default() }
    }

    /// From then on, it can encode the functions of that zone.
    pub(crate) fn session(&self, zone: &str) -> Result<SessionContext> {
        let mut sessions = self.sessions.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(session) = sessions.get(zone) {
            return Ok(session.clone());
        }
        let settings = Settings { zone: zone.parse().unwrap_or(Zone::UTC), ..Settings::default() };
        let engine = Engine::new(Storage::new().map_err(external)?, settings).map_err(external)?;
        Ok(sessions.entry(zone.to_owned()).or_insert(engine.session()).clone())
    }
}

impl PhysicalExtensionCodec for Codec {
    fn try_encode(&self, node: Plan, bytes: &mut Vec<u8>) -> Result<()> {
        let Some(stage) = node.downcast_ref::<Stage>() else { return self.ballista.try_encode(node, bytes) };
        bytes.push(OWN);
        protobuf::Schema::try_from(stage.schema())?.encode_length_delimited(bytes).map_err(external)?;
        serde_json::to_writer(bytes, stage.order()).map_err(external)
    }

    fn try_decode(&self, bytes: &[u8], inputs: &[Plan], context: &TaskContext) -> Result<Plan> {
        let [OWN, rest @ ..] = bytes else { return self.ballista.try_decode(bytes, inputs, context) };
        let mut rest = rest;
        let schema = Arc::new((&protobuf::Schema::decode_length_delimited(&mut rest).map_err(external)?).try_into()?);
        let order: StageOrder = serde_json::from_slice(rest).map_err(external)?;
        Ok(Arc::new(Stage::new(order, schema, inputs.to_vec()).with_worker(self.worker.clone())))
    }

    fn try_encode_udf(&self, function: &ScalarUDF, bytes: &mut Vec<u8>) -> Result<()> {
        let sessions = self.sessions.lock().unwrap_or_else(PoisonError::into_inner);
        match sessions.iter().find(|(_, session)| session.udf(function.name()).is_ok_and(|own| *own == *function)) {
            Some((zone, _)) => bytes.extend(zone.as_bytes()),
            None => return not_impl_err!("executors do not have this `{}`", function.name()),
        }
        Ok(())
    }

    fn try_decode_udf(&self, name: &str, zone: &[u8]) -> Result<Arc<ScalarUDF>> {
        self.session(str::from_utf8(zone).map_err(|_| exec_datafusion_err!("`{name}` has no zone"))?)?.udf(name)
    }

    /// With no bytes, Ballista would take DataFusion's function of that name, and not the mended one.
    fn try_encode_udaf(&self, _: &AggregateUDF, bytes: &mut Vec<u8>) -> Result<()> {
        bytes.push(OWN);
        Ok(())
    }

    fn try_decode_udaf(&self, name: &str, _: &[u8]) -> Result<Arc<AggregateUDF>> {
        self.session("UTC")?.udaf(name)
    }
}

fn external(error: impl std::error::Error + Send + Sync + 'static) -> DataFusionError {
    DataFusionError::External(error.into())
}
