//! The project as it was last read. Reading hundreds of tables takes longer than a page may.

use std::collections::HashMap;
use std::sync::{Arc, PoisonError, RwLock};
use std::time::{Duration, Instant};

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::header::CACHE_CONTROL;
use axum::http::request::Parts;
use icebrew_features::OnlineReader;
use icebrew_project::{Overview, Project, ProjectError, TableInfo};
use tokio::sync::{Mutex, Semaphore};

use crate::ServerOptions;
use crate::problem::{Problem, Result};

const FRESH_FOR: Duration = Duration::from_secs(5);

pub(crate) struct Site {
    pub(crate) options: ServerOptions,
    pub(crate) readers: RwLock<HashMap<String, Arc<OnlineReader>>>,
    /// Held from a write's checks until its file is there.
    pub(crate) writing: Mutex<()>,
    view: RwLock<Arc<View>>,
    reading: Arc<Mutex<()>>,
    /// For work that reads rows, so that many users at once wait and do not exhaust memory.
    lanes: Arc<Semaphore>,
}

pub(crate) struct View {
    pub(crate) project: Arc<Project>,
    pub(crate) overview: Overview,
    started: Instant,
    ended: Instant,
}

impl View {
    async fn of(project: Project, earlier: Option<&Self>, started: Instant) -> Result<Self, ProjectError> {
        let overview = project.overview(earlier.map(|view| &view.overview)).await?;
        Ok(Self { project: project.into(), overview, started, ended: Instant::now() })
    }

    pub(crate) fn table(&self, name: &str) -> Result<&TableInfo> {
        let found = self.overview.tables.values().find(|info| info.name.to_string() == name);
        found.ok_or_else(|| Problem::unknown("table", name))
    }
}

impl Site {
    pub(crate) async fn open(project: Project, options: ServerOptions) -> Result<Self, ProjectError> {
        let lanes = Semaphore::new(2 * project.warehouse().engine().lanes()).into();
        let view = RwLock::new(View::of(project, None, Instant::now()).await?.into());
        Ok(Self {
            options,
            view,
            lanes,
            readers: RwLock::default(),
            writing: Mutex::default(),
            reading: Arc::default(),
        })
    }

    pub(crate) fn last_view(&self) -> Arc<View> {
        Arc::clone(&self.view.read().unwrap_or_else(PoisonError::into_inner))
    }

    /// Reads the project again, unless the last view, or one that is being read, `will_do`.
    async fn view_that(self: &Arc<Self>, will_do: impl Fn(&View) -> bool) -> Result<Arc<View>> {
        if will_do(&self.last_view()) {
            return Ok(self.last_view());
        }
        let (turn, site) = (Arc::clone(&self.reading).lock_owned().await, Arc::clone(self));
        let last = self.last_view();
        if will_do(&last) {
            return Ok(last);
        }
        // It goes on if the client leaves, since the next one needs it too.
        let read = apart(async move || {
            let (_turn, started) = (turn, Instant::now());
            let view = Arc::new(View::of(last.project.reopened().await?, Some(&last), started).await?);
            *site.view.write().unwrap_or_else(PoisonError::into_inner) = Arc::clone(&view);
            Ok(view)
        });
        read.await.map_err(|Problem(_, text)| Problem(StatusCode::SERVICE_UNAVAILABLE, text))
    }

    /// A view with all that happened before this call.
    pub(crate) async fn new_view(self: &Arc<Self>) -> Result<Arc<View>> {
        let asked = Instant::now();
        self.view_that(|view| view.started >= asked).await
    }

    pub(crate) async fn in_turn<T: Send + 'static>(
        &self,
        work: impl AsyncFnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let lane = Arc::clone(&self.lanes).acquire_owned().await;
        apart(async move || (work().await, lane).0).await
    }
}

/// On a thread of its own, so that online lookups never queue behind it.
async fn apart<T: Send + 'static>(work: impl AsyncFnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let runtime = tokio::runtime::Handle::current();
    tokio::task::spawn_blocking(move || runtime.block_on(work())).await.map_err(Problem::internal)?
}

/// The view that a request's `Cache-Control` asks for.
pub(crate) struct Current(pub(crate) Arc<View>);

impl FromRequestParts<Arc<Site>> for Current {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, site: &Arc<Site>) -> Result<Self> {
        let asked = parts.headers.get(CACHE_CONTROL).and_then(|value| value.to_str().ok()).unwrap_or_default();
        Ok(Self(match asked {
            _ if asked.contains("max-stale") => site.last_view(),
            _ if asked.contains("no-cache") => site.new_view().await?,
            _ => site.view_that(|view| view.ended.elapsed() < FRESH_FOR).await?,
        }))
    }
}
