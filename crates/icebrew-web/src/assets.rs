use axum::http::Uri;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;

use crate::problem::{Problem, Result};

macro_rules! embedded {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("../assets/", $name)))),*] };
}

const ASSETS: &[(&str, &str)] = embedded!(
    "index.html" "icon.svg" "base.css" "parts.css" "drawings.css"
    "app.js" "api.js" "dom.js" "format.js" "parts.js" "chart.js" "graph.js"
    "pages/catalog.js" "pages/table.js" "pages/storage.js" "pages/lineage.js" "pages/quality.js" "pages/source.js"
    "pages/runs.js" "pages/events.js" "pages/editor.js" "pages/attributes.js"
);

pub(crate) async fn asset(uri: Uri) -> Result<impl IntoResponse> {
    let wanted = Some(uri.path().trim_start_matches('/')).filter(|name| !name.is_empty()).unwrap_or("index.html");
    let &(name, text) =
        ASSETS.iter().find(|(name, _)| *name == wanted).ok_or_else(|| Problem::unknown("page", uri.path()))?;
    let kind = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    Ok(([(CONTENT_TYPE, kind)], text))
}
