//! Signature Version 4, for other services of AWS than storage.

use std::io;

use reqsign_aws_v4::{Credential, DefaultCredentialProvider, RequestSigner, StaticCredentialProvider};
use reqsign_core::{Context, OsEnv, ProvideCredentialChain, Signer};

use crate::Storage;

#[derive(Clone, Debug)]
pub struct AwsSigner(Signer<Credential>);

impl Storage {
    /// Signs for `service` with the keys that S3 is reached with.
    pub fn aws_signer(&self, service: &str, region: Option<&str>) -> crate::Result<AwsSigner> {
        let s3 = &self.remotes.settings.s3;
        let usual =
            s3.profile.iter().fold(DefaultCredentialProvider::builder(), |usual, profile| usual.with_profile(profile));
        let mut providers = ProvideCredentialChain::new().push(usual.build());
        if let (Some(id), Some(key)) = (&s3.access_key_id, &s3.secret_access_key) {
            let given = StaticCredentialProvider::new(id.expose(), key.expose());
            providers = providers.push_front(
                s3.session_token.iter().fold(given, |given, token| given.with_session_token(token.expose())),
            );
        }
        let context = Context::new().with_env(OsEnv).with_file_read(reqsign_file_read_tokio::TokioFileRead);
        let signer = RequestSigner::new(service, region.unwrap_or(&s3.region()));
        Ok(AwsSigner(Signer::new(context.with_http_send(crate::services::transport()?), providers, signer)))
    }
}

impl AwsSigner {
    pub async fn sign(&self, request: &mut http::request::Parts, body: &[u8]) -> io::Result<()> {
        let hash = reqsign_core::hash::hex_sha256(body).try_into().map_err(io::Error::other)?;
        request.headers.insert("x-amz-content-sha256", hash);
        self.0.sign(request, None).await.map_err(io::Error::other)
    }
}
