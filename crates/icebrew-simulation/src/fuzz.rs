//! Mutated inputs for the parsers that are icebrew's own. Any answer will do, but no panic and no hang.

use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::FutureExt;
use icebrew::Project;
use icebrew::actions::{ParserSpec, Registry, ValueType};
use icebrew::project::Sample;
use icebrew::table::{Selection, Settings, SqlSession, Statement, Warehouse};
use itertools::Itertools;
use rand::prelude::*;

const PATHS: [&str; 4] =
    ["$.a.b[0].c", "items[*].tags[*]", "params[?@.key=='x'].value", r#"$['a b']["é\u00e9"][?(@.n == -1.5)]"#];
const TABLE: &str = "CREATE TABLE s.t (id BIGINT NOT NULL, at TIMESTAMP, d DECIMAL(9,2), s STRUCT<a: ARRAY<STRING>>) PARTITIONED BY (days(at), bucket(4, id));
    INSERT INTO s.t (id, at, d) VALUES (1, '2026-01-01', 1.5), (2, NULL, NULL), (1, '2026-01-01', 2); DELETE FROM s.t WHERE d = 2";
const STATEMENTS: [&str; 10] = [
    "CREATE OR REPLACE TABLE s.u (a MAP<STRING, INT> COMMENT 'x', b DATE) USING iceberg PARTITIONED BY (truncate(2, b)) TBLPROPERTIES ('a' = 'b')",
    "ALTER TABLE s.t ADD COLUMNS (s.b INT AFTER a, e STRING FIRST)",
    "ALTER TABLE s.t REPLACE PARTITION FIELD bucket(4, id) WITH truncate(10, d)",
    "ALTER TABLE s.t WRITE ORDERED BY id DESC NULLS LAST, at",
    "ALTER TABLE s.t CREATE OR REPLACE TAG `v 1` AS OF VERSION 12 RETAIN 7 DAYS",
    "MERGE INTO s.t t USING (SELECT 2 AS id) n ON t.id = n.id WHEN MATCHED AND d > 1 THEN UPDATE SET d = 3 WHEN NOT MATCHED THEN INSERT (id) VALUES (n.id)",
    "INSERT OVERWRITE s.t PARTITION (id = 1) SELECT at, d, s FROM s.t",
    "UPDATE s.t SET s.a = ['x'], d = d * 2 WHERE at < '2027-01-01'",
    "SELECT * FROM s.t TIMESTAMP AS OF '2999-01-01' a JOIN s.t.files ON true LIMIT 1",
    "SHOW CREATE TABLE s.t; DESCRIBE EXTENDED s.t; SHOW TBLPROPERTIES s.t",
];
const PIECES: [&str; 24] = [
    "",
    " ",
    "\n",
    "\0",
    "é",
    "🫖",
    "'",
    "\"",
    "`",
    "\\",
    "(",
    ")",
    "[",
    "]",
    "{",
    "}",
    ".",
    "*",
    "${",
    "-1",
    "0",
    "2147483648",
    "99999999999999999999",
    "null",
];

/// The last panic, also of a task whose error was swallowed.
static PANIC: Mutex<Option<String>> = Mutex::new(None);

/// Returns one failure for each place that panicked.
pub(crate) fn run(seed: u64, mutations: usize) -> Result<Vec<String>> {
    if mutations == 0 {
        return Ok(Vec::new());
    }
    let usual = std::panic::take_hook();
    std::panic::set_hook(Box::new(|panic| drop(PANIC.lock().map(|mut last| *last = Some(panic.to_string())))));
    let mut fuzzer = Fuzzer { random: StdRng::seed_from_u64(seed), mutations, failures: Vec::new() };
    let outcome = crate::on_own_runtime(fuzzer.all());
    std::panic::set_hook(usual);
    outcome
        .map(|()| fuzzer.failures.into_iter().unique_by(|failure| failure.lines().next().map(str::to_owned)).collect())
}

struct Fuzzer {
    random: StdRng,
    mutations: usize,
    failures: Vec<String>,
}

impl Fuzzer {
    async fn all(&mut self) -> Result<()> {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let path = async |bytes: &[u8]| {
            let mut registry = Registry::default();
            Ok(registry
                .declare_parser("a_v1", ParserSpec::new(&text(bytes), ValueType::String))?
                .attribute("a_v1")
                .map(drop)?)
        };
        self.try_all("paths", &PATHS.map(Vec::from), path).await;

        let folder = tempfile::tempdir()?;
        Sample { events_per_day: 1, days: 1, ..Sample::default() }.write(folder.path())?;
        let read = |name: &str| std::fs::read(folder.path().join(name));
        let (main, more) =
            (read("icebrew.conf")?, ["sessions", "hourly", "retention"].map(|name| read(&format!("more/{name}.conf"))));
        let seeds: Vec<_> = more.into_iter().map_ok(|more| [main.clone(), more].concat()).try_collect()?;
        // Only opened, since a mutated path could lead a listing anywhere.
        let open = async |bytes: &[u8]| {
            std::fs::write(folder.path().join("icebrew.conf"), bytes)?;
            Ok(Project::open(folder.path()).await.map(drop)?)
        };
        self.try_all("project files", &seeds, open).await;

        let execute = async |bytes: &[u8]| {
            let (sql, folder) = (text(bytes), tempfile::tempdir()?);
            Statement::parse_all(&sql)?;
            let mut session = SqlSession::new(with_table(folder.path()).await?).with_folder(folder.path().to_owned());
            Ok(session.run(&sql).await?.collect().await.map(drop)?)
        };
        self.try_all("statements", &STATEMENTS.map(Vec::from), execute).await;

        let (warehouse, name) = (with_table(&folder.path().join("lake")).await?, "s.t".parse()?);
        let table = warehouse.table(&name).await?;
        let (list, manifests) =
            (table.snapshot().context("no snapshot")?.manifest_list(), table.manifest_list().await?);
        for location in manifests.iter().map(|manifest| manifest.manifest_path.as_str()).chain([list]) {
            let file = icebrew::io::local_path(location).context("not local")?;
            let plan = async |bytes: &[u8]| {
                std::fs::write(file, bytes)?;
                let table = warehouse.table(&name).await?;
                for file in table.plan(&Selection::All).await?.files {
                    table.schema().as_struct().fields().iter().for_each(|column| drop(file.entry.column_range(column)));
                }
                Ok(())
            };
            let whole = std::fs::read(file)?;
            self.try_all("manifests", std::slice::from_ref(&whole), plan).await;
            std::fs::write(file, whole)?;
        }
        Ok(())
    }

    async fn try_all(&mut self, what: &str, seeds: &[Vec<u8>], parse: impl AsyncFn(&[u8]) -> Result<()>) {
        let mut accepted = 0;
        for _ in 0..self.mutations {
            let input = self.mutated(seeds);
            let attempt = std::panic::AssertUnwindSafe(Box::pin(parse(&input))).catch_unwind();
            let outcome = tokio::time::timeout(Duration::from_secs(30), attempt).await;
            accepted += usize::from(matches!(outcome, Ok(Ok(Ok(())))));
            let problem =
                PANIC.lock().ok().and_then(|mut last| last.take()).or(outcome.err().map(|_| "it hangs".to_owned()));
            self.failures.extend(
                problem.map(|problem| format!("{what}: {problem}\n  on {:.300}", input.escape_ascii().to_string())),
            );
        }
        println!("{} {what}, of which {accepted} were accepted", self.mutations);
    }

    fn mutated(&mut self, seeds: &[Vec<u8>]) -> Vec<u8> {
        let random = &mut self.random;
        let mut input = seeds[random.random_range(0..seeds.len())].clone();
        for _ in 0..*[1, 1, 2].choose(random).unwrap_or(&1) {
            // An Avro file has its records after a long header.
            let start = random.random_range(0..=input.len()).max(random.random_range(0..=input.len()));
            let length = *[0, 1, 1, 2, 5, 12].choose(random).unwrap_or(&1);
            let other = &seeds[random.random_range(0..seeds.len())];
            let new = match random.random_range(0..4) {
                0 => (0..length).map(|_| random.random()).collect(),
                1 => other
                    .iter()
                    .skip(random.random_range(0..other.len()))
                    .take(random.random_range(1..20))
                    .copied()
                    .collect(),
                2 => PIECES[random.random_range(0..PIECES.len())]
                    .repeat(*[1, 2, 500].choose(random).unwrap_or(&1))
                    .into_bytes(),
                _ => PIECES[random.random_range(0..PIECES.len())].into(),
            };
            // Half keep the length, since a binary format notices little else once that is wrong.
            let length = if random.random() { new.len() } else { length };
            input.splice(start..input.len().min(start + length), new);
        }
        input
    }
}

async fn with_table(folder: &Path) -> Result<Warehouse> {
    let warehouse = Warehouse::local(folder, Settings { memory_limit: 256 << 20, ..Settings::default() })?;
    SqlSession::new(warehouse.clone()).run(TABLE).await?;
    Ok(warehouse)
}
