//! Random writes, evolution, upkeep, time travel and filters, against rows that are kept in memory.

use std::collections::BTreeMap;
use std::time::Duration;

use icebrew_metadata::Retention;
use icebrew_table::{AsOf, Compaction, ContentToken, LiveFile, Selection};
use indexmap::IndexMap;
use itertools::Itertools;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::Fixture;

/// Values by the number of their column. Column 0 is the key, and a null is left out.
type Row = BTreeMap<usize, i64>;
/// The number and name of each column.
type Columns = Vec<(usize, String)>;

struct Condition {
    sql: String,
    holds: Box<dyn Fn(&Row) -> bool>,
}

struct Model {
    fixture: Fixture,
    random: StdRng,
    columns: Columns,
    rows: Vec<Row>,
    partitioning: Vec<String>,
    snapshots: IndexMap<i64, (Columns, Vec<Row>)>,
    tagged: Vec<i64>,
    names_given: usize,
    log: Vec<String>,
}

fn sql_value(value: Option<&i64>) -> String {
    value.map_or("NULL".to_owned(), i64::to_string)
}

impl Model {
    async fn run(&mut self, sql: String) {
        self.log.push(sql.clone());
        if let Err(error) = self.fixture.warehouse.sql(&sql).await {
            panic!("{}\n{}", self.log.join(";\n"), icebrew_core::describe(&error));
        }
    }

    fn value(&mut self) -> i64 {
        self.random.random_range(-20..20)
    }

    fn column(&mut self) -> (usize, String) {
        self.columns.choose(&mut self.random).unwrap().clone()
    }

    /// With distinct keys.
    fn new_rows(&mut self) -> (Vec<Row>, String) {
        let mut rows = Vec::new();
        for _ in 0..self.random.random_range(1..12) {
            let row = self
                .columns
                .clone()
                .into_iter()
                .filter_map(|(at, _)| (at == 0 || self.random.random_bool(0.8)).then(|| (at, self.value())));
            rows.push(row.collect::<Row>());
        }
        let rows = rows.into_iter().unique_by(|row| row[&0]).collect_vec();
        let sql = rows
            .iter()
            .map(|row| format!("({})", self.columns.iter().map(|(at, _)| sql_value(row.get(at))).join(", ")))
            .join(", ");
        (rows, format!("VALUES {sql}"))
    }

    fn condition(&mut self, columns: &Columns) -> Condition {
        let ((at, name), a, b) = (columns.choose(&mut self.random).unwrap().clone(), self.value(), self.value());
        let on_value = |sql: String, holds: Box<dyn Fn(i64) -> bool>| Condition {
            sql,
            holds: Box::new(move |row| row.get(&at).is_some_and(|&value| holds(value))),
        };
        match self.random.random_range(0..9) {
            0 => on_value(format!("{name} = {a}"), Box::new(move |value| value == a)),
            1 => on_value(format!("{name} < {a}"), Box::new(move |value| value < a)),
            2 => on_value(format!("{name} BETWEEN {a} AND {b}"), Box::new(move |value| (a..=b).contains(&value))),
            3 => on_value(format!("{name} IN ({a}, {b}, 3, 4)"), Box::new(move |value| [a, b, 3, 4].contains(&value))),
            4 => on_value(format!("NOT ({name} <= {a})"), Box::new(move |value| value > a)),
            5 => on_value(
                format!("{name} <> {a} AND {name} % 2 = 0"),
                Box::new(move |value| value != a && value % 2 == 0),
            ),
            6 => Condition { sql: format!("{name} IS NULL"), holds: Box::new(move |row| !row.contains_key(&at)) },
            joint => {
                let (left, right, is_and) = (self.condition(columns), self.condition(columns), joint == 7);
                Condition {
                    sql: format!("({}) {} ({})", left.sql, if is_and { "AND" } else { "OR" }, right.sql),
                    holds: Box::new(move |row| {
                        if is_and {
                            (left.holds)(row) && (right.holds)(row)
                        } else {
                            (left.holds)(row) || (right.holds)(row)
                        }
                    }),
                }
            }
        }
    }

    async fn write(&mut self) {
        let ((rows, values), condition, key) =
            (self.new_rows(), self.condition(&self.columns.clone()), self.columns[0].1.clone());
        match self.random.random_range(0..16) {
            0 => {
                self.run(format!("INSERT OVERWRITE s.t {values}")).await;
                self.rows = rows;
            }
            1..=3 => {
                self.run(format!("DELETE FROM s.t WHERE {}", condition.sql)).await;
                self.rows.retain(|row| !(condition.holds)(row));
            }
            4..=6 => {
                let (at, name) = self.column();
                self.run(format!("UPDATE s.t SET {name} = {key} + 1 WHERE {}", condition.sql)).await;
                for row in self.rows.iter_mut().filter(|row| (condition.holds)(row)) {
                    row.insert(at, row[&0] + 1);
                }
            }
            7..=8 => {
                let names = self.columns.iter().map(|(_, name)| name).join(", ");
                let clauses = format!(
                    "WHEN MATCHED AND s.{key} < -9 THEN DELETE WHEN MATCHED THEN UPDATE SET * WHEN NOT MATCHED THEN INSERT *"
                );
                self.run(format!("MERGE INTO s.t USING ({values}) s ({names}) ON t.{key} = s.{key} {clauses}")).await;
                for new in rows {
                    let matches = self.rows.extract_if(.., |old| old[&0] == new[&0]).count();
                    let copies = if matches == 0 {
                        1
                    } else if new[&0] < -9 {
                        0
                    } else {
                        matches
                    };
                    self.rows.extend(vec![new; copies]);
                }
            }
            9 => {
                let ((at, name), value) = (self.column(), self.value());
                self.log.push(format!("-- equality deletes: {name} in ({value}, 0, 1)"));
                let keys = self.fixture.rows(&format!("SELECT unnest([{value}, 0, 1]) AS {name}")).await;
                let (table, change) = self
                    .fixture
                    .warehouse
                    .engine()
                    .stage_equality_deletes(&self.fixture.load("s.t").await, keys)
                    .await
                    .unwrap();
                table.commit(&change).await.unwrap();
                self.rows.retain(|row| row.get(&at).is_none_or(|own| ![value, 0, 1].contains(own)));
            }
            _ => {
                self.run(format!("INSERT INTO s.t {values}")).await;
                self.rows.extend(rows);
            }
        }
    }

    async fn evolve(&mut self) {
        let (at, name) = self.column();
        self.names_given += 1;
        // Few names, so that a dropped one comes back as another column.
        let free = (1..)
            .map(|number| format!("c{number}"))
            .find(|free| self.columns.iter().all(|(_, name)| name != free))
            .unwrap();
        let change = match self.random.random_range(0..8) {
            0 => {
                self.columns.push((self.names_given + 1, free.clone()));
                format!("ADD COLUMN {free} INT")
            }
            1 if at > 1 => {
                self.columns.retain(|(other, _)| *other != at);
                format!("DROP COLUMN {name}")
            }
            2 if at > 1 => {
                self.columns.iter_mut().filter(|(other, _)| *other == at).for_each(|column| column.1.clone_from(&free));
                format!("RENAME COLUMN {name} TO {free}")
            }
            3 => format!("ALTER COLUMN {name} TYPE BIGINT"),
            4 => {
                let verb = ["delete", "update", "merge"].choose(&mut self.random).unwrap();
                format!(
                    "SET TBLPROPERTIES ('write.{verb}.mode' = '{}')",
                    ["copy-on-write", "merge-on-read"].choose(&mut self.random).unwrap()
                )
            }
            5 => format!("WRITE ORDERED BY {}", ["id", "part DESC, id"].choose(&mut self.random).unwrap()),
            _ => {
                let field = ["part", "bucket(3, id)", "truncate(10, id)", "truncate(7, part)"]
                    .choose(&mut self.random)
                    .unwrap()
                    .to_string();
                let is_new = self.partitioning.extract_if(.., |known| *known == field).count() == 0;
                self.partitioning.extend(is_new.then(|| field.clone()));
                format!("{} PARTITION FIELD {field}", if is_new { "ADD" } else { "DROP" })
            }
        };
        self.run(format!("ALTER TABLE s.t {change}")).await;
    }

    async fn content(&self) -> ContentToken {
        self.fixture.load("s.t").await.plan(&Selection::All).await.unwrap().files.iter().map(LiveFile::token).sum()
    }

    async fn keep_up(&mut self) {
        let (table, engine, before) =
            (self.fixture.load("s.t").await, self.fixture.warehouse.engine().clone(), self.content().await);
        let (step, earlier) = (self.random.random_range(0..7), self.snapshots.keys().copied().collect_vec());
        self.log.push(format!("-- upkeep {step}"));
        match (step, earlier.choose(&mut self.random)) {
            (0, Some(&id)) => {
                self.rows = self.snapshots[&id].1.clone();
                return table.rollback(&AsOf::Snapshot(id)).await.map(drop).unwrap();
            }
            (1, Some(&id)) => {
                self.run(format!("ALTER TABLE s.t CREATE OR REPLACE TAG t{id} AS OF VERSION {id}")).await;
                self.tagged.push(id);
            }
            (2, _) => table.rewrite_manifests(false).await.map(drop).unwrap(),
            (3, _) => drop(engine.maintain(&table, false).await.unwrap()),
            (4, _) => {
                let expired =
                    table.expire(Retention { older_than: None, keep: Some(3) }, false).await.unwrap().snapshots;
                assert!(self.tagged.iter().all(|id| !expired.contains(id)));
                self.snapshots.retain(|id, _| !expired.contains(id));
                let orphans = self.fixture.load("s.t").await.remove_orphans(Duration::ZERO, false).await.unwrap();
                assert_eq!(orphans.files, [""; 0], "{}", self.log.join(";\n"));
            }
            _ => engine.compact(&table, &Compaction::default()).await.map(drop).unwrap(),
        }
        assert_eq!(self.content().await, before, "{}", self.log.join(";\n"));
    }

    async fn compare(&mut self, from: &str, columns: &Columns, rows: &[Row]) {
        let condition = self.condition(columns);
        let line =
            |row: &Row| columns.iter().map(|(at, _)| row.get(at).map(i64::to_string).unwrap_or_default()).join(",");
        for (filter, expected) in [
            ("true", rows.iter().collect_vec()),
            (&condition.sql, rows.iter().filter(|row| (condition.holds)(row)).collect()),
        ] {
            let query = format!("SELECT * FROM {from} WHERE {filter}");
            let found = self.fixture.text(&query).await;
            let expected = expected.into_iter().map(line).sorted().join(" ");
            assert_eq!(found.split(' ').sorted().join(" "), expected, "{}\n{query}", self.log.join(";\n"));
        }
        assert_eq!(self.fixture.text(&format!("SELECT count(*) FROM {from}")).await, rows.len().to_string());
    }

    async fn step(&mut self) {
        match self.random.random_range(0..10) {
            0..5 => self.write().await,
            5..8 => self.evolve().await,
            _ => self.keep_up().await,
        }
        let (columns, rows) = (self.columns.clone(), self.rows.clone());
        self.compare("s.t", &columns, &rows).await;
        if let Some(snapshot) = self.fixture.load("s.t").await.snapshot() {
            self.snapshots.entry(snapshot.snapshot_id()).or_insert((columns, rows));
        }
        if let Some((id, (columns, rows))) = self
            .snapshots
            .clone()
            .iter()
            .collect_vec()
            .choose(&mut self.random)
            .filter(|_| self.random.random_bool(0.3))
        {
            self.compare(&format!("s.t VERSION AS OF {id}"), columns, rows).await;
        }
    }
}

#[tokio::test]
async fn a_table_agrees_with_its_model() {
    let seeds = std::env::var("ICEBREW_SEEDS").map_or(3, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let (columns, log) = (vec![(0, "id".to_owned()), (1, "part".to_owned())], vec![format!("-- seed {seed}")]);
        let (rows, partitioning, snapshots, tagged) = Default::default();
        let mut model = Model {
            fixture: Fixture::new(),
            random: StdRng::seed_from_u64(seed),
            columns,
            rows,
            partitioning,
            snapshots,
            tagged,
            names_given: 0,
            log,
        };
        model.run("CREATE TABLE s.t (id INT, part INT)".to_owned()).await;
        for _ in 0..60 {
            model.step().await;
        }
    }
}
