//! `icebrew._native`. Options and reports cross as JSON, and rows as Arrow streams.

mod errors;
mod online;
mod project;
mod rows;
mod runtime;
mod tasks;

use pyo3::prelude::*;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[pymodule]
mod _native {
    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::online::OnlineReader;
    #[pymodule_export]
    use crate::project::Project;
    #[pymodule_export]
    use crate::rows::Rows;
    #[pymodule_export]
    use crate::tasks::Variables;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// Runs the `icebrew` command, and returns its exit code.
    #[pyfunction]
    fn main(py: Python<'_>, arguments: Vec<std::ffi::OsString>) -> u8 {
        py.detach(|| icebrew_cli::call(arguments, Default::default()))
    }
}

fn from_json<T: serde::de::DeserializeOwned>(json: &str) -> PyResult<T> {
    let unplaced =
        |error: serde_json::Error| error.to_string().split(" at line ").next().unwrap_or_default().to_owned();
    serde_json::from_str(json).map_err(|error| errors::UsageError::new_err(unplaced(error)))
}
