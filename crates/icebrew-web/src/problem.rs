use axum::extract::rejection::{JsonRejection, PathRejection, QueryRejection};
use axum::extract::{FromRequest, FromRequestParts, Json, Path, Query, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use icebrew_project::ProjectError;
use serde::de::DeserializeOwned;

/// Why a request failed. It is sent as `{"error": …}`.
#[derive(Clone, Debug)]
pub(crate) struct Problem(pub(crate) StatusCode, pub(crate) String);

pub(crate) type Result<T, E = Problem> = std::result::Result<T, E>;

impl Problem {
    pub(crate) fn unknown(what: &str, name: &str) -> Self {
        Self(StatusCode::NOT_FOUND, format!("there is no {what} `{name}`"))
    }

    pub(crate) fn invalid(problem: impl Into<String>) -> Self {
        Self(StatusCode::BAD_REQUEST, problem.into())
    }

    pub(crate) fn internal(error: impl std::error::Error + 'static) -> Self {
        Self(StatusCode::INTERNAL_SERVER_ERROR, icebrew_core::describe(&error))
    }
}

impl<E: Into<ProjectError>> From<E> for Problem {
    fn from(error: E) -> Self {
        let error = error.into();
        let status = match &error {
            ProjectError::DefinitionChanged(_) => StatusCode::CONFLICT,
            _ if error.is_usage() => StatusCode::BAD_REQUEST,
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        Self(status, icebrew_core::describe(&error))
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.0, Json(serde_json::json!({ "error": self.1 }))).into_response()
    }
}

/// Like axum's extractors, with a [`Problem`] in place of their plain text.
pub(crate) struct Name(pub(crate) String);
pub(crate) struct Options<T>(pub(crate) T);
pub(crate) struct Body<T>(pub(crate) T);

impl<S: Send + Sync> FromRequestParts<S> for Name {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let name = Path::from_request_parts(parts, state).await;
        name.map(|Path(name)| Self(name)).map_err(|error: PathRejection| Problem::invalid(error.body_text()))
    }
}

impl<S: Send + Sync, T: DeserializeOwned> FromRequestParts<S> for Options<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let options = Query::try_from_uri(&parts.uri);
        options.map(|Query(options)| Self(options)).map_err(|error: QueryRejection| Problem::invalid(error.body_text()))
    }
}

impl<S: Send + Sync, T: DeserializeOwned> FromRequest<S> for Body<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, state: &S) -> Result<Self> {
        let body = Json::from_request(request, state).await;
        body.map(|Json(body)| Self(body)).map_err(|error: JsonRejection| Problem(error.status(), error.body_text()))
    }
}
