//! Faults and slow spots in DataFusion 54.

mod dependencies;
mod distinct_texts;
mod self_sorting;
mod zoned;

use std::sync::Arc;

use datafusion::execution::{SessionStateBuilder, SessionStateDefaults};

use self::self_sorting::SelfSorting;
use self::zoned::Zoned;

/// DataFusion's functions and rules, with those faults mended.
pub(crate) fn mended(state: SessionStateBuilder) -> SessionStateBuilder {
    let mut scalars = SessionStateDefaults::default_scalar_functions();
    for function in scalars.iter_mut().filter(|function| function.name().starts_with("to_timestamp")) {
        *function = Arc::new(Zoned(function.as_ref().clone()).into());
    }
    let mut aggregates = SessionStateDefaults::default_aggregate_functions();
    for function in aggregates.iter_mut().filter(|function| ["array_agg", "string_agg"].contains(&function.name())) {
        *function = Arc::new(SelfSorting(function.as_ref().clone()).into());
    }
    state
        .with_scalar_functions(scalars)
        .with_aggregate_functions(aggregates)
        .with_optimizer_rules(dependencies::optimizer_rules())
        .with_optimizer_rule(Arc::new(distinct_texts::ShareDistinctTexts))
}
