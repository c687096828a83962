//! Whether a task runs, given how those before it ended.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TaskState {
    #[default]
    None,
    Running,
    Deferred,
    UpForReschedule,
    UpForRetry,
    Success,
    Failed,
    Skipped,
    UpstreamFailed,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TriggerRule {
    #[default]
    AllSuccess,
    AllFailed,
    AllDone,
    AllDoneMinOneSuccess,
    AllSkipped,
    OneSuccess,
    OneFailed,
    OneDone,
    NoneFailed,
    NoneFailedMinOneSuccess,
    NoneSkipped,
    Always,
}

/// The direct upstream tasks of one task, by how they ended.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tally {
    pub(crate) all: usize,
    success: usize,
    failed: usize,
    upstream_failed: usize,
    skipped: usize,
}

impl TaskState {
    pub fn has_ended(self) -> bool {
        self.is_failure() || matches!(self, Self::Success | Self::Skipped)
    }

    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::UpstreamFailed)
    }
}

impl std::fmt::Display for TaskState {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl Tally {
    pub(crate) fn add(&mut self, state: TaskState) {
        self.success += usize::from(state == TaskState::Success);
        self.failed += usize::from(state == TaskState::Failed);
        self.upstream_failed += usize::from(state == TaskState::UpstreamFailed);
        self.skipped += usize::from(state == TaskState::Skipped);
    }
}

impl TriggerRule {
    /// `Running` to run it, a state that it ends in without running, or `None` to wait.
    pub(crate) fn decide(self, tally: Tally) -> Option<TaskState> {
        use TaskState::{Running, Skipped, UpstreamFailed};
        let Tally { all, success, failed, upstream_failed, skipped } = tally;
        let bad = failed + upstream_failed;
        let done = success + bad + skipped == all;
        // A skip decides only once no failure can follow, so that the order in which tasks end changes nothing.
        let cases: &[(bool, TaskState)] = match self {
            _ if all == 0 => &[(true, Running)],
            Self::Always => &[(true, Running)],
            Self::AllSuccess => &[(bad > 0, UpstreamFailed), (success == all, Running), (done, Skipped)],
            Self::AllFailed => &[(success + skipped > 0, Skipped), (done, Running)],
            Self::AllDone => &[(done, Running)],
            Self::AllDoneMinOneSuccess => {
                &[(skipped > 0, Skipped), (done && success > 0, Running), (done, UpstreamFailed)]
            }
            Self::AllSkipped => &[(success + bad > 0, Skipped), (done, Running)],
            Self::OneSuccess => &[(success > 0, Running), (skipped == all, Skipped), (done, UpstreamFailed)],
            Self::OneFailed => &[(bad > 0, Running), (done, Skipped)],
            Self::OneDone => &[(success + failed > 0, Running), (done, Skipped)],
            Self::NoneFailed => &[(bad > 0, UpstreamFailed), (done, Running)],
            Self::NoneFailedMinOneSuccess => &[(bad > 0, UpstreamFailed), (skipped == all, Skipped), (done, Running)],
            Self::NoneSkipped => &[(skipped > 0, Skipped), (done, Running)],
        };
        cases.iter().find_map(|&(holds, state)| holds.then_some(state))
    }
}
