use datafusion::common::runtime::SpawnedTask;
use futures::stream::{self, BoxStream, StreamExt};
use tokio::task::JoinError;

/// Runs `jobs` as tasks, `at_once` at a time, and gives their results in order. Dropping the stream stops them.
pub fn in_parallel<T: Send + 'static, E: From<JoinError> + Send + 'static>(
    jobs: Vec<impl Future<Output = Result<T, E>> + Send + 'static>,
    at_once: usize,
) -> BoxStream<'static, Result<T, E>> {
    let spawned = |job| async move { SpawnedTask::spawn(job).join_unwind().await? };
    stream::iter(jobs.into_iter().map(spawned).collect::<Vec<_>>()).buffered(at_once).boxed()
}
