use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use icebrew_project::ProjectError;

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
