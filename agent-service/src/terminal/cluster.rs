//! Connecting to Kubernetes' API server.

use std::{sync::Arc, time::Duration};

use hyper_util::{client::legacy, rt::TokioExecutor};
use kube::{Client, Config, client::ConfigExt};
use rustls::{
    CertificateError, DigitallySignedStruct, Error, SignatureScheme,
    client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature},
    pki_types::{CertificateDer, ServerName, UnixTime},
};
use tower::{BoxError, ServiceBuilder};

const FIRST_CALL_TIMEOUT: Duration = Duration::from_secs(5);

/// In a pod, as its service account; elsewhere, by `KUBECONFIG`.
pub async fn connect() -> anyhow::Result<Client> {
    let config = Config::infer().await?;
    let client = Client::try_from(config.clone())?;
    // Small clusters serve their authority's own certificate, which kubectl accepts and rustls does not.
    match tokio::time::timeout(FIRST_CALL_TIMEOUT, client.apiserver_version()).await {
        Ok(Err(error)) if format!("{error:?}").contains("CaUsedAsEndEntity") => pinned(&config),
        _ => Ok(client),
    }
}

fn pinned(config: &Config) -> anyhow::Result<Client> {
    let mut tls = config.rustls_client_config()?;
    let algorithms = tls.crypto_provider().signature_verification_algorithms;
    let certificates = config.root_cert.clone().unwrap_or_default();
    tls.dangerous().set_certificate_verifier(Arc::new(Pinned {
        certificates,
        algorithms,
    }));
    let https = hyper_rustls::HttpsConnectorBuilder::new()
        .with_tls_config(tls)
        .https_only()
        .enable_http1();
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .option_layer(config.auth_layer()?)
        .map_err(BoxError::from)
        .service(legacy::Client::builder(TokioExecutor::new()).build(https.build()));
    Ok(Client::new(service, &config.default_namespace))
}

/// Trusts a server that holds the key of one of these very certificates, and no other.
#[derive(Debug)]
struct Pinned {
    certificates: Vec<Vec<u8>>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Pinned {
    fn verify_server_cert(
        &self,
        served: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let is_pinned = self
            .certificates
            .iter()
            .any(|pinned| pinned == served.as_ref());
        is_pinned
            .then(ServerCertVerified::assertion)
            .ok_or(CertificateError::UnknownIssuer.into())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        served: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, served, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        served: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, served, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
