use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch};
use arrow::datatypes::{DataType, Int64Type};
use icebrew_actions::{
    Action, AttributeParser, Columns, Input, Json, JsonValueTrait, PreTransform, Registry, UserError,
};
use serde_json::json;

use crate::{Case, lines};

struct Half;

impl AttributeParser for Half {
    fn inputs(&self) -> Vec<Input> {
        vec![Input::Parser("n_v1".into())]
    }

    fn data_type(&self) -> DataType {
        DataType::Int64
    }

    fn parse(&self, inputs: &[ArrayRef]) -> Result<ArrayRef, UserError> {
        let half = |n: i64| if n % 2 == 0 { Ok(n / 2) } else { Err(format!("{n} is odd")) };
        let halves: Int64Array = inputs[0].as_primitive::<Int64Type>().try_unary(half)?;
        Ok(Arc::new(halves))
    }
}

struct Small;

impl Action for Small {
    fn pre_transform(&self) -> PreTransform {
        PreTransform::source("test")
    }

    fn accepts(&self, event: &Json) -> bool {
        !event.get("test").is_true()
    }

    fn parse_columns(&self) -> Columns {
        Columns::timed_by("at", "at_v1").with("half", "half_v1")
    }

    fn keeps(&self, rows: &RecordBatch) -> Result<BooleanArray, UserError> {
        Ok(BooleanArray::from_unary(rows["half"].as_primitive::<Int64Type>(), |half| half < 3))
    }
}

#[tokio::test]
async fn declared_and_rust_parts_use_each_other_by_name() {
    let mut registry = Registry::default();
    registry.add_parser("half_v1", Half).unwrap().add_action("small_v1", Small).unwrap();
    assert!(registry.add_parser("half_v1", Half).is_err() && registry.add_parser("half", Half).is_err());
    let case = Case::with(
        registry,
        json!({ "_n": { "path": "n[*]", "type": "long" } }),
        json!({ "columns": { "half": "half_v1" } }),
    );
    assert_eq!(case.read(&["\"n\": [2, 3, 8]"]).await, ["1", "4", "line 1: half: 3 is odd"]);

    let events = b"{\"at\": \"2026-01-05\", \"n\": [2, 3, 8]}\n{\"at\": \"2026-01-05\", \"n\": [4], \"test\": true}";
    let preview = case.preview("small_v1", "a.jsonl", events).await.unwrap();
    assert_eq!(lines(&preview.rows), ["2026-01-05T00:00:00Z 1"]);
    assert_eq!((preview.lines.unmatched, preview.counts.filtered, preview.counts.rejected), (1, 1, 1));
}
