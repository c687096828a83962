//! `CREATE`, `ALTER` and `DROP`.

use std::sync::Arc;

use arrow::datatypes::{Field, Schema as ArrowSchema};
use datafusion::prelude::DataFrame;
use iceberg::spec::{NestedField, Schema};
use icebrew_catalog::TableName;
use icebrew_core::Suggestion;
use icebrew_metadata::{Alteration, Layout, MetadataError, Table};
use itertools::Itertools;

use super::scope::Scope;
use super::syntax::{Definition, NewTable, TableEdit};
use super::{Effect, SqlSession, wrong};
use crate::edit::{Edit, Others};
use crate::write::{RowMode, check_properties};
use crate::{Result, TableError, iceberg_schema};

const UNCHANGED: &str = "left as it is";

impl SqlSession {
    pub(super) async fn define(&self, scope: &mut Scope<'_>, definition: Definition) -> Result<Effect> {
        let catalog = self.warehouse.catalog();
        match definition {
            Definition::CreateNamespace { name, is_lenient } => match self.existing_namespace(&name).await {
                Ok(_) if is_lenient => Ok(Effect::on(name, UNCHANGED)),
                Ok(_) if name != "default" => wrong(format!("the schema `{name}` already exists")),
                _ => Ok(catalog.create_namespace(&name).await.map(|()| Effect::on(&name, "created"))?),
            },
            Definition::DropNamespace { name, is_lenient, cascades } => match self.existing_namespace(&name).await {
                Err(TableError::Statement(_)) if is_lenient => Ok(Effect::on(name, "does not exist")),
                found => self.drop_namespace(&found?, cascades).await,
            },
            Definition::CreateTable(new) => self.create_table(scope, new).await,
            Definition::DropTable { table, is_lenient, purges } => {
                match self.warehouse.table(&scope.name(&table)?).await {
                    Err(TableError::NoSuchTable { name, .. }) if is_lenient => Ok(Effect::on(name, "does not exist")),
                    Ok(table) if purges => {
                        self.warehouse.check_changeable(&table).await?;
                        Ok(table.purge().await.map(|_| Effect::on(table.name(), "dropped, with its files"))?)
                    }
                    found => {
                        let name = found?.name().clone();
                        Ok(catalog.drop_table(&name).await.map(|_| Effect::on(&name, "dropped; its files stay"))?)
                    }
                }
            }
            Definition::AlterTable { table, edit } => self.alter_table(scope, &scope.name(&table)?, edit).await,
        }
    }

    /// The namespace as the catalog spells it.
    pub(super) async fn existing_namespace(&self, name: &str) -> Result<String> {
        let known = self.warehouse.catalog().namespaces().await?;
        let found =
            known.iter().find(|known| *known == name).or(known.iter().find(|known| known.eq_ignore_ascii_case(name)));
        match found {
            None if name != "default" => {
                wrong(format!("there is no schema `{name}`{}", Suggestion::nearest(name, &known)))
            }
            _ => Ok(found.map_or(name, String::as_str).to_owned()),
        }
    }

    async fn drop_namespace(&self, name: &str, cascades: bool) -> Result<Effect> {
        for table in self.warehouse.tables().await?.iter().filter(|table| table.namespace == name) {
            if !cascades {
                return wrong(format!("the schema `{name}` holds `{table}`; drop its tables first, or add CASCADE"));
            }
            self.warehouse.catalog().drop_table(table).await?;
        }
        self.warehouse.catalog().drop_namespace(name).await?;
        Ok(Effect::on(name, "dropped"))
    }

    fn check_definable(&self, name: &TableName) -> Result<()> {
        let is_meant = |defined: &TableName| {
            defined.namespace.eq_ignore_ascii_case(&name.namespace)
                && (defined.table == "*" || defined.table.eq_ignore_ascii_case(&name.table))
        };
        match self.defined_elsewhere.iter().any(is_meant) {
            true => wrong(format!(
                "the project defines the columns and layout of `{name}`; change its definition, or copy it with CREATE TABLE … AS"
            )),
            false => Ok(()),
        }
    }

    async fn create_table(&self, scope: &mut Scope<'_>, new: NewTable) -> Result<Effect> {
        let name = scope.name(&new.table)?;
        let existing = self.warehouse.find_in_any_case(&name).await?;
        match &existing {
            Some(table) if new.is_lenient => return Ok(Effect::on_table(table, UNCHANGED)),
            Some(table) if !new.replaces => return Err(MetadataError::Exists(table.name().clone()).into()),
            _ => self.check_definable(&name)?,
        }
        let (mut rows, is_lenient) = (None, new.is_lenient);
        let schema = match &new.rows {
            Some(query) if new.columns.is_empty() => {
                let planned = scope.query((**query).clone()).await?;
                schema_of(rows.insert(scope.respelled(planned)?))?
            }
            _ => schema_with(new.columns.clone())?,
        };
        let table = self.draft(&name, existing, schema, &new).await?;
        let columns = table.schema().as_struct().fields();
        if let Some(query) = new.rows.filter(|_| rows.is_none()) {
            rows = Some(self.rows_for(scope, &table, columns, *query).await?);
        }
        let created = async {
            if rows.is_none() && table.snapshot().is_none() && !new.replaces {
                return Ok(Effect::on_table(&table.create().await?, "created"));
            }
            let (mut edit, mut inserted) = (Edit::new(self.engine(), &table)?, None);
            if let Some(rows) = rows {
                inserted = Some(self.write(&mut edit, rows, columns, &[]).await?);
            }
            Ok(Effect {
                inserted,
                ..Effect::on_table(&edit.commit(RowMode::CopyOnWrite, Others::Go).await?, "created")
            })
        };
        match created.await {
            Err(TableError::Metadata(MetadataError::Exists(_))) if is_lenient => Ok(Effect::on(name, UNCHANGED)),
            created => created,
        }
    }

    /// The table as its next commit will make it.
    async fn draft(&self, name: &TableName, replaced: Option<Table>, schema: Schema, new: &NewTable) -> Result<Table> {
        let (layout, warehouse) =
            (Layout { schema, partitioning: new.partitioning.clone(), sort: new.sort.clone() }, &self.warehouse);
        let table = match (replaced, &new.location) {
            (Some(_), Some(_)) => return wrong("a table that is replaced keeps its location"),
            (Some(table), None) => {
                warehouse.check_changeable(&table).await?;
                table.with_layout(&layout)?.with_properties(new.properties.clone())?
            }
            (None, location) => {
                let location = match location.as_ref().map(|location| icebrew_io::resolve(&self.folder, location)) {
                    // Upkeep would take what lies there for orphans.
                    Some(location) if !self.engine().storage().list(&location).await?.is_empty() => {
                        return wrong(format!(
                            "`{location}` holds files; to adopt a table there, use `icebrew table register`"
                        ));
                    }
                    Some(location) => location,
                    None => warehouse.free_location(name).await?,
                };
                let namespace =
                    self.existing_namespace(&name.namespace).await.unwrap_or_else(|_| name.namespace.clone());
                let name = TableName::new(namespace, &name.table);
                Table::draft(
                    warehouse.catalog(),
                    self.engine().storage(),
                    &name,
                    &location,
                    &layout,
                    new.properties.clone(),
                )
                .await?
            }
        };
        check_properties(&table).map(|()| table)
    }

    async fn alter_table(&self, scope: &Scope<'_>, name: &TableName, edit: TableEdit) -> Result<Effect> {
        if let TableEdit::Rename(to) = &edit {
            let (table, mut new) = (self.warehouse.table(name).await?, scope.name(to)?);
            if to.len() == 1 {
                new.namespace.clone_from(&table.name().namespace);
            }
            self.check_definable(&new)?;
            return match self.warehouse.catalog().rename(table.name(), &new).await? {
                true => Ok(Effect::on(new, "renamed")),
                false => Err(MetadataError::Exists(new).into()),
            };
        }
        let table = self.warehouse.table_to_change(name).await?;
        let altered = match edit {
            TableEdit::Alter(alterations) => {
                for alteration in &alterations {
                    match alteration {
                        Alteration::SetProperties(properties) => {
                            check_properties(&table.with_properties(properties.clone())?)?
                        }
                        Alteration::UnsetProperties(_) => {}
                        _ => self.check_definable(table.name())?,
                    }
                }
                table.alter(&alterations).await?
            }
            TableEdit::CreateRef { new, is_lenient } if !(is_lenient && table.refs().contains_key(&new.name)) => {
                table.create_ref(&new).await?
            }
            TableEdit::DropRef { kind, name, is_lenient } if !is_lenient || table.refs().contains_key(&name) => {
                table.drop_ref(kind, &name).await?
            }
            _ => return Ok(Effect::on_table(&table, UNCHANGED)),
        };
        Ok(Effect::on_table(&altered, "altered"))
    }
}

fn schema_of(rows: &DataFrame) -> Result<Schema> {
    check_distinct(rows.schema().fields().iter().map(|field| field.name()))?;
    // Only the optimiser settles the types of a UNION or a CASE.
    let settled = rows.clone().into_optimized_plan()?;
    let fields = rows.schema().fields().iter().zip(settled.schema().fields());
    iceberg_schema(&ArrowSchema::new(
        fields.map(|(named, typed)| Field::new(named.name(), typed.data_type().clone(), true)).collect_vec(),
    ))
}

fn schema_with(columns: Vec<NestedField>) -> Result<Schema> {
    check_distinct(columns.iter().map(|column| &column.name))?;
    Ok(Schema::builder().with_fields(columns.into_iter().map(Arc::new)).build()?)
}

fn check_distinct<'a>(names: impl Iterator<Item = &'a String>) -> Result<()> {
    let twice = names.duplicates_by(|name| name.to_ascii_lowercase()).next();
    twice.map_or(Ok(()), |name| wrong(format!("two columns are named `{name}`; rename one")))
}
