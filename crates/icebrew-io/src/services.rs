//! How each storage service is reached.

use icebrew_core::{Secret, Span};
use opendal::Operator;
use serde::{Deserialize, Serialize};

use crate::location::Address;
use crate::{IoError, Result};

/// What is not set here comes from each service's usual variables and files.
///
/// It serialises without its credentials, or what picks them.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct StorageSettings {
    /// For `s3://` and `s3a://`.
    pub s3: S3Settings,
    /// For `gs://`.
    pub gcs: GcsSettings,
    /// For `abfss://`, `wasbs://` and `az://`.
    pub azure: AzureSettings,
    /// For one request, or one part of a large file. By default, `60s`.
    pub timeout: Span,
    /// How often a request that may pass is tried again. By default, 6.
    pub retries: u8,
}

impl StorageSettings {
    /// The texts that a log must not show.
    pub fn secrets(&self) -> Vec<Secret> {
        let Self { s3, gcs, azure, .. } = self;
        let all = [&s3.secret_access_key, &s3.session_token, &gcs.token, &azure.account_key, &azure.sas_token];
        all.into_iter().flatten().cloned().collect()
    }
}

impl Default for StorageSettings {
    fn default() -> Self {
        let (s3, gcs, azure) = Default::default();
        Self { s3, gcs, azure, timeout: Span::seconds(60), retries: 6 }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct S3Settings {
    /// The URL of a store other than AWS's.
    pub endpoint: Option<String>,
    /// By default, `AWS_REGION`, `AWS_DEFAULT_REGION` or `us-east-1`.
    pub region: Option<String>,
    /// In place of AWS's usual credentials.
    #[serde(skip_serializing)]
    pub access_key_id: Option<Secret>,
    /// The secret of that key.
    #[serde(skip_serializing)]
    pub secret_access_key: Option<Secret>,
    /// For a temporary key.
    #[serde(skip_serializing)]
    pub session_token: Option<Secret>,
    /// A profile in AWS's configuration files.
    #[serde(skip_serializing)]
    pub profile: Option<String>,
    /// A role to assume.
    #[serde(skip_serializing)]
    pub role_arn: Option<String>,
    /// The KMS key that new files are encrypted with.
    pub kms_key_id: Option<String>,
    /// Puts the bucket in the host's name, and not in the path.
    pub virtual_host: bool,
    /// Signs no request, for a public bucket.
    pub anonymous: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct GcsSettings {
    /// The URL of a store other than Google's.
    pub endpoint: Option<String>,
    /// A service account's JSON file.
    #[serde(skip_serializing)]
    pub credential_file: Option<String>,
    /// An OAuth2 access token.
    #[serde(skip_serializing)]
    pub token: Option<Secret>,
    /// Signs no request, for a public bucket.
    pub anonymous: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct AzureSettings {
    /// In place of the account's own URL.
    pub endpoint: Option<String>,
    /// For locations that name none.
    pub account: Option<String>,
    /// The account's access key.
    #[serde(skip_serializing)]
    pub account_key: Option<Secret>,
    /// A shared access signature.
    #[serde(skip_serializing)]
    pub sas_token: Option<Secret>,
}

impl S3Settings {
    pub(crate) fn region(&self) -> String {
        let from_environment = || std::env::var("AWS_REGION").or_else(|_| std::env::var("AWS_DEFAULT_REGION")).ok();
        self.region.clone().or_else(from_environment).unwrap_or_else(|| "us-east-1".to_owned())
    }
}

impl StorageSettings {
    /// These settings, with Iceberg's file properties in place of their credentials.
    pub(crate) fn with_properties(&self, properties: &crate::Grant) -> Self {
        let mut settings = self.clone();
        let secret = |key: &str| properties.0.get(key).cloned();
        let text = |key: &str| secret(key).map(|value| value.expose().to_owned());
        let (s3, gcs, azure) = (&mut settings.s3, &mut settings.gcs, &mut settings.azure);
        // The catalog may know a store by an address that only it can reach.
        s3.endpoint = s3.endpoint.take().or(text("s3.endpoint"));
        s3.region = text("s3.region").or(text("client.region")).or(s3.region.take());
        if let Some(key) = secret("s3.access-key-id") {
            (s3.access_key_id, s3.secret_access_key) = (Some(key), secret("s3.secret-access-key"));
            (s3.session_token, s3.role_arn, s3.anonymous) = (secret("s3.session-token"), None, false);
        }
        gcs.token = secret("gcs.oauth2.token").or(gcs.token.take());
        if let Some((_, token)) = properties.0.iter().find(|(key, _)| key.starts_with("adls.sas-token.")) {
            (azure.sas_token, azure.account_key) = (Some(token.clone()), None);
        }
        settings
    }

    /// OpenDAL's names for the settings of one bucket.
    fn options(&self, Address { scheme, authority, .. }: Address) -> Vec<(&'static str, Option<String>)> {
        let secret = |secret: &Option<Secret>| secret.as_ref().map(|secret| secret.expose().to_owned());
        let (Self { s3, gcs, azure, .. }, bucket) = (self, Some(authority.to_owned()));
        match scheme {
            "s3" => vec![
                ("bucket", bucket),
                ("endpoint", s3.endpoint.clone().or(std::env::var("AWS_ENDPOINT_URL_S3").ok())),
                ("region", Some(s3.region())),
                ("access_key_id", secret(&s3.access_key_id)),
                ("secret_access_key", secret(&s3.secret_access_key)),
                ("session_token", secret(&s3.session_token)),
                ("profile", s3.profile.clone()),
                ("role_arn", s3.role_arn.clone()),
                ("server_side_encryption", s3.kms_key_id.as_ref().map(|_| "aws:kms".to_owned())),
                ("server_side_encryption_aws_kms_key_id", s3.kms_key_id.clone()),
                ("enable_virtual_host_style", Some(s3.virtual_host.to_string())),
                ("skip_signature", Some(s3.anonymous.to_string())),
            ],
            "gs" => vec![
                ("bucket", bucket),
                ("endpoint", gcs.endpoint.clone()),
                ("credential_path", gcs.credential_file.clone()),
                ("token", secret(&gcs.token)),
                ("skip_signature", Some(gcs.anonymous.to_string())),
            ],
            "abfss" => {
                let own_host = azure.account.as_ref().map(|account| format!("{account}.blob.core.windows.net"));
                let (container, host) = match authority.split_once('@') {
                    // Data Lake accounts answer the Blob API too.
                    Some((container, host)) => (container, Some(host.replacen(".dfs.", ".blob.", 1))),
                    None => (authority, own_host),
                };
                vec![
                    ("container", Some(container.to_owned())),
                    ("account_name", host.as_ref().and_then(|host| host.split('.').next()).map(str::to_owned)),
                    ("endpoint", azure.endpoint.clone().or(host.map(|host| format!("https://{host}")))),
                    ("account_key", secret(&azure.account_key)),
                    ("sas_token", secret(&azure.sas_token)),
                ]
            }
            _ => vec![("name_node", Some(format!("hdfs://{authority}")))],
        }
    }

    pub(crate) fn connect(&self, address: Address) -> Result<Operator> {
        type Build = fn(Vec<(String, String)>) -> opendal::Result<Operator>;
        let services: &[(&str, Build)] = &[
            #[cfg(feature = "s3")]
            ("s3", Operator::from_iter::<opendal::services::S3>),
            #[cfg(feature = "gcs")]
            ("gs", Operator::from_iter::<opendal::services::Gcs>),
            #[cfg(feature = "azure")]
            ("abfss", Operator::from_iter::<opendal::services::Azblob>),
            #[cfg(feature = "hdfs")]
            ("hdfs", Operator::from_iter::<opendal::services::HdfsNative>),
        ];
        let Some((_, build)) = services.iter().find(|(scheme, _)| *scheme == address.scheme) else {
            return Err(IoError::UnsupportedLocation(address.to_string()));
        };
        let options = self.options(address).into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?)));
        let operator = build(options.collect()).map_err(crate::refused("open", &address.to_string()))?;
        #[cfg(feature = "remote")]
        let operator = transport().map(|_| self.with_patience(operator))?;
        Ok(operator)
    }

    #[cfg(feature = "remote")]
    fn with_patience(&self, operator: Operator) -> Operator {
        use opendal::layers::{RetryLayer, TimeoutLayer};

        let (timeout, first_pause) = (self.timeout.duration(), std::time::Duration::from_millis(100));
        // In this order, so that each attempt has its own time.
        operator
            .layer(TimeoutLayer::new().with_timeout(timeout).with_io_timeout(timeout))
            .layer(RetryLayer::new().with_jitter().with_min_delay(first_pause).with_max_times(self.retries.into()))
    }
}

/// One pool of connections for the whole process.
#[cfg(feature = "remote")]
pub(crate) fn transport() -> Result<opendal::HttpTransporter> {
    static SHARED: std::sync::OnceLock<opendal::HttpTransporter> = std::sync::OnceLock::new();
    if let Some(shared) = SHARED.get() {
        return Ok(shared.clone());
    }
    let client =
        crate::http_client().build().map_err(std::io::Error::other).map_err(crate::failed("set up", "HTTPS"))?;
    opendal::HttpTransporter::install_default(opendal_http_transport_reqwest::ReqwestTransport::new(client));
    Ok(SHARED.get_or_init(opendal::HttpTransporter::default).clone())
}
