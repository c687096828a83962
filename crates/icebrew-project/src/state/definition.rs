//! A version means one thing: the definition that was built, and how another differs from it.

use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};
use icebrew_core::{Every, Fingerprint, Zone};
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::World;
use crate::graph::Node;

/// A definition with its keys sorted and its SQL evenly spaced, so that layout and comments do not count.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Definition(Value);

#[derive(Debug, PartialEq)]
pub(crate) enum Difference {
    None,
    /// Columns were added that cannot change the rows.
    AddedColumns,
    /// The text says what changed, and what that affects.
    Refused(String),
}

impl Definition {
    pub(crate) fn of(definition: &impl Serialize, timezone: Zone) -> Self {
        let mut value = serde_json::json!(definition);
        value["timezone"] = timezone.name().into();
        even_out_sql(&mut value);
        value.sort_all_objects();
        Self(value)
    }

    pub(crate) fn every(&self) -> Every {
        self.0["every"].as_str().and_then(|every| every.parse().ok()).unwrap_or_default()
    }

    pub(crate) fn zone(&self) -> Zone {
        Zone::deserialize(&self.0["timezone"]).unwrap_or_default()
    }

    pub(crate) fn fingerprint(&self) -> Fingerprint {
        Fingerprint::of(&self.0)
    }
}

impl World<'_> {
    /// Refuses a change that no rebuild can bring about.
    pub(super) fn check_redefinition(&self, node: &Node) -> crate::Result<()> {
        let (ledger, name) = (&self.ledgers[&node.name], &node.name);
        Err(crate::ProjectError::DefinitionChanged(
            match ledger.definition.as_ref().filter(|_| !ledger.days.is_empty()) {
                Some(built) if built.every() != node.every() => {
                    format!(
                        "`{name}` was built every {}, so `every = {}` needs a new version",
                        built.every(),
                        node.every()
                    )
                }
                Some(built) if node.copy().is_some() && *built != node.definition => {
                    format!(
                        "`{name}` was copied under another `key`, `updated_at` or `timezone`; give its source a new name"
                    )
                }
                _ => return Ok(()),
            },
        ))
    }

    pub(crate) fn difference(&self, node: &Node) -> Difference {
        let ledger = &self.ledgers[&node.name];
        let Some(built) =
            ledger.definition.as_ref().filter(|built| **built != node.definition && !ledger.days.is_empty())
        else {
            return Difference::None;
        };
        let changes = changes_between(&built.0, &node.definition.0);
        let refusal = |(path, before, after): Change| match (path.as_slice(), before, node.action()) {
            (["columns", column], None, Some(action)) => {
                let mut alone = action.clone();
                alone.columns.retain(|name, _| name == column || built.0["columns"].get(name).is_some());
                alone
                    .effect_of_adding(column)
                    .map(|effect| format!("the new column `{column}` can change the rows: {effect}"))
            }
            _ => {
                let show = |value: Option<&Value>| value.map_or("nothing".to_owned(), Value::to_string);
                Some(format!("{}: {} -> {}", self.label(node, &path), show(before), show(after)))
            }
        };
        let refusals: Vec<_> = changes.into_iter().filter_map(refusal).collect();
        if refusals.is_empty() {
            return Difference::AddedColumns;
        }
        let downstream = self.graph.downstream(&node.name).into_iter().map(|name| format!(", {name}")).join("");
        Difference::Refused(format!(
            "`{}` has changed since it was built:\n  {}\n  This affects its built days ({}){downstream}.",
            node.name,
            refusals.join("\n  "),
            crate::day_ranges(ledger.days.keys().copied())
        ))
    }

    /// A place in a definition, with the parser that gives it.
    fn label(&self, node: &Node, path: &[&str]) -> String {
        let key = path.iter().filter(|key| **key != "parser").join(".");
        let columns = node
            .action()
            .and_then(|_| self.project.registry.action(&node.name.table).ok())
            .map(|action| action.parse_columns());
        match (path, columns.as_ref()) {
            (["columns", column, ..], Some(columns)) if let Some(parser) = columns.parsers.get(*column) => {
                format!("{key} (parser {parser})")
            }
            _ => key,
        }
    }
}

type Change<'a> = (Vec<&'a str>, Option<&'a Value>, Option<&'a Value>);

/// Each place at which the two differ, with its values.
pub(crate) fn changes_between<'a>(before: &'a Value, after: &'a Value) -> Vec<Change<'a>> {
    let mut changes = Vec::new();
    compare(&mut Vec::new(), Some(before), Some(after), &mut changes);
    changes
}

fn compare<'a>(
    path: &mut Vec<&'a str>,
    before: Option<&'a Value>,
    after: Option<&'a Value>,
    changes: &mut Vec<Change<'a>>,
) {
    match (before, after) {
        (Some(Value::Object(before)), Some(Value::Object(after))) => {
            for key in before.keys().chain(after.keys()).unique() {
                path.push(key);
                compare(path, before.get(key), after.get(key), changes);
                path.pop();
            }
        }
        _ if before != after => changes.push((path.clone(), before, after)),
        _ => {}
    }
}

fn even_out_sql(value: &mut Value) {
    let Value::Object(members) = value else { return };
    for (key, member) in members {
        match member {
            Value::String(_) if key == "sql" || key == "where" => even_out(member),
            Value::Object(columns) if key == "derived" => columns.values_mut().for_each(even_out),
            member => even_out_sql(member),
        }
    }
}

fn even_out(sql: &mut Value) {
    if let Some(Ok(tokens)) =
        sql.as_str().map(|sql| Tokenizer::new(&GenericDialect, sql).with_unescape(false).tokenize())
    {
        *sql = tokens.iter().filter(|token| !matches!(token, Token::Whitespace(_))).join(" ").into();
    }
}
