//! Requests to a REST catalog: the prefix, logging in, retries and pages.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue, Method, StatusCode};
use icebrew_core::Secret;
use icebrew_io::{AwsSigner, Storage};
use reqwest::Url;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::{Mutex, OnceCell};

use crate::{CatalogError, CatalogSettings, Cause, OAuth2, Result, TIMEOUT, failed};

const ATTEMPTS: u32 = 5;
const FIRST_PAUSE: Duration = Duration::from_millis(200);
/// Iceberg's own status for a token that has expired.
const LOGIN_TIMED_OUT: u16 = 419;

#[derive(Debug)]
pub(super) struct Client {
    http: reqwest::Client,
    url: Url,
    warehouse: Option<String>,
    headers: HeaderMap,
    login: Login,
    /// With the prefix that the server asks for.
    base: OnceCell<Url>,
}

#[derive(Debug)]
enum Login {
    None,
    Token(Secret),
    /// With the token, and when to renew it.
    OAuth2(OAuth2, Mutex<Option<(Secret, Instant)>>),
    SigV4(AwsSigner),
}

pub(super) struct Answer {
    pub(super) status: StatusCode,
    body: Vec<u8>,
}

impl Client {
    pub(super) fn new(settings: &CatalogSettings, storage: &Storage) -> Result<Self> {
        let invalid = |problem: &str| CatalogError::InvalidSettings(problem.to_owned());
        let url = settings.url.as_ref().and_then(|url| Url::parse(url.expose()).ok());
        let url = url.filter(|url| url.has_host() && url.authority().find('@').is_none() && url.query().is_none());
        let url =
            url.ok_or_else(|| invalid("`url` must be like https://HOST/PATH; a secret goes in `token` or `oauth2`"))?;
        let login = match (&settings.token, &settings.oauth2, &settings.sigv4) {
            (None, None, None) => Login::None,
            (Some(token), None, None) => Login::Token(token.clone()),
            (None, Some(client), None) => Login::OAuth2(client.clone(), Mutex::default()),
            (None, None, Some(aws)) => Login::SigV4(storage.aws_signer(&aws.service, aws.region.as_deref())?),
            _ => return Err(invalid("give only one of `token`, `oauth2` and `sigv4`")),
        };
        let mut headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
        headers.insert("x-iceberg-access-delegation", HeaderValue::from_static("vended-credentials"));
        for (name, value) in &settings.headers {
            let header = HeaderName::try_from(name).ok().zip(hidden(value.expose()).ok());
            let (name, value) =
                header.ok_or_else(|| invalid(&format!("the header `{name}` has a character that HTTP forbids")))?;
            headers.insert(name, value);
        }
        // A redirect would hand the headers to someone else.
        let http = icebrew_io::http_client().timeout(TIMEOUT).redirect(reqwest::redirect::Policy::none()).build();
        let http = http.map_err(failed(url.as_str()))?;
        Ok(Self { http, url, warehouse: settings.warehouse.clone(), headers, login, base: OnceCell::new() })
    }

    pub(super) fn error(&self, cause: impl Into<Cause>) -> CatalogError {
        failed(self.url.as_str())(cause)
    }

    pub(super) async fn address(&self, path: &[&str]) -> Result<Url> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Config {
            defaults: HashMap<String, String>,
            overrides: HashMap<String, String>,
        }
        let find_base = || async {
            let mut url = below(&self.url, &["v1", "config"]);
            if let Some(warehouse) = &self.warehouse {
                url.query_pairs_mut().append_pair("warehouse", warehouse);
            }
            let config: Config = self.read(self.send(Method::GET, url, None).await?)?;
            let prefix = config.overrides.get("prefix").or(config.defaults.get("prefix")).map_or("", String::as_str);
            // The prefix comes escaped already.
            let mut base = below(&self.url, &["v1"]);
            base.set_path(&format!("{}/{prefix}", base.path()));
            Ok::<_, CatalogError>(base)
        };
        Ok(below(self.base.get_or_try_init(find_base).await?, path))
    }

    pub(super) async fn call(&self, method: Method, path: &[&str], body: Option<&Value>) -> Result<Answer> {
        self.send(method, self.address(path).await?, body).await
    }

    /// The items under `key` of every page. What is not found has none.
    pub(super) async fn pages<T: DeserializeOwned>(&self, url: Url, key: &str) -> Result<Vec<T>> {
        let (mut items, mut token) = (Vec::new(), String::new());
        loop {
            let mut url = url.clone();
            url.query_pairs_mut().append_pair("pageToken", &token);
            let answer = self.send(Method::GET, url, None).await?;
            if answer.status == StatusCode::NOT_FOUND && items.is_empty() {
                return Ok(items);
            }
            let page: Value = self.read(answer)?;
            items.extend(
                Option::<Vec<T>>::deserialize(&page[key]).map_err(|cause| self.error(cause))?.into_iter().flatten(),
            );
            match page["next-page-token"].as_str() {
                Some(next) if !next.is_empty() && next != token => token = next.to_owned(),
                _ => return Ok(items),
            }
        }
    }

    /// Fails with the server's message unless it succeeded.
    pub(super) fn check(&self, answer: &Answer) -> Result<()> {
        if answer.status.is_success() {
            return Ok(());
        }
        let problem: Value = serde_json::from_slice(&answer.body).unwrap_or_default();
        let message =
            [&problem["error"]["message"], &problem["error"], &problem["message"]].into_iter().find_map(Value::as_str);
        Err(self.error(format!(
            "it answered {}{}",
            answer.status,
            message.map(|text| format!(": {text}")).unwrap_or_default()
        )))
    }

    pub(super) fn read<T: DeserializeOwned>(&self, answer: Answer) -> Result<T> {
        self.check(&answer)?;
        // Serde's own message may quote a credential.
        serde_json::from_slice(&answer.body)
            .map_err(|_| self.error("its answer is not what an Iceberg REST catalog gives"))
    }

    /// A write is sent again only if it cannot have been carried out.
    async fn send(&self, method: Method, url: Url, body: Option<&Value>) -> Result<Answer> {
        // A server may fail the second of two who create one namespace, and doing that twice does no harm.
        let is_repeatable = method == Method::GET
            || url.path().ends_with("/namespaces") && body.is_some_and(|body| body["namespace"].is_array());
        let body = body.map(Value::to_string).unwrap_or_default();
        let (mut attempt, mut has_renewed) = (0, false);
        loop {
            let request = self.request(&method, &url, &body).await.map_err(|cause| self.error(cause))?;
            let answer = fetch(self.http.execute(request)).await;
            let status = answer.as_ref().map(|answer| answer.status);
            if let (Login::OAuth2(_, token), Ok(401 | LOGIN_TIMED_OUT), false) =
                (&self.login, status.map(u16::from), has_renewed)
            {
                (*token.lock().await, has_renewed) = (None, true);
                continue;
            }
            let may_pass = match status {
                Ok(status) => status == StatusCode::TOO_MANY_REQUESTS || is_repeatable && status.is_server_error(),
                Err(cause) => is_repeatable || cause.is_connect(),
            };
            attempt += 1;
            if !may_pass || attempt == ATTEMPTS {
                return answer.map_err(|cause| self.error(cause.without_url()));
            }
            tokio::time::sleep(FIRST_PAUSE * 2u32.pow(attempt - 1)).await;
        }
    }

    async fn request(&self, method: &Method, url: &Url, body: &str) -> Result<reqwest::Request, Cause> {
        let (mut parts, ()) = http::Request::builder().method(method).uri(url.as_str()).body(())?.into_parts();
        parts.headers = self.headers.clone();
        let token = match &self.login {
            Login::None => None,
            Login::Token(token) => Some(token.clone()),
            Login::OAuth2(client, known) => match &mut *known.lock().await {
                Some((token, renewal)) if Instant::now() < *renewal => Some(token.clone()),
                known => Some(known.insert(self.log_in(client).await?).0.clone()),
            },
            Login::SigV4(signer) => signer.sign(&mut parts, body.as_bytes()).await.map(|()| None)?,
        };
        if let Some(token) = token {
            parts.headers.insert(AUTHORIZATION, hidden(&format!("Bearer {}", token.expose().trim()))?);
        }
        Ok(http::Request::from_parts(parts, body.to_owned()).try_into()?)
    }

    async fn log_in(&self, client: &OAuth2) -> Result<(Secret, Instant), Cause> {
        #[derive(Deserialize)]
        struct Token {
            access_token: Secret,
            expires_in: Option<u32>,
        }
        let url = client.url.clone().unwrap_or_else(|| below(&self.url, &["v1", "oauth", "tokens"]).into());
        let form = [
            ("grant_type", "client_credentials"),
            ("client_id", &client.client_id),
            ("client_secret", client.client_secret.expose()),
            ("scope", client.scope.as_deref().unwrap_or("catalog")),
        ];
        let token: Token = self.read(fetch(self.http.post(url).form(&form).send()).await?)?;
        Ok((
            token.access_token,
            Instant::now() + Duration::from_secs(token.expires_in.unwrap_or(3600).into()).mul_f64(0.8),
        ))
    }
}

async fn fetch(request: impl Future<Output = reqwest::Result<reqwest::Response>>) -> reqwest::Result<Answer> {
    let response = request.await?;
    Ok(Answer { status: response.status(), body: response.bytes().await?.into() })
}

fn below(url: &Url, path: &[&str]) -> Url {
    let mut url = url.clone();
    if let Ok(mut parts) = url.path_segments_mut() {
        parts.pop_if_empty().extend(path);
    }
    url
}

fn hidden(text: &str) -> Result<HeaderValue, http::header::InvalidHeaderValue> {
    let mut value = HeaderValue::try_from(text)?;
    value.set_sensitive(true);
    Ok(value)
}
