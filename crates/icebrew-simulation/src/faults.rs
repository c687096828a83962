//! One fault, at one of the operations that a process makes.

use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::sync::Notify;

/// After this many operations, a full store has room again.
const FULL_FOR: usize = 25;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fault {
    Fail,
    /// The operation is done, and its caller hears of a failure.
    LoseReply,
    /// Another process does a whole job meanwhile.
    Stall,
    FillUp,
    /// The process ends there.
    Crash,
}

pub(crate) const FAULTS: [Fault; 5] = [Fault::Fail, Fault::LoseReply, Fault::Stall, Fault::FillUp, Fault::Crash];

#[derive(Debug, Default)]
pub(crate) struct Faults {
    planned: Option<(Fault, usize)>,
    operations: AtomicUsize,
    pub(crate) has_stalled: Notify,
    pub(crate) may_go_on: Notify,
    pub(crate) has_crashed: Notify,
}

impl Faults {
    pub(crate) fn at(fault: Fault, operation: usize) -> Self {
        Self { planned: Some((fault, operation)), ..Self::default() }
    }

    pub(crate) fn operations(&self) -> usize {
        self.operations.load(Ordering::SeqCst)
    }

    /// Does `operation`, or gives `failure`, or both.
    pub(crate) async fn around<T>(
        &self,
        writes: bool,
        operation: impl Future<Output = T>,
        failure: impl FnOnce() -> T,
    ) -> T {
        let number = self.operations.fetch_add(1, Ordering::SeqCst);
        match self.planned.and_then(|(fault, at)| Some((fault, number.checked_sub(at)?))) {
            Some((Fault::Fail, 0)) => failure(),
            Some((Fault::FillUp, ..FULL_FOR)) if writes => failure(),
            Some((Fault::LoseReply, 0)) => {
                drop(operation.await);
                failure()
            }
            Some((Fault::Stall, 0)) => {
                self.has_stalled.notify_one();
                self.may_go_on.notified().await;
                operation.await
            }
            Some((Fault::Crash, _)) => {
                self.has_crashed.notify_one();
                failure()
            }
            _ => operation.await,
        }
    }
}
