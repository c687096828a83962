//! Tasks, their order and their schedule.

use std::collections::HashSet;
use std::num::NonZeroU32;

use icebrew_core::{Day, Suggestion, Zone};
use indexmap::IndexMap;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Schedule, Task, Timetable};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Dag {
    /// Shown in the catalog, and in Airflow.
    pub description: Option<String>,
    /// Five cron fields, or a preset such as `@daily`. With none, it runs only when asked to, by days.
    pub schedule: Option<Schedule>,
    /// Of the schedule and of `ds`. By default, the project's or pipeline's.
    pub timezone: Option<Zone>,
    /// The first day on which a scheduled interval starts.
    #[serde(alias = "start_date")]
    pub start: Option<Day>,
    /// The last day on which one starts.
    #[serde(alias = "end_date")]
    pub end: Option<Day>,
    /// Runs every interval since `start`, and not only the last.
    pub catchup: bool,
    /// How many runs may be under way, among all schedulers. By default 16.
    pub max_active_runs: NonZeroU32,
    /// Values for templates, as `params.NAME`.
    pub params: Map<String, Value>,
    /// Options for each task whose kind has them.
    pub default_args: Task,
    /// By id. Each has one kind, such as `bash` or `run`, and its options.
    pub tasks: IndexMap<String, Task>,
}

impl Default for Dag {
    fn default() -> Self {
        let (description, schedule, timezone, start, end, catchup, params, default_args, tasks) = Default::default();
        let max_active_runs = const { NonZeroU32::new(16).expect("it is not zero") };
        Self { description, schedule, timezone, start, end, catchup, max_active_runs, params, default_args, tasks }
    }
}

impl Dag {
    pub fn task(mut self, id: impl Into<String>, task: Task) -> Self {
        self.tasks.insert(id.into(), task);
        self
    }

    pub fn zone(&self) -> Zone {
        self.timezone.unwrap_or_default()
    }

    pub fn timetable(&self) -> Timetable {
        Timetable { schedule: self.schedule.clone().unwrap_or_else(Schedule::daily), zone: self.zone() }
    }

    /// For each task, the positions of those that come directly after it.
    pub(crate) fn downstream(&self) -> Vec<Vec<usize>> {
        let mut downstream = vec![Vec::new(); self.tasks.len()];
        for (position, task) in self.tasks.values().enumerate() {
            for before in task.upstream().iter().filter_map(|id| self.tasks.get_index_of(id)) {
                downstream[before].push(position);
            }
        }
        downstream
    }

    /// The tasks that `id` comes after, at any distance, nearest first.
    pub(crate) fn ancestors<'a>(&'a self, id: &'a str) -> impl Iterator<Item = &'a str> {
        let (mut seen, mut unvisited) = (HashSet::new(), std::collections::VecDeque::from([id]));
        let walk = std::iter::from_fn(move || {
            let id = unvisited.pop_front()?;
            let before = self.tasks.get(id).map_or(&[][..], Task::upstream);
            unvisited.extend(before.iter().map(String::as_str).filter(|&id| seen.insert(id)));
            Some(id)
        });
        walk.skip(1)
    }

    /// Only the value of an upstream task is the same whenever it is pulled.
    pub(crate) fn check_upstream(&self, other: &str, id: &str) -> Result<(), String> {
        self.position(other)?;
        match self.ancestors(id).contains(&other) {
            true => Ok(()),
            false => Err(format!("`{other}` is not upstream of this task; add it to `after`")),
        }
    }

    pub fn position(&self, id: &str) -> Result<usize, String> {
        let unknown = || format!("there is no task `{id}`{}", Suggestion::nearest(id, self.tasks.keys()));
        self.tasks.get_index_of(id).ok_or_else(unknown)
    }

    /// Each task with its id, after its upstream ones. There are none if they form a cycle.
    pub fn tasks_in_order(&self) -> impl Iterator<Item = (&String, &Task)> {
        self.order().unwrap_or_default().into_iter().filter_map(|position| self.tasks.get_index(position))
    }

    /// The positions of the tasks, each after its upstream ones. An error names a cycle.
    pub fn order(&self) -> Result<Vec<usize>, String> {
        let downstream = self.downstream();
        let mut unmet = self.tasks.values().map(|task| task.upstream().len()).collect_vec();
        let (mut order, mut visited) = (unmet.iter().positions(|&count| count == 0).collect_vec(), 0);
        while let Some(&position) = order.get(visited) {
            for &next in &downstream[position] {
                unmet[next] -= 1;
                order.extend((unmet[next] == 0).then_some(next));
            }
            visited += 1;
        }
        let is_stuck = |id: &&String| self.tasks.get_index_of(*id).is_some_and(|position| unmet[position] > 0);
        let mut path = indexmap::IndexSet::new();
        for id in std::iter::successors(self.tasks.keys().find(is_stuck), |&id| {
            self.tasks[id].upstream().iter().find(is_stuck)
        }) {
            if let (first, false) = path.insert_full(id) {
                return Err(format!("tasks form a cycle: {} after {id}", path[first..].iter().join(" after ")));
            }
        }
        Ok(order)
    }
}
