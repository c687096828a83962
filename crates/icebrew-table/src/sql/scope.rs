//! Finds what the names in one statement stand for, and plans its queries.

use std::collections::{HashMap, HashSet};
use std::ops::ControlFlow;
use std::sync::Arc;

use arrow::array::AsArray;
use arrow::datatypes::TimestampMicrosecondType;
use datafusion::catalog::TableProvider;
use datafusion::common::{DFSchema, TableReference};
use datafusion::logical_expr::{Expr, ExprSchemable};
use datafusion::prelude::{DataFrame, SessionContext};
use datafusion::sql::parser::Statement as QueryStatement;
use datafusion::sql::sqlparser::ast::{
    self, Ident, ObjectName, SelectItem, TableFactor, TimezoneInfo, VisitMut, VisitorMut,
};
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::parser::Parser;
use iceberg::spec::{NestedField, PrimitiveType};
use icebrew_catalog::TableName;
use icebrew_metadata::{AsOf, Table};
use itertools::Itertools;

use super::assign::assigner;
use super::letter_case::Spellings;
use super::syntax::{Notes, Point};
use super::{SqlSession, read_only, register, wrong};
use crate::edit::Edit;
use crate::engine::CATALOG;
use crate::scan::ReadLog;
use crate::{Result, metadata_tables};

/// The namespace under which a statement reads the rows that it changes, each with its place.
const TARGET: &str = "@target";

pub(super) struct Scope<'a> {
    session: &'a SqlSession,
    notes: &'a Notes,
    context: SessionContext,
    /// A statement sees one version of each.
    tables: HashMap<TableName, Table>,
    target: Option<(Table, Arc<ReadLog>)>,
    /// The names that DataFusion could not take. It sees the first as `"@0".table`.
    renamed: Vec<Vec<Ident>>,
    spellings: Spellings,
}

/// What a name in `FROM` stands for.
enum Relation {
    Rows(Table),
    Metadata(Table, &'static str),
    Files(String),
}

impl<'a> Scope<'a> {
    pub(super) fn new(session: &'a SqlSession, notes: &'a Notes) -> Self {
        let context = session.engine().session();
        context.state_ref().write().config_mut().options_mut().catalog.default_schema.clone_from(&session.namespace);
        Self {
            session,
            notes,
            context,
            tables: HashMap::new(),
            target: None,
            renamed: Vec::new(),
            spellings: Spellings::default(),
        }
    }

    pub(super) fn context(&self) -> &SessionContext {
        &self.context
    }

    /// The name of a table itself, with no branch or other part after it.
    pub(super) fn name(&self, path: &[Ident]) -> Result<TableName> {
        if path.iter().any(|part| part.quote_style == Some('\'') || self.notes.point(part).is_some()) {
            return wrong("a file, or a table as of an earlier time, can only be read");
        }
        let parts = path.iter().map(|part| self.notes.catalog_name(part)).collect_vec();
        Ok(match &parts[usize::from(parts.len() > 2 && parts[0] == CATALOG)..] {
            [table] => TableName::new(&self.session.namespace, table),
            [namespace @ .., table] => TableName::new(namespace.join("."), table),
            [] => return wrong("a table needs a name"),
        })
    }

    /// Begins a change to the rows of a table or of its branch. What the statement reads of it is noted from now on.
    pub(super) async fn edit(&mut self, path: &[Ident]) -> Result<Edit> {
        let Relation::Rows(table) = self.relation(path).await? else {
            return wrong("files and metadata tables can only be read");
        };
        self.session.warehouse.check_changeable(&table).await?;
        let edit = Edit::new(self.session.engine(), &table)?;
        self.target = Some((table, Arc::clone(&edit.log)));
        Ok(edit)
    }

    /// The rows of the table that is being edited, for `FROM`.
    pub(super) fn target(alias: &Ident) -> Result<TableFactor> {
        Self::named([TARGET, &alias.value.to_ascii_lowercase()].map(|part| Ident::with_quote('"', part)).to_vec())
    }

    pub(super) fn named(path: Vec<Ident>) -> Result<TableFactor> {
        let mut table = Parser::new(&GenericDialect).try_with_sql("name")?.parse_table_factor()?;
        if let TableFactor::Table { name, .. } = &mut table {
            *name = ObjectName::from(path);
        }
        Ok(table)
    }

    pub(super) async fn table(&mut self, path: &[Ident]) -> Result<Table> {
        match self.relation(path).await? {
            Relation::Rows(table) => Ok(table),
            _ => wrong("this takes a table, and no file or metadata table; try DESCRIBE SELECT * FROM …"),
        }
    }

    /// Plans a query. Its columns' names are in lower case until [`Scope::respelled`].
    pub(super) async fn query(&mut self, query: ast::Query) -> Result<DataFrame> {
        self.plan(QueryStatement::Statement(ast::Statement::Query(query.into()).into())).await
    }

    pub(super) fn respelled(&self, rows: DataFrame) -> Result<DataFrame> {
        self.spellings.restore(rows)
    }

    pub(super) async fn plan(&mut self, mut statement: QueryStatement) -> Result<DataFrame> {
        let _ = sql_within(&mut statement).map(|sql| sql.visit(self));
        let references = self.context.state().resolve_table_references(&statement)?;
        for reference in references {
            self.bind(reference).await?;
        }
        let _ = sql_within(&mut statement).map(|sql| {
            ast::visit_expressions_mut(sql, |expression| {
                self.spellings.respell_members(expression);
                ControlFlow::<()>::Continue(())
            })
        });
        let plan = self.context.state().statement_to_plan(statement).await?;
        read_only().verify_plan(&plan)?;
        Ok(self.context.execute_logical_plan(plan).await?)
    }

    /// Plans an expression that reads no table.
    pub(super) fn constant(&mut self, mut expr: ast::Expr) -> Result<Expr> {
        let _ = expr.visit(self);
        let state = self.context.state_ref();
        Ok(state
            .read()
            .create_logical_expr_from_sql_expr(ast::ExprWithAlias { expr, alias: None }, &DFSchema::empty())?)
    }

    async fn bind(&mut self, reference: TableReference) -> Result<()> {
        let name = TableName::new(reference.schema().unwrap_or(&self.session.namespace), reference.table());
        if name.namespace == "information_schema" {
            for name in self.session.warehouse.tables().await? {
                let table = self.load(&name).await?;
                // One table that cannot be read must not hide the others.
                let _ = self.session.engine().provider(&table).and_then(|table| register(&self.context, name, table));
            }
            return Ok(());
        }
        let is_function = self.session.engine().state().table_functions().contains_key(&reference.to_string());
        if is_function || self.context.table_exist(reference.clone()).unwrap_or(false) {
            return Ok(());
        }
        let renamed =
            name.namespace.strip_prefix('@').and_then(|number| self.renamed.get(number.parse::<usize>().ok()?));
        let path = renamed.cloned().unwrap_or_else(|| reference.to_vec().into_iter().map(Ident::new).collect());
        let table = match &self.target {
            Some((table, log)) if name.namespace == TARGET => {
                self.session.engine().logged_provider(table, log, true)?
            }
            _ => self.provider(&path).await?,
        };
        register(&self.context, name, self.spellings.fold(&self.context, table)?)
    }

    async fn provider(&mut self, path: &[Ident]) -> Result<Arc<dyn TableProvider>> {
        let engine = self.session.engine();
        Ok(match (self.relation(path).await?, &self.target) {
            (Relation::Rows(table), Some((target, log)))
                if (table.name(), table.snapshot()) == (target.name(), target.snapshot()) =>
            {
                engine.logged_provider(&table, log, false)?
            }
            (Relation::Rows(table), _) => engine.provider(&table)?,
            (Relation::Metadata(table, name), _) => {
                self.context.read_batch(metadata_tables::read(&table, name, engine.zone()).await?)?.into_view()
            }
            (Relation::Files(pattern), _) => engine.read_local_files(&self.session.folder, &pattern).await?.into_view(),
        })
    }

    async fn relation(&mut self, path: &[Ident]) -> Result<Relation> {
        if let Some(pattern) = self.file_pattern(path) {
            return Ok(Relation::Files(pattern));
        }
        let mut path = path.to_vec();
        let mut point = match path.last().and_then(|last| self.notes.point(last)) {
            Some(Point::Version(version)) => Some(version.clone()),
            Some(Point::Time(time)) => Some(AsOf::Time(self.instant((**time).clone()).await?.div_euclid(1000))),
            None => None,
        };
        path.truncate(path.len() - usize::from(point.is_some()));
        let mut suffix = None;
        // A real table of that name comes first.
        if let Some(found) = self.suffix(&path)
            && self.session.warehouse.find_in_any_case(&self.name(&path)?).await?.is_none()
        {
            (path, suffix) = (found.0, Some(found.1));
        }
        let table = self.load(&self.name(&path)?).await?;
        let metadata = suffix.as_deref().and_then(metadata_table);
        if let Some(named) = suffix.as_deref().and_then(named_point)
            && point.replace(named).is_some()
        {
            return wrong("a tag or branch cannot also be read AS OF another point");
        }
        let table = point.map_or(Ok(table.clone()), |point| table.as_of(&point))?;
        Ok(if let Some(name) = metadata { Relation::Metadata(table, name) } else { Relation::Rows(table) })
    }

    /// Splits `table.snapshots`, `"table$snapshots"` or `table.branch_x`.
    fn suffix(&self, path: &[Ident]) -> Option<(Vec<Ident>, String)> {
        let (last, before) = path.split_last()?;
        let last = self.notes.spelling(last);
        let (path, suffix) = match last.rsplit_once('$') {
            Some((table, suffix)) => ([before, &[Ident::with_quote('"', table)]].concat(), suffix),
            None => (before.to_vec(), last.as_str()),
        };
        (!path.is_empty() && (metadata_table(suffix).is_some() || named_point(suffix).is_some()))
            .then(|| (path, suffix.to_owned()))
    }

    /// `'file.csv'`, or as in Spark, ``parquet.`folder` ``.
    fn file_pattern(&self, path: &[Ident]) -> Option<String> {
        match path {
            [file] if file.quote_style == Some('\'') => Some(file.value.clone()),
            [format, file]
                if file.quote_style == Some('`')
                    && ["parquet", "csv", "json"].contains(&format.value.to_lowercase().as_str()) =>
            {
                let file = self.notes.spelling(file);
                let is_folder = self.session.folder.join(&file).is_dir();
                Some(if is_folder {
                    format!("{}/**/*.{}*", icebrew_io::Glob::escape(&file), format.value.to_lowercase())
                } else {
                    file
                })
            }
            _ => None,
        }
    }

    async fn load(&mut self, name: &TableName) -> Result<Table> {
        if let Some(table) = self.tables.get(name) {
            return Ok(table.clone());
        }
        let table = self.session.warehouse.table(name).await?;
        Ok(self.tables.entry(table.name().clone()).or_insert(table).clone())
    }

    /// A time as text, as a timestamp, or as in Spark, as seconds after the epoch. The result is in microseconds.
    pub(super) async fn instant(&mut self, mut time: ast::Expr) -> Result<i64> {
        // Arrow reads no time without seconds.
        if let ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::SingleQuotedString(text), .. }) = &mut time
            && let [.., b' ' | b'T', _, _, b':', _, _] = text.as_bytes()
        {
            text.push_str(":00");
        }
        let mut time = self.constant(time)?;
        if time.get_type(&DFSchema::empty())?.is_numeric() {
            time = datafusion::logical_expr::cast(time, arrow::datatypes::DataType::Int64);
            time = datafusion::logical_expr::cast(
                time,
                arrow::datatypes::DataType::Timestamp(arrow::datatypes::TimeUnit::Second, Some("+00:00".into())),
            );
        }
        let assign = assigner(
            &NestedField::optional(0, "time", PrimitiveType::Timestamptz.into()),
            self.session.engine().zone(),
        )?;
        let rows = self.context.read_empty()?.select(vec![assign(time)])?.collect().await?;
        let instant =
            rows.iter().find_map(|rows| rows.column(0).as_primitive::<TimestampMicrosecondType>().iter().next()?);
        instant.map_or_else(|| wrong("the time after AS OF is null"), Ok)
    }
}

impl VisitorMut for Scope<'_> {
    type Break = ();

    fn pre_visit_relation(&mut self, relation: &mut ObjectName) -> ControlFlow<()> {
        let path = relation.0.iter().filter_map(|part| part.as_ident().cloned()).collect_vec();
        let is_plain = |part: &Ident| part.quote_style.is_none() && !part.value.contains('$');
        let is_special = match &path[..] {
            // It may name a subquery of `WITH`.
            [only] => only.quote_style == Some('\'') || self.suffix(&path).is_some(),
            [namespace, _] if [TARGET, "information_schema"].contains(&namespace.value.as_str()) => false,
            [namespace, table] => !is_plain(namespace) || !is_plain(table) || self.suffix(&path).is_some(),
            _ => true,
        };
        if let Some(last) = path.iter().rfind(|part| self.notes.point(part).is_none()).filter(|_| is_special) {
            let shown = if self.file_pattern(&path).is_some() {
                std::path::Path::new(&last.value).file_stem().and_then(|stem| stem.to_str())
            } else {
                None
            };
            let parts = [format!("@{}", self.renamed.len()), shown.unwrap_or(&last.value).to_ascii_lowercase()];
            *relation = ObjectName::from(parts.map(|part| Ident::with_quote('"', part)).to_vec());
            self.renamed.push(path);
        }
        ControlFlow::Continue(())
    }

    /// Keeps the namespaces that stand in for others out of the names of result columns.
    fn post_visit_table_factor(&mut self, table: &mut TableFactor) -> ControlFlow<()> {
        if let TableFactor::Table { name, alias: alias @ None, .. } = table
            && let [Some(namespace), Some(name)] = name.0.iter().map(|part| part.as_ident()).collect_vec()[..]
            && namespace.value.starts_with('@')
        {
            *alias = Some(ast::TableAlias { explicit: true, name: name.clone(), columns: Vec::new(), at: None });
        }
        ControlFlow::Continue(())
    }

    fn post_visit_select(&mut self, select: &mut ast::Select) -> ControlFlow<()> {
        // DataFusion would give `FROM t` no columns.
        select.projection.extend(select.projection.is_empty().then(|| SelectItem::Wildcard(Default::default())));
        let (mut seen, is_alone) = (HashSet::new(), select.projection.len() == 1);
        for (position, item) in select.projection.iter_mut().enumerate() {
            match item {
                SelectItem::ExprWithAlias { alias, .. } => self.spellings.note_alias(self.notes.spelling(alias)),
                // DataFusion refuses two columns of one name, as in `SELECT NULL, NULL`.
                SelectItem::UnnamedExpr(expr)
                    if !seen.insert(expr.to_string().to_lowercase())
                        || !is_alone && matches!(expr, ast::Expr::Subquery(_)) =>
                {
                    *item = SelectItem::ExprWithAlias {
                        expr: expr.clone(),
                        alias: Ident::new(format!("column{}", position + 1)),
                    };
                }
                _ => {}
            }
        }
        ControlFlow::Continue(())
    }

    fn pre_visit_expr(&mut self, expression: &mut ast::Expr) -> ControlFlow<()> {
        // DataFusion would drop the offset, and the rest would then be read in the session's zone.
        if let ast::Expr::TypedString(literal) = expression
            && let ast::DataType::Timestamp(_, zone @ TimezoneInfo::None) = &mut literal.data_type
            && literal
                .value
                .clone()
                .into_string()
                .is_some_and(|text| text.chars().skip("YYYY-MM-DD ".len()).any(|char| !"0123456789:. ".contains(char)))
        {
            *zone = TimezoneInfo::WithTimeZone;
        }
        ControlFlow::Continue(())
    }
}

fn sql_within(statement: &mut QueryStatement) -> Option<&mut ast::Statement> {
    match statement {
        QueryStatement::Statement(sql) => Some(sql),
        QueryStatement::Explain(explain) => sql_within(&mut explain.statement),
        _ => None,
    }
}

fn metadata_table(suffix: &str) -> Option<&'static str> {
    metadata_tables::NAMES.into_iter().find(|name| name.eq_ignore_ascii_case(suffix))
}

fn named_point(suffix: &str) -> Option<AsOf> {
    let number = |prefix| suffix.strip_prefix(prefix)?.parse().ok();
    let name = suffix.strip_prefix("branch_").or(suffix.strip_prefix("tag_")).map(|name| AsOf::Name(name.to_owned()));
    name.or(number("snapshot_id_").map(AsOf::Snapshot)).or(number("at_timestamp_").map(AsOf::Time))
}

/// `SELECT items FROM from WHERE filter`. With no items, it selects all.
pub(super) fn select(
    items: Vec<SelectItem>,
    from: ast::TableWithJoins,
    filter: Option<ast::Expr>,
) -> Result<ast::Query> {
    let mut query = Parser::new(&GenericDialect).try_with_sql("SELECT *")?.parse_query()?;
    if let ast::SetExpr::Select(select) = &mut *query.body {
        select.projection.retain(|_| items.is_empty());
        select.projection.extend(items);
        (select.from, select.selection) = (vec![from], filter);
    }
    Ok(*query)
}
