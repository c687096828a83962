//! An action written in Rust, which reuses a platform parser and an exploded-SKU parser by their versioned names.
//!
//! Run it with `cargo run --example click_catalog`. To give a project these parsers and this action, pass the same
//! registry to `icebrew_cli::main_with` or `Project::open_with`.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray};
use arrow::datatypes::DataType;
use icebrew_actions::{
    Action, AttributeParser, Columns, Dedup, Input, Json, JsonValueTrait, ParseStage, ParserSpec, PostTransform,
    PreTransform, RawFile, Registry, StagedAction, TimeUnit, UserError, ValueType,
};
use icebrew_core::Span;
use icebrew_io::Storage;
use icebrew_table::{Engine, Settings};

/// Clients spell their platform in many ways.
struct PlatformV1;

impl AttributeParser for PlatformV1 {
    fn inputs(&self) -> Vec<Input> {
        vec![Input::Declared(ParserSpec::new("device.os", ValueType::String))]
    }

    fn data_type(&self) -> DataType {
        DataType::Utf8
    }

    fn parse(&self, inputs: &[ArrayRef]) -> Result<ArrayRef, UserError> {
        let platform = |name: &str| match name.to_lowercase().as_str() {
            "ios" | "ipados" => Ok("ios"),
            "android" => Ok("android"),
            _ => Err(format!("`{name}` is no known platform")),
        };
        let platforms = inputs[0].as_string::<i32>().iter().map(|name| name.map(platform).transpose());
        Ok(Arc::new(platforms.collect::<Result<StringArray, _>>()?))
    }
}

struct ClickCatalogV1;

impl Action for ClickCatalogV1 {
    fn pre_transform(&self) -> PreTransform {
        PreTransform::source("clickstream").matching("event", "click")
    }

    fn accepts(&self, event: &Json) -> bool {
        event.get("page").as_str().is_some_and(|page| page.starts_with("/catalog/"))
    }

    fn parse_columns(&self) -> Columns {
        Columns::timed_by("time", "time_v1").with("platform", "platform_v1").with("sku", "exploded_sku_v1")
    }

    fn post_transform(&self) -> PostTransform {
        let dedup = Dedup { key: vec!["sku".into()], within: Some(Span::seconds(5)), ..Dedup::default() };
        PostTransform { dedup: Some(dedup), sort: vec!["time".into()], filter: None }
    }
}

const EVENTS: &str = r#"
{"event": "click", "page": "/catalog/7", "ts": 1767614400, "device": {"os": "iPadOS"}, "products": [{"sku": "A"}, {"sku": "B"}]}
{"event": "click", "page": "/catalog/7", "ts": 1767614401, "device": {"os": "Symbian"}, "products": [{"sku": "C"}]}
{"event": "click", "page": "/basket", "ts": 1767614402, "device": {"os": "Android"}, "products": [{"sku": "D"}]}
"#;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut registry = Registry::default();
    registry
        .add_parser("platform_v1", PlatformV1)?
        .declare_parser("exploded_sku_v1", ParserSpec::new("products[*].sku", ValueType::String).required())?
        .declare_parser("time_v1", ParserSpec::new("ts", ValueType::Timestamp).with_unit(TimeUnit::S))?
        .add_action("click_catalog_v1", ClickCatalogV1)?;

    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("events.jsonl"), EVENTS)?;
    let engine = Engine::new(Storage::new()?, Settings::default())?;
    let files = RawFile::find(engine.storage(), folder.path(), "*.jsonl").await?;
    let definition = registry.definition("click_catalog_v1", engine.zone())?;
    let actions = vec![StagedAction { name: "click_catalog_v1".into(), definition, build: true }];
    let stage = ParseStage { files, arrival_day: None, max_lateness: Span::days(30), actions, erased: Vec::new() };

    let preview = stage.preview(&engine, &registry, 10).await?;
    println!("{}", arrow::util::pretty::pretty_format_batches(&[preview.rows])?);
    for (file, reject) in preview.rejects {
        println!("rejected {file}:{}: {}", reject.line, reject.reason);
    }
    Ok(())
}
