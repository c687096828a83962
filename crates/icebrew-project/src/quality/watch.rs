//! A source's parsers and checks, on messages that have just come.

use arrow::array::{AsArray, Date32Array, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::compute::kernels::cmp::eq;
use arrow::datatypes::Date32Type;
use icebrew_actions::{Glance, LineCounts, LineProbe, ParseStage, RawFile, StagedAction, messages};
use icebrew_core::{ARRIVAL_DAY, Day};
use icebrew_quality::{CheckResult, Checker, Sample, Vigil};
use icebrew_table::TableName;
use itertools::Itertools;

use crate::erase::{Erased, record_table};
use crate::graph::{ACTIONS, Graph};
use crate::{Project, Result};

/// Tells a stream's measures from a day's, which have alerts of their own.
const IN_THE_STREAM: &str = " in the stream";

pub struct Watch<'a> {
    project: &'a Project,
    source: String,
    actions: Vec<StagedAction>,
    /// With the version of the record of erasures that it was made from.
    probe: Option<(String, LineProbe)>,
    pub vigil: Vigil,
    /// Since it began.
    pub lines: LineCounts,
    pub rejected: u64,
}

impl Project {
    /// `source` is one of [`Project::topics`].
    pub async fn watch(&self, source: &str) -> Result<Watch<'_>> {
        let graph = Graph::compile(self).await?;
        let staged = graph.actions_of(source).map(|(node, action)| StagedAction {
            name: node.name.table.clone(),
            definition: action.clone(),
            build: true,
        });
        let (probe, vigil, lines, rejected) = Default::default();
        Ok(Watch { project: self, source: source.to_owned(), actions: staged.collect(), probe, vigil, lines, rejected })
    }
}

impl Watch<'_> {
    /// `messages`, with those of erased people blanked.
    pub async fn without_erased(&mut self, messages: &RecordBatch) -> Result<RecordBatch> {
        let project = self.project;
        let Some(record) = project.warehouse.find(&record_table()).await? else { return Ok(messages.clone()) };
        let probe = match self.probe.take().filter(|(version, _)| version == record.metadata_file()) {
            Some((_, probe)) => probe,
            None => Erased::load(project).await?.probe(project, &self.source)?,
        };
        Ok(messages::without_erased(messages, &self.probe.insert((record.metadata_file().to_owned(), probe)).1)?)
    }

    /// Judges rows of [`Messages`](icebrew_actions::messages::Messages). Returns the constraints that now fail or pass,
    /// and did not before.
    pub async fn inspect(&mut self, messages: &RecordBatch) -> Result<Vec<CheckResult>> {
        let (project, mut news) = (self.project, Vec::new());
        let (Some(source), Some(days)) = (project.file.sources.get(&self.source), messages.column_by_name(ARRIVAL_DAY))
        else {
            return Ok(news);
        };
        let distinct =
            days.as_primitive::<Date32Type>().values().iter().copied().dedup().sorted().dedup().collect_vec();
        for day in distinct {
            let of_the_day = filter_record_batch(messages, &eq(days, &Date32Array::new_scalar(day))?)?;
            let stage = ParseStage {
                files: vec![RawFile::of_messages(self.source.clone(), of_the_day)],
                arrival_day: Some(Day::from_epoch_days(day).into()),
                max_lateness: source.max_lateness,
                actions: self.actions.clone(),
                erased: Vec::new(),
            };
            let glance = stage.glance(project.engine(), &project.registry, usize::MAX, 0, usize::MAX).await?;
            self.lines += glance.counts.lines;
            self.rejected += glance.counts.actions.values().map(|counts| counts.rejected).sum::<u64>();
            for mut sample in self.samples(glance, source.max_rejected).await? {
                sample.result.measure += IN_THE_STREAM;
                if self.vigil.take(&sample) {
                    news.push(sample.result);
                }
            }
        }
        Ok(news)
    }

    async fn samples(&self, Glance { rows, counts, .. }: Glance, limit: f64) -> Result<Vec<Sample>> {
        let bad_input = |action: Option<usize>, subject: String, measure: String, bad, all| {
            let first = counts.first_problems.iter().filter(|(whose, ..)| *whose == action);
            let samples =
                first.map(|(_, offset, reason)| serde_json::json!({ "offset": offset, "reason": reason })).collect();
            Sample::of_share(
                CheckResult { suite: self.source.clone(), subject, measure, samples, ..CheckResult::default() },
                bad,
                all,
                limit,
            )
        };
        let (lines, engine) = (counts.lines, self.project.engine());
        let mut samples = vec![bad_input(
            None,
            format!("sources.{}", self.source),
            "malformed messages".to_owned(),
            lines.malformed,
            lines.lines,
        )];
        for (position, (action, rows)) in self.actions.iter().zip(rows).enumerate() {
            let (table, Some(own)) = (TableName::new(ACTIONS, &action.name), counts.actions.get(&position)) else {
                continue;
            };
            samples.push(bad_input(
                Some(position),
                table.to_string(),
                format!("rejected rows of {}", action.name),
                own.rejected,
                own.rows,
            ));
            let suites = self.project.suites_of(&table);
            if !suites.is_empty() && rows.num_rows() > 0 {
                samples.extend(Checker::new(engine).sample(&suites, &engine.session().read_batch(rows)?.into()).await?);
            }
        }
        Ok(samples)
    }
}
