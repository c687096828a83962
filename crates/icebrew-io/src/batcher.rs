use std::sync::{Arc, Mutex, PoisonError};

use tokio::sync::oneshot;

type Serve<T, R> = dyn FnMut(Vec<T>) -> Vec<R> + Send;

/// Serves requests on a blocking thread. Those that arrive meanwhile are served together, and share a wait for the disk.
pub struct Batcher<T, R>(Arc<Shared<T, R>>);

struct Shared<T, R> {
    waiting: Mutex<Vec<(T, oneshot::Sender<R>)>>,
    serve: Mutex<Box<Serve<T, R>>>,
}

impl<T: Send + 'static, R: Send + 'static> Batcher<T, R> {
    /// `serve` gives a reply to each request, in order.
    pub fn new(serve: impl FnMut(Vec<T>) -> Vec<R> + Send + 'static) -> Self {
        Self(Arc::new(Shared { waiting: Mutex::default(), serve: Mutex::new(Box::new(serve)) }))
    }

    /// `None` if serving it panicked.
    pub async fn ask(&self, request: T) -> Option<R> {
        let (sender, reply) = oneshot::channel();
        let is_first = {
            let mut waiting = self.0.waiting.lock().unwrap_or_else(PoisonError::into_inner);
            waiting.push((request, sender));
            waiting.len() == 1
        };
        if is_first {
            let turn = Turn(Arc::clone(&self.0));
            tokio::task::spawn_blocking(move || drop(turn));
        }
        reply.await.ok()
    }
}

/// Serves all that wait when it is dropped. A runtime that ends drops its tasks, and others may share the batcher.
struct Turn<T, R>(Arc<Shared<T, R>>);

impl<T, R> Drop for Turn<T, R> {
    fn drop(&mut self) {
        let mut serve = self.0.serve.lock().unwrap_or_else(PoisonError::into_inner);
        let waiting = std::mem::take(&mut *self.0.waiting.lock().unwrap_or_else(PoisonError::into_inner));
        let (requests, senders): (Vec<_>, Vec<_>) = waiting.into_iter().unzip();
        for (sender, reply) in senders.into_iter().zip(serve(requests)) {
            // The asker may have gone.
            let _ = sender.send(reply);
        }
    }
}

impl<T, R> std::fmt::Debug for Batcher<T, R> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str("Batcher")
    }
}
