use std::path::{Path, PathBuf};

use datafusion::prelude::DataFrame;
use icebrew_actions::{KafkaSpec, PostgresSpec, Registry};
use icebrew_core::{Day, Every, Suggestion, check_name, check_versioned_name, describe};
use icebrew_hooks::ConnectionKind;
use icebrew_io::{Storage, resolve};
use icebrew_table::{Engine, Settings, SqlSession, TableName, Warehouse, column, within_days};

use crate::file::{ProjectFile, Texts};
use crate::graph::{ACTIONS, FEATURES, RAW, REJECTS};
use crate::quality::results_table;
use crate::{Days, ProjectError, Result, file_error};

/// A project's folder, with its definitions read and its warehouse open.
pub struct Project {
    pub(crate) folder: PathBuf,
    pub(crate) file: ProjectFile,
    pub(crate) texts: Texts,
    /// What the caller registered.
    pub(crate) code: Registry,
    pub(crate) registry: Registry,
    pub(crate) warehouse: Warehouse,
}

impl Project {
    pub async fn open(folder: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(folder, Registry::default()).await
    }

    /// Opens a project that also has the parsers and actions of `registry`. It writes nothing.
    pub async fn open_with(folder: impl AsRef<Path>, registry: Registry) -> Result<Self> {
        let folder = folder.as_ref();
        let folder = folder.canonicalize().map_err(|cause| match cause.kind() {
            std::io::ErrorKind::NotFound => ProjectError::NoProject(folder.to_owned()),
            _ => file_error("open", folder)(cause),
        })?;
        Self::of_texts(Texts::read(&Storage::new()?, &folder).await?, folder, registry)
    }

    /// The project as its files are now.
    pub async fn reopened(&self) -> Result<Self> {
        Self::open_with(&self.folder, self.code.clone()).await
    }

    /// The project as it would be with `text` in a file under `definitions/`.
    pub(crate) fn with_file(&self, name: &str, text: String) -> Result<Self> {
        Self::of_texts(self.texts.with(name, text), self.folder.clone(), self.code.clone())
    }

    fn of_texts(texts: Texts, folder: PathBuf, code: Registry) -> Result<Self> {
        let (file, mut registry) = (ProjectFile::parse(&texts, &folder)?, code.clone());
        check_entries(&file, &mut registry).map_err(|(key, problem)| texts.invalid(&key, problem))?;

        let location = match file.warehouse.as_deref().unwrap_or("warehouse") {
            cut if cut.ends_with(':') => {
                return Err(texts.invalid("warehouse", "put it in quotes: `//` starts a comment"));
            }
            warehouse => resolve(&folder, warehouse),
        };
        let defaults = Settings::default();
        let settings = Settings {
            zone: file.timezone,
            memory_limit: file.memory_limit.unwrap_or(defaults.memory_limit),
            ..defaults
        };
        let storage = Storage::with_settings(file.storage.clone())?;
        let catalog =
            file.catalog.open(&folder, &storage).map_err(|error| texts.invalid("catalog", describe(&error)))?;
        let warehouse = Warehouse::new(Engine::new(storage, settings)?, catalog, location);
        let project = Self { folder, file, texts, code, registry, warehouse };
        if !project.file.dags.is_empty() {
            project.checked_dags()?;
        }
        Ok(project)
    }

    /// The project on another warehouse than its file names.
    pub fn with_warehouse(self, warehouse: Warehouse) -> Self {
        Self { warehouse, ..self }
    }

    pub fn name(&self) -> &str {
        &self.file.name
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn warehouse(&self) -> &Warehouse {
        &self.warehouse
    }

    /// Runs statements in a new [`Project::sql_session`], and returns the rows of the last.
    pub async fn sql(&self, sql: &str) -> Result<DataFrame> {
        Ok(self.sql_session().run(sql).await?)
    }

    /// The events that happened on `days`, where the SQL `filter` holds. With no `columns`, it has all.
    pub async fn read_action(
        &self,
        name: &str,
        days: Days,
        columns: &[String],
        filter: Option<&str>,
    ) -> Result<DataFrame> {
        days.check()?;
        let (engine, name) = (self.engine(), name.strip_prefix("actions.").unwrap_or(name));
        let mut rows = engine.read(&self.warehouse.table(&TableName::new(ACTIONS, name)).await?)?;
        if days.from.or(days.to).is_some() {
            let time = column(&self.registry.definition(name, engine.zone())?.time);
            rows = rows.filter(within_days(
                time,
                engine.zone(),
                days.from.unwrap_or(Day::MIN),
                days.to.unwrap_or(Day::MAX - 1),
            ))?;
        }
        if let Some(filter) = filter {
            let holds = engine.parse_expression(filter, rows.schema().as_arrow())?;
            rows = rows.filter(holds)?;
        }
        Ok(if columns.is_empty() {
            rows
        } else {
            rows.select(columns.iter().map(|name| column(name)).collect::<Vec<_>>())?
        })
    }

    /// SQL over the warehouse's tables, and over files with paths that start at the project's folder.
    pub fn sql_session(&self) -> SqlSession {
        let actions = self.registry.action_names().map(|name| TableName::new(ACTIONS, name));
        let rejects = self.file.sources.keys().map(|name| TableName::new(REJECTS, name));
        let topics = self.topics().map(|(.., table)| table.clone());
        let copies = self.file.databases.keys().map(|name| TableName::new(RAW, name));
        let own = [TableName::new(FEATURES, "*"), results_table(), crate::erase::record_table()];
        let defined = itertools::chain!(actions, rejects, topics, copies, own);
        SqlSession::new(self.warehouse.clone()).with_folder(self.folder.clone()).with_defined_tables(defined)
    }

    /// The sources that are on Kafka, each with the table that its messages land in.
    pub fn topics(&self) -> impl Iterator<Item = (&str, &KafkaSpec, &TableName)> {
        self.file
            .sources
            .iter()
            .filter_map(|(name, source)| Some((name.as_str(), source.kafka.as_ref()?, source.table.as_ref()?)))
    }

    /// How often the project builds `table`.
    pub(crate) fn every_of(&self, table: &TableName) -> Every {
        let source = || self.file.sources.get(&self.registry.action(&table.table).ok()?.pre_transform().source);
        match table.namespace.as_str() {
            ACTIONS => source().map(|source| source.every),
            FEATURES => self.file.features.get(&table.table).map(|set| set.every),
            _ => None,
        }
        .unwrap_or_default()
    }

    pub(crate) fn engine(&self) -> &Engine {
        self.warehouse.engine()
    }

    /// `text` with `${NAME}` in place of each value from the environment that is long enough to be a secret.
    pub(crate) fn masked(&self, text: &str) -> String {
        const SHORTEST_SECRET: usize = 8;
        let secrets = self.file.variables.iter().filter(|(_, value)| value.expose().len() >= SHORTEST_SECRET);
        secrets.fold(text.to_owned(), |text, (name, value)| {
            let (quoted, mask) = (serde_json::Value::from(value.expose()).to_string(), format!("${{{name}}}"));
            text.replace(&quoted[1..quoted.len() - 1], &mask).replace(value.expose(), &mask)
        })
    }

    /// An error in the project file, at `key`.
    pub(crate) fn invalid(&self, key: &str, problem: impl ToString) -> ProjectError {
        self.texts.invalid(key, problem)
    }
}

/// Checks each entry by itself, and adds the declared parsers and actions to `registry`.
/// The error is a key and its problem.
fn check_entries(file: &ProjectFile, registry: &mut Registry) -> Result<(), (String, String)> {
    fn at<T, E: std::error::Error + 'static>(
        section: &str,
        name: &str,
        checked: Result<T, E>,
    ) -> Result<(), (String, String)> {
        checked.map(drop).map_err(|error| (format!("{section}.{name}"), describe(&error)))
    }
    for (name, source) in file.all_sources() {
        at("sources", name, check_name(name))?;
        at("sources", name, source.check())?;
        if let Some(PostgresSpec { connection, .. }) = &source.postgres
            && file.connections.get(connection).is_none_or(|known| known.kind != ConnectionKind::Postgres)
        {
            let nearest = Suggestion::nearest(connection, file.connections.keys().filter(|known| *known != connection));
            let problem = format!("there is no connection `{connection}` of kind postgres{nearest}");
            return Err((format!("sources.{name}.postgres.connection"), problem));
        }
    }
    for (name, parser) in &file.parsers {
        at("parsers", name, registry.declare_parser(name, parser.clone()))?;
    }
    for name in file.parsers.keys() {
        at("parsers", name, registry.attribute(name))?;
    }
    for (name, action) in &file.actions {
        at("actions", name, registry.declare_action(name, action.clone()))?;
    }
    for (name, set) in &file.features {
        at("features", name, check_versioned_name(name))?;
        at("features", name, set.check())?;
        if set.online && file.online.is_none() {
            return Err((
                format!("features.{name}.online"),
                "the project has no `online { url = … }` to push to".to_owned(),
            ));
        }
    }
    for (name, connection) in &file.connections {
        at("connections", name, connection.check())?;
    }
    for (name, alert) in &file.alerts {
        alert.problem(file).map_or(Ok(()), |problem| Err((format!("alerts.{name}"), problem)))?;
    }
    file.check_catalogs()?;
    file.checks.iter().try_for_each(|(name, suite)| at("checks", name, suite.check()))
}
