/// The start of an HTTP client that trusts the system's certificates.
pub fn http_client() -> reqwest::ClientBuilder {
    // This leaves alone a provider that the program has installed itself.
    #[allow(deprecated, reason = "the other clients use ring, and AWS-LC would be a second library to build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    reqwest::Client::builder().connect_timeout(std::time::Duration::from_secs(10))
}
