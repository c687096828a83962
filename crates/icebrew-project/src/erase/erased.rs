//! Finds erased people in raw lines, rows and texts.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::BooleanArray;
use arrow::datatypes::DataType;
use datafusion::dataframe::DataFrame;
use datafusion::error::DataFusionError;
use datafusion::logical_expr::{ColumnarValue, Volatility, create_udf};
use icebrew_actions::{Identifier, LineProbe};
use icebrew_core::Fingerprint;
use icebrew_table::{HashedIds, column};
use itertools::Itertools;

use super::Cleaner;
use super::record::Record;
use crate::{Project, Result};

/// By the name of a column, in lower case.
#[derive(Clone, Debug, Default)]
pub(crate) struct Erased(pub(super) BTreeMap<String, HashedIds>);

impl Erased {
    pub(crate) async fn load(project: &Project) -> Result<Self> {
        Record::read(project).await?.erased()
    }

    /// With the attributes that the source's actions read under each name.
    pub(crate) fn of_source(&self, project: &Project, source: &str) -> Vec<Identifier> {
        if self.0.is_empty() {
            return Vec::new();
        }
        let columns = project.actions_of(source).flat_map(|(_, action)| action.columns).collect_vec();
        let identifier = |(name, ids): (&String, &HashedIds)| {
            let attributes =
                columns.iter().filter(|(column, _)| column.eq_ignore_ascii_case(name)).map(|(_, it)| it.clone());
            Identifier {
                name: name.clone(),
                attributes: attributes.unique_by(Fingerprint::of).collect(),
                ids: ids.clone(),
            }
        };
        self.0.iter().map(identifier).collect()
    }

    pub(crate) fn probe(&self, project: &Project, source: &str) -> Result<LineProbe> {
        Ok(LineProbe::new(&self.of_source(project, source), project.engine(), &project.registry)?)
    }

    /// It removes the rows in which a column of an id's name has that id.
    pub(crate) fn rows_by_name(&self) -> Cleaner {
        Cleaner::Rows { removing: self.0.clone().into_iter().collect(), blanking: Vec::new() }
    }

    /// What [`Erased::rows_by_name`] does, for a query.
    pub(crate) fn filter(&self, mut rows: DataFrame) -> Result<DataFrame> {
        for field in rows.schema().fields().clone().iter() {
            let Some(ids) = self.0.get(&field.name().to_lowercase()).cloned() else { continue };
            let is_kept = move |values: &[ColumnarValue]| {
                let erased =
                    ids.rows_in(&values[0].to_array(1)?).map_err(|error| DataFusionError::External(error.into()))?;
                Ok(ColumnarValue::Array(Arc::new(BooleanArray::from(!&erased))))
            };
            let types = vec![field.data_type().clone()];
            let is_kept =
                create_udf("is_not_erased", types, DataType::Boolean, Volatility::Volatile, Arc::new(is_kept));
            rows = rows.filter(is_kept.call(vec![column(field.name())]))?;
        }
        Ok(rows)
    }

    pub(super) fn is_mentioned_in(&self, text: &str) -> bool {
        self.0.values().any(|ids| ids.is_mentioned_in(text, 1))
    }
}
