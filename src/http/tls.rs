//! The certificate and key that a port serves.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use arc_swap::ArcSwap;
use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use sha2::{Digest, Sha256};
use tokio_rustls::TlsAcceptor;
use x509_cert::der::Decode;

use crate::config::TlsFiles;
use crate::metrics::METRICS;

const POLL: Duration = Duration::from_secs(2);

/// One reading of a port's files.
pub(super) struct Certificate {
    files: TlsFiles,
    digest: [u8; 32],
    acceptor: TlsAcceptor,
}

/// Hashes the files' contents, since a renewal may swap a symlink without changing modification
/// times.
fn digest(files: &TlsFiles) -> [u8; 32] {
    let paths = [&files.certificate, &files.key].into_iter().chain(&files.chain);
    let contents = paths.map(|path| std::fs::read(path).unwrap_or_default());
    contents.fold(Sha256::new(), Sha256::chain_update).finalize().into()
}

impl Certificate {
    pub fn read(files: &TlsFiles) -> Result<Self, String> {
        Ok(Self { digest: digest(files), acceptor: acceptor(files)?, files: files.clone() })
    }
}

/// The certificate that a port serves now.
pub(super) struct Certificates {
    port: u16,
    current: ArcSwap<Certificate>,
}

impl Certificates {
    pub fn new(port: u16, first: Certificate) -> Self {
        Self { port, current: ArcSwap::from_pointee(first) }
    }

    pub fn acceptor(&self) -> TlsAcceptor {
        self.current.load().acceptor.clone()
    }

    pub fn replace(&self, certificate: Certificate) {
        self.current.store(certificate.into());
    }

    /// Polls the files forever, and reloads them when they change. A certificate and key that do
    /// not match, as in the middle of a renewal, are ignored.
    pub async fn follow_files(self: Arc<Self>) {
        let mut tried = None;
        loop {
            let own = Arc::clone(&self);
            tried = tokio::task::spawn_blocking(move || own.reload_if_changed(tried)).await.ok();
            tokio::time::sleep(POLL).await;
        }
    }

    /// Reloads the files if they have changed. Returns their digest, to pass as `tried` next time.
    fn reload_if_changed(&self, tried: Option<[u8; 32]>) -> [u8; 32] {
        let current = self.current.load_full();
        let found = digest(&current.files);
        if tried == Some(found) {
            return found;
        }
        if found != current.digest {
            match Certificate::read(&current.files) {
                // A reload may have named other files meanwhile.
                Ok(renewed) => drop(self.current.compare_and_swap(&current, renewed.into())),
                Err(error) => {
                    tracing::warn!(error, "keeping the old certificate");
                    return found;
                }
            }
            tracing::info!(port = self.port, "serving the renewed certificate");
        }
        let until =
            validity(&current.files).and_then(|(_, until)| until.duration_since(UNIX_EPOCH).ok());
        let gauge = METRICS.certificate_expiry.get_or_create(&[("port", self.port.to_string())]);
        if let Some(until) = until {
            gauge.set(until.as_secs() as i64);
        }
        found
    }
}

/// The error names the setting and the file.
pub(crate) fn acceptor(files: &TlsFiles) -> Result<TlsAcceptor, String> {
    let mut chain = certificates("ssl_crt", &files.certificate)?;
    if let Some(file) = &files.chain {
        chain.extend(certificates("ssl_chain", file)?);
    }
    let key_file = files.key.display();
    let key = PrivateKeyDer::from_pem_file(&files.key).map_err(|_| {
        format!("`ssl_key` names {key_file}, which holds no unencrypted PEM private key")
    })?;
    let builder =
        ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let config = builder
        .with_safe_default_protocol_versions()
        .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key));
    let config = config.map_err(|error| {
        format!("`ssl_key` names {key_file}, which cannot be used with `ssl_crt`: {error}")
    })?;
    Ok(Arc::new(config).into())
}

/// From when and until when clients accept the port's own certificate.
pub(crate) fn validity(files: &TlsFiles) -> Option<(SystemTime, SystemTime)> {
    let own = x509_cert::Certificate::from_der(
        certificates("ssl_crt", &files.certificate).ok()?.first()?,
    )
    .ok()?;
    let period = own.tbs_certificate().validity();
    let [from, until] = [period.not_before, period.not_after].map(|time| time.to_unix_duration());
    Some((UNIX_EPOCH + from, UNIX_EPOCH + until))
}

fn certificates(setting: &str, file: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    let read = CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    read.ok().filter(|found| !found.is_empty()).ok_or_else(|| {
        format!("`{setting}` names {}, which holds no PEM certificate", file.display())
    })
}
