//! Runs async work for a Python caller, without the GIL.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use pyo3::prelude::*;
use tokio::runtime::Runtime;

use crate::errors::to_python;

const SIGNAL_DELAY: Duration = Duration::from_millis(50);

/// A forked process has none of its parent's threads, so it gets a runtime of its own.
fn runtime() -> std::io::Result<&'static Runtime> {
    static OF_PROCESS: Mutex<Option<(u32, &'static Runtime)>> = Mutex::new(None);
    let (mut known, process) = (OF_PROCESS.lock().unwrap_or_else(PoisonError::into_inner), std::process::id());
    match *known {
        Some((owner, runtime)) if owner == process => Ok(runtime),
        _ => Ok(known.insert((process, Box::leak(Box::new(icebrew_cli::runtime()?)))).1),
    }
}

/// A signal handler that raises, as that of Ctrl-C does, drops the work.
pub(crate) fn wait<T: Send>(py: Python<'_>, work: impl AsyncFnOnce() -> anyhow::Result<T> + Send) -> PyResult<T> {
    let runtime = runtime()?;
    let interrupted = async || loop {
        tokio::time::sleep(SIGNAL_DELAY).await;
        if let Some(Err(raised)) = Python::try_attach(|py| py.check_signals()) {
            return Err(raised.into());
        }
    };
    let either = async || tokio::select! { biased; done = work() => done, raised = interrupted() => raised };
    py.detach(|| runtime.block_on(either())).map_err(to_python)
}
