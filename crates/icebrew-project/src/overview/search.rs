use itertools::Itertools;
use serde::Serialize;

use super::{NodeKind, Overview};

#[derive(Clone, Debug, Serialize)]
pub struct Hit<'a> {
    pub kind: NodeKind,
    pub name: String,
    /// Of a column.
    pub table: Option<&'a icebrew_table::TableName>,
    /// A description, or the paths that it reads.
    pub detail: String,
}

impl Overview {
    /// The tables, parsers and columns that have all the words of `query`, in any letter case. Those that have them in
    /// their own name come first.
    pub fn search(&self, query: &str) -> Vec<Hit<'_>> {
        let words = query.split_whitespace().map(str::to_lowercase).collect_vec();
        let mut found = Vec::new();
        let mut offer = |hit, context: &str| {
            let Hit { name, detail, .. } = &hit;
            let (name, detail, context) = (name.to_lowercase(), detail.to_lowercase(), context.to_lowercase());
            let is_own = |word: &String| name.contains(word) || detail.contains(word);
            // A table's name alone would find each of its columns.
            let is_wanted = hit.table.is_none() || words.iter().any(is_own);
            if is_wanted && words.iter().all(|word| is_own(word) || context.contains(word)) {
                found.push((words.iter().filter(|word| !name.contains(*word)).count(), hit));
            }
        };
        for table in self.tables.values() {
            let (name, detail) = (table.name.to_string(), table.description.clone().unwrap_or_default());
            for column in &table.columns {
                let detail = column.doc.iter().chain(&column.paths).join(" ");
                offer(
                    Hit { kind: NodeKind::Column, name: column.name.clone(), table: Some(&table.name), detail },
                    &name,
                );
            }
            offer(
                Hit { kind: table.kind.into(), name, table: None, detail },
                table.owner.as_deref().unwrap_or_default(),
            );
        }
        for parser in &self.parsers {
            let detail = parser.definition.paths().join(" ");
            offer(Hit { kind: NodeKind::Parser, name: parser.name.clone(), table: None, detail }, "");
        }
        found.sort_by_key(|(misses, hit)| (*misses, hit.kind));
        found.into_iter().map(|(_, hit)| hit).collect()
    }
}
