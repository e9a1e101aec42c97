//! TLS to the master's request port.
//!
//! The gateway reads the master's config, so it knows which certificate to expect. It does not
//! check the host name, since the certificate rarely names the master's local address.

use std::io;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::{WebPkiSupportedAlgorithms, aws_lc_rs, verify_tls13_signature_with_raw_key};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use x509_cert::Certificate;
use x509_cert::der::{Decode, Encode};

use crate::config::TransportTls;

pub(in crate::salt) struct Tls {
    files: TransportTls,
    /// The certificate of the last connection. A master serves it until its next start, even once
    /// its file has been renewed.
    last_served: Mutex<Option<CertificateDer<'static>>>,
}

impl Tls {
    pub fn new(files: TransportTls) -> Self {
        Self { files, last_served: Mutex::default() }
    }

    /// Reads the files for each connection, so that a renewal needs no restart of the gateway.
    pub async fn connect(&self, stream: TcpStream) -> io::Result<TlsStream<TcpStream>> {
        let files = self.files.clone();
        let last_served = self.last_served.lock().clone();
        let config =
            tokio::task::spawn_blocking(move || client_config(&files, last_served)).await??;
        let name = ServerName::from(stream.peer_addr()?.ip());
        let stream = TlsConnector::from(Arc::new(config))
            .connect(name, stream)
            .await
            .map_err(|error| io::Error::other(format!("the TLS handshake failed: {error}")))?;
        *self.last_served.lock() =
            stream.get_ref().1.peer_certificates().and_then(<[_]>::first).cloned();
        Ok(stream)
    }
}

fn unusable(setting: &str, file: &Path, error: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!(
        "`ssl.{setting}` names {}, which cannot be used: {error}",
        file.display()
    ))
}

fn read_certificates(
    file: &Path,
) -> Result<Vec<CertificateDer<'static>>, rustls::pki_types::pem::Error> {
    CertificateDer::pem_file_iter(file)?.collect()
}

fn client_config(
    files: &TransportTls,
    last_served: Option<CertificateDer<'static>>,
) -> io::Result<ClientConfig> {
    let provider = aws_lc_rs::default_provider();
    let chain = read_certificates(&files.certificate)
        .map_err(|error| unusable("certfile", &files.certificate, error))?;
    let Some((configured, issuers)) = chain.split_first() else {
        return Err(unusable("certfile", &files.certificate, "it holds no PEM certificate"));
    };
    let key = PrivateKeyDer::from_pem_file(&files.key)
        .map_err(|error| match error {
            rustls::pki_types::pem::Error::Io(error) => error.to_string(),
            // The parser's message may quote the file.
            _ => "it holds no unencrypted PEM private key".into(),
        })
        .and_then(|key| {
            provider.key_provider.load_private_key(key).map_err(|error| error.to_string())
        })
        .map_err(|error| unusable("keyfile", &files.key, error))?;
    let mut authorities = RootCertStore::empty();
    let listed =
        files.authorities.iter().flat_map(|file| read_certificates(file).unwrap_or_default());
    authorities.add_parsable_certificates(listed.chain(issuers.iter().cloned()));
    let verifier = MasterVerifier {
        configured: configured.clone(),
        last_served,
        authorities,
        algorithms: provider.signature_verification_algorithms,
    };
    Ok(ClientConfig::builder_with_provider(provider.into())
        .with_safe_default_protocol_versions()
        .map_err(io::Error::other)?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier))
        // It is sent only to a master that asks for one.
        .with_client_cert_resolver(Arc::new(SingleCertAndKey::from(CertifiedKey::new(chain, key)))))
}

#[derive(Debug)]
struct MasterVerifier {
    configured: CertificateDer<'static>,
    last_served: Option<CertificateDer<'static>>,
    authorities: RootCertStore,
    algorithms: WebPkiSupportedAlgorithms,
}

/// Unlike rustls's own parser, this takes the version 1 certificates that `openssl x509 -req` makes.
fn parse(certificate: &CertificateDer) -> Result<Certificate, Error> {
    Certificate::from_der(certificate).map_err(|_| CertificateError::BadEncoding.into())
}

impl ServerCertVerifier for MasterVerifier {
    fn verify_server_cert(
        &self,
        served: &CertificateDer,
        intermediates: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        // The same CA signs minions' certificates, so the subject must match too.
        let is_renewal = || {
            let served_fields = parse(served)?;
            let configured = parse(&self.configured)?;
            let subject = configured.tbs_certificate().subject();
            verify_server_cert_signed_by_trust_anchor(
                &ParsedCertificate::try_from(served)?,
                &self.authorities,
                intermediates,
                now,
                self.algorithms.all,
            )?;
            Ok::<_, Error>(
                !subject.is_empty() && served_fields.tbs_certificate().subject() == subject,
            )
        };
        if *served == self.configured
            || self.last_served.as_ref().is_some_and(|last| last == served)
            || is_renewal().unwrap_or(false)
        {
            return Ok(ServerCertVerified::assertion());
        }
        Err(Error::General(
            "the certificate that it serves is not the one in `ssl.certfile`".into(),
        ))
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let certificate = parse(certificate)?;
        let key =
            certificate.tbs_certificate().subject_public_key_info().subject_public_key.raw_bytes();
        let schemes = self.algorithms.mapping.iter().filter(|(scheme, _)| *scheme == signed.scheme);
        let mut algorithms = schemes.flat_map(|(_, algorithms)| algorithms.iter());
        algorithms
            .any(|algorithm| algorithm.verify_signature(key, message, signed.signature()).is_ok())
            .then(HandshakeSignatureValid::assertion)
            .ok_or(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = parse(certificate)?.tbs_certificate().subject_public_key_info().to_der();
        let key = key.map_err(|_| CertificateError::BadEncoding)?;
        verify_tls13_signature_with_raw_key(message, &key.into(), signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
