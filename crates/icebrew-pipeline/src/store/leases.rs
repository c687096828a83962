//! Which scheduler owns which run. Leases follow the database's clock, so machines need not agree on the time.

use std::collections::HashMap;
use std::time::Duration;

use serde_json::Value;

use super::{RunState, Starts, Store, TaskInstance, interval, statement};
use crate::{Instant, Interval, PipelineError, Result};

/// The right to work on a run. It ends when the run is claimed again, and then no state is stored under it.
#[derive(Clone, Debug)]
pub(crate) struct Claim {
    pub(crate) dag: String,
    pub(crate) interval: Interval,
    pub(crate) is_manual: bool,
    pub(crate) number: i64,
    pub(crate) clears: i64,
}

impl Store {
    pub(crate) async fn take_lease(&self, scheduler: &str, length: Duration) -> Result<()> {
        let take = "INSERT INTO icebrew_schedulers VALUES (?1, {now} + ?2) ON CONFLICT DO NOTHING";
        self.write([statement!(take, scheduler, length.as_millis())]).await
    }

    /// Ends the leases that have run out. Returns false if the scheduler's own is one.
    pub(crate) async fn renew_lease(&self, scheduler: &str, length: Duration) -> Result<bool> {
        let renew = "UPDATE icebrew_schedulers SET lease_end = {now} + ?2 WHERE id = ?1 RETURNING id";
        let expire = statement!("DELETE FROM icebrew_schedulers WHERE lease_end < {now}");
        let statements = vec![expire, statement!(REQUEUE), statement!(renew, scheduler, length.as_millis())];
        Ok(!self.last_rows::<Value>(statements).await?.is_empty())
    }

    pub(crate) async fn end_lease(&self, scheduler: &str) -> Result<()> {
        self.write([statement!("DELETE FROM icebrew_schedulers WHERE id = ?1", scheduler), statement!(REQUEUE)]).await
    }

    /// By DAG: whether it is paused, and the start of its last scheduled interval.
    pub(crate) async fn schedules(&self) -> Result<HashMap<String, (bool, Option<Instant>)>> {
        let rows: Vec<(String, i64, Option<i64>)> =
            self.rows(statement!("SELECT dag, paused, last_start FROM icebrew_dags")).await?;
        let last = |start: Option<i64>| Instant::from_timestamp(start?, 0);
        Ok(rows.into_iter().map(|(dag, paused, start)| (dag, (paused == 1, last(start)))).collect())
    }

    /// How many runs have not ended, counting up to `limit`.
    pub(crate) async fn open_runs(&self, dag: &str, starts: &Starts, manual: bool, limit: u32) -> Result<usize> {
        let sql = "SELECT start_at FROM icebrew_runs WHERE state IN ('queued', 'running') AND dag = ?1 AND manual = ?2
                   AND start_at BETWEEN ?3 AND ?4 LIMIT ?5";
        let query =
            statement!(sql, dag, i64::from(manual), starts.start().timestamp(), starts.end().timestamp(), limit);
        Ok(self.rows::<Value>(query).await?.len())
    }

    /// The runs that the scheduler owns, as the database has them now.
    pub(crate) async fn claims(&self, scheduler: &str) -> Result<Vec<Claim>> {
        let sql = "SELECT dag, start_at, end_at, manual, claims, clears FROM icebrew_runs WHERE state = 'running' AND owner = ?1";
        Ok(self.rows(statement!(sql, scheduler)).await?.into_iter().map(claim).collect())
    }

    /// Takes the oldest queued runs, scheduled ones first, up to `wanted` and as far as `max_active` allows.
    pub(crate) async fn claim(
        &self,
        scheduler: &str,
        (dag, starts, only_manual): (&str, &Starts, bool),
        wanted: usize,
        max_active: u32,
    ) -> Result<Vec<Claim>> {
        let sql = "UPDATE icebrew_runs SET state = 'running', owner = ?1, claims = claims + 1
            WHERE dag = ?2 AND EXISTS (SELECT 1 FROM icebrew_schedulers WHERE id = ?1) AND start_at IN (
                SELECT start_at FROM icebrew_runs
                WHERE state = 'queued' AND dag = ?2 AND manual >= ?3 AND start_at BETWEEN ?4 AND ?5
                ORDER BY manual, start_at
                LIMIT (SELECT CASE WHEN count(*) >= ?7 THEN 0 WHEN ?7 - count(*) < ?6 THEN ?7 - count(*) ELSE ?6 END
                       FROM icebrew_runs WHERE state = 'running' AND dag = ?2))
            RETURNING dag, start_at, end_at, manual, claims, clears";
        let (first, last) = (starts.start().timestamp(), starts.end().timestamp());
        let update = statement!(sql, scheduler, dag, i64::from(only_manual), first, last, wanted, max_active);
        let mut claims: Vec<_> = self.rows(update).await?.into_iter().map(claim).collect();
        claims.sort_by_key(|claim| claim.interval);
        Ok(claims)
    }

    /// A run that was cleared meanwhile is queued, whatever `state` is.
    pub(crate) async fn release(&self, claim: &Claim, state: RunState) -> Result<()> {
        let sql = "UPDATE icebrew_runs SET owner = NULL, state = CASE WHEN clears = ?4 THEN ?5 ELSE 'queued' END
                   WHERE dag = ?1 AND start_at = ?2 AND claims = ?3 AND state = 'running'";
        self.write([statement!(sql, claim.dag, claim.interval.start.timestamp(), claim.number, claim.clears, state)])
            .await
    }

    pub(crate) async fn save(&self, claim: &Claim, task: &str, instance: &TaskInstance) -> Result<()> {
        let sql = "INSERT INTO icebrew_tasks SELECT dag, start_at, ?4, ?5, ?6 FROM icebrew_runs
                   WHERE dag = ?1 AND start_at = ?2 AND claims = ?3 AND state = 'running'
                   ON CONFLICT (dag, start_at, task) DO UPDATE SET record = ?5 RETURNING task";
        let (start, record) = (claim.interval.start.timestamp(), serde_json::json!(instance).to_string());
        let saved =
            self.rows::<Value>(statement!(sql, claim.dag, start, claim.number, task, record, instance.clears)).await?;
        if saved.is_empty() { Err(PipelineError::TakenOver) } else { Ok(()) }
    }

    pub(crate) async fn add_log(
        &self,
        claim: &Claim,
        task: &str,
        try_number: u32,
        part: u64,
        text: String,
    ) -> Result<()> {
        let sql = "INSERT INTO icebrew_logs VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT DO NOTHING";
        let start = claim.interval.start.timestamp();
        self.write([statement!(sql, claim.dag, start, task, try_number, claim.number, part, text)]).await
    }
}

const REQUEUE: &str = "UPDATE icebrew_runs SET state = 'queued', owner = NULL
                       WHERE state = 'running' AND owner NOT IN (SELECT id FROM icebrew_schedulers)";

fn claim((dag, start, end, manual, number, clears): (String, i64, i64, i64, i64, i64)) -> Claim {
    Claim { dag, interval: interval(start, end), is_manual: manual == 1, number, clears }
}
