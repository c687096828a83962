//! Online values as Python's own.

use icebrew::features::OnlineValue;
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyString};

use crate::errors::{UsageError, to_python};
use crate::runtime::wait;

#[pyclass(frozen, module = "icebrew._native")]
pub(crate) struct OnlineReader(pub(crate) icebrew::features::OnlineReader);

#[pymethods]
impl OnlineReader {
    /// A key is a dict by column or, if the set's key has one column, its value.
    fn get<'py>(&self, py: Python<'py>, keys: Vec<Bound<'py, PyAny>>) -> PyResult<Vec<Bound<'py, PyDict>>> {
        let first_column = self.0.key_columns().into_iter().next().unwrap_or_default();
        let key = |key: &Bound<'py, PyAny>| {
            let named = match key.cast::<PyDict>() {
                Ok(parts) => {
                    parts.iter().map(|(name, part)| Ok((name.extract()?, key_text(&part)?))).collect::<PyResult<_>>()?
                }
                Err(_) => vec![(first_column.clone(), key_text(key)?)],
            };
            self.0.key(&named).map_err(|error| to_python(error.into()))
        };
        let keys = keys.iter().map(key).collect::<PyResult<Vec<_>>>()?;
        let rows = wait(py, async || Ok(self.0.get(&keys).await?))?;
        let (mut dicts, mut columns) = (Vec::with_capacity(rows.len()), Vec::new());
        for (position, row) in rows.iter().enumerate() {
            if position == 0 || !row.has_columns_of(&rows[position - 1]) {
                let column = |(name, data_type)| Ok((PyString::intern(py, name), parser(py, data_type)?));
                columns = row.columns().map(column).collect::<PyResult<_>>()?;
            }
            let dict = PyDict::new(py);
            for ((name, parser), value) in columns.iter().zip(&row.values) {
                match (parser, value.as_str()) {
                    (Some(parser), Some(text)) => dict.set_item(name, parser.call1((text.replace('Z', "+00:00"),))?)?,
                    _ => dict.set_item(name, to_object(py, value)?)?,
                }
            }
            dicts.push(dict);
        }
        Ok(dicts)
    }
}

fn key_text(part: &Bound<'_, PyAny>) -> PyResult<String> {
    match part.cast::<PyFloat>().map(|number| number.value()) {
        _ if part.is_none() => Err(UsageError::new_err("a key cannot be None")),
        _ if part.is_instance_of::<PyBool>() => Ok(part.is_truthy()?.to_string()),
        // pandas turns whole numbers into floats.
        Ok(number) if number.fract() == 0.0 && number.abs() < 2f64.powi(53) => Ok((number as i64).to_string()),
        _ => Ok(part.str()?.to_cow()?.into_owned()),
    }
}

/// What reads a type that is stored as text.
fn parser<'py>(py: Python<'py>, data_type: &str) -> PyResult<Option<Bound<'py, PyAny>>> {
    let of_dates = |class: &str| py.import("datetime")?.getattr(class)?.getattr("fromisoformat");
    match data_type {
        "DATE" => of_dates("date").map(Some),
        _ if data_type.starts_with("TIMESTAMP") => of_dates("datetime").map(Some),
        _ if data_type.starts_with("DECIMAL") => py.import("decimal")?.getattr("Decimal").map(Some),
        _ => Ok(None),
    }
}

fn to_object<'py>(py: Python<'py>, value: &OnlineValue) -> PyResult<Bound<'py, PyAny>> {
    match value {
        OnlineValue::Boolean(truth) => truth.into_bound_py_any(py),
        OnlineValue::Integer(number) => number.as_i64().into_bound_py_any(py),
        OnlineValue::F32(number) => number.into_bound_py_any(py),
        OnlineValue::F64(number) => number.into_bound_py_any(py),
        OnlineValue::String(text) => text.as_str().into_bound_py_any(py),
        OnlineValue::Binary(bytes) => Ok(PyBytes::new(py, bytes).into_any()),
        OnlineValue::Array(values) => {
            values.iter().map(|value| to_object(py, value)).collect::<PyResult<Vec<_>>>()?.into_bound_py_any(py)
        }
        OnlineValue::Map(pairs) => {
            let dict = PyDict::new(py);
            pairs.iter().try_for_each(|(key, value)| dict.set_item(to_object(py, key)?, to_object(py, value)?))?;
            Ok(dict.into_any())
        }
        OnlineValue::Nil | OnlineValue::Ext(..) => Ok(py.None().into_bound(py)),
    }
}
