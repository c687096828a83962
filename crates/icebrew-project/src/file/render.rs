//! Values as HOCON text. No text in them can become a substitution or an include.

use itertools::Itertools;
use serde_json::Value;

const WIDTH: usize = 100;

/// The entry `SECTION.NAME`, without the members that are null or empty.
pub(crate) fn entry(section: &str, name: &str, value: &Value) -> String {
    format!("{section}.{} {}\n", word(name), render(value, 0))
}

fn render(value: &Value, depth: usize) -> String {
    match value {
        Value::String(text) if text.contains('\n') && !text.contains(['\r', '"']) => format!("\"\"\"{text}\"\"\""),
        Value::String(text) => word(text),
        Value::Array(elements) => format!("[{}]", elements.iter().map(|element| render(element, depth)).join(", ")),
        Value::Object(members) => {
            let member = |(key, value): (&String, &Value)| {
                format!("{}{}{}", word(key), if value.is_object() { " " } else { " = " }, render(value, depth + 1))
            };
            let members = members.iter().filter(|(_, value)| !is_empty(value)).map(member).collect_vec();
            let (line, indent) = (members.join(", "), "  ".repeat(depth));
            if line.len() + 24 <= WIDTH && !line.contains('\n') {
                return format!("{{ {line} }}");
            }
            format!("{{\n{}{indent}}}", members.iter().map(|member| format!("{indent}  {member}\n")).join(""))
        }
        other => other.to_string(),
    }
}

fn is_empty(value: &Value) -> bool {
    value.is_null() || *value == serde_json::json!([]) || *value == serde_json::json!({})
}

fn word(text: &str) -> String {
    let is_plain = text.starts_with(|first: char| first.is_ascii_lowercase())
        && text.chars().all(|char| char.is_ascii_alphanumeric() || char == '_')
        && !["include", "null", "true", "false"].iter().any(|keyword| text.starts_with(keyword));
    if is_plain { text.to_owned() } else { Value::from(text).to_string() }
}
