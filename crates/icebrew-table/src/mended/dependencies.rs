//! After `GROUP BY a, b` over a join with distinct values of `a`, DataFusion takes `a` to decide `b`. It then drops `b`
//! from a later `ORDER BY` or `GROUP BY`. So the rules that use such dependencies get plans that have none.

use std::sync::Arc;

use datafusion::common::tree_node::Transformed;
use datafusion::common::{FunctionalDependencies, Result};
use datafusion::logical_expr::{Distinct, LogicalPlan};
use datafusion::optimizer::{Optimizer, OptimizerConfig, OptimizerRule};

pub(super) fn optimizer_rules() -> Vec<Arc<dyn OptimizerRule + Send + Sync>> {
    const MISLED: [&str; 3] = ["replace_distinct_aggregate", "eliminate_duplicated_expr", "optimize_projections"];
    let guarded = |rule: Arc<dyn OptimizerRule + Send + Sync>| {
        MISLED.contains(&rule.name()).then(|| Arc::new(ForgetDependencies) as _).into_iter().chain([rule])
    };
    Optimizer::new().rules.into_iter().flat_map(guarded).collect()
}

#[derive(Debug)]
struct ForgetDependencies;

impl OptimizerRule for ForgetDependencies {
    fn name(&self) -> &str {
        "forget_dependencies"
    }

    fn rewrite(&self, plan: LogicalPlan, _: &dyn OptimizerConfig) -> Result<Transformed<LogicalPlan>> {
        plan.transform_up_with_subqueries(|mut plan| {
            let schema = match &mut plan {
                LogicalPlan::Aggregate(node) => &mut node.schema,
                LogicalPlan::Distinct(Distinct::On(node)) => &mut node.schema,
                LogicalPlan::Join(node) => &mut node.schema,
                LogicalPlan::Projection(node) => &mut node.schema,
                LogicalPlan::SubqueryAlias(node) => &mut node.schema,
                LogicalPlan::Union(node) => &mut node.schema,
                LogicalPlan::Unnest(node) => &mut node.schema,
                LogicalPlan::Window(node) => &mut node.schema,
                _ => return Ok(Transformed::no(plan)),
            };
            if schema.functional_dependencies().is_empty() {
                return Ok(Transformed::no(plan));
            }
            *schema = schema.as_ref().clone().with_functional_dependencies(FunctionalDependencies::empty())?.into();
            Ok(Transformed::yes(plan))
        })
    }
}
