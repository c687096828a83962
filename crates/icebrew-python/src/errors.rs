//! Rust's errors as the classes of `icebrew.errors`.

use icebrew::features::FeatureError;
use icebrew::project::ProjectError;
use icebrew::table::TableError;
use pyo3::{PyErr, import_exception};

import_exception!(icebrew.errors, IcebrewError);
import_exception!(icebrew.errors, ProjectFileError);
import_exception!(icebrew.errors, DefinitionChangedError);
import_exception!(icebrew.errors, UsageError);
import_exception!(icebrew.errors, NotFoundError);
import_exception!(icebrew.errors, SqlError);
import_exception!(icebrew.errors, DataError);
import_exception!(icebrew.errors, ChecksFailedError);

type Raise = fn(String) -> PyErr;

pub(crate) fn to_python(error: anyhow::Error) -> PyErr {
    let error = match error.downcast::<PyErr>() {
        Ok(raised) => return raised,
        Err(error) => error,
    };
    let of_cause = |cause: &(dyn std::error::Error + 'static)| {
        let class = cause.downcast_ref().and_then(of_project).or(cause.downcast_ref().and_then(of_features));
        class.or(cause.downcast_ref().and_then(of_table))
    };
    let other: Raise = if icebrew_cli::is_usage(&error) { UsageError::new_err } else { IcebrewError::new_err };
    error.chain().find_map(of_cause).unwrap_or(other)(icebrew_core::describe(error.as_ref()))
}

fn of_project(error: &ProjectError) -> Option<Raise> {
    Some(match error {
        ProjectError::NoProject(_) | ProjectError::InvalidProject { .. } => ProjectFileError::new_err,
        ProjectError::DefinitionChanged(_) => DefinitionChangedError::new_err,
        ProjectError::ChecksFailed(_) => ChecksFailedError::new_err,
        ProjectError::Feature(error) => of_features(error)?,
        ProjectError::Table(error) => of_table(error)?,
        _ => return None,
    })
}

fn of_features(error: &FeatureError) -> Option<Raise> {
    Some(match error {
        FeatureError::Invalid(_) => UsageError::new_err,
        FeatureError::UnknownSet { .. } | FeatureError::UnknownColumn { .. } => NotFoundError::new_err,
        FeatureError::BadKeys(_) | FeatureError::Unusable(_) => DataError::new_err,
        FeatureError::Table(error) => of_table(error)?,
        _ => return None,
    })
}

fn of_table(error: &TableError) -> Option<Raise> {
    use TableError::{Inexact, InvalidFile, MissingColumn, NoSuchTable, Null, Query, Statement, UnstorableType};
    Some(match error {
        NoSuchTable { .. } => NotFoundError::new_err,
        Statement(_) | Query(_) => SqlError::new_err,
        Inexact { .. } | InvalidFile { .. } | MissingColumn(_) | Null(_) | UnstorableType { .. } => DataError::new_err,
        _ => return None,
    })
}
