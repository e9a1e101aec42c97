//! The certificate and key that a port serves.

use std::path::Path;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use rustls::ServerConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;
use x509_cert::Certificate;
use x509_cert::der::Decode;

use crate::config::TlsFiles;

/// The error names the setting and the file.
pub(crate) fn acceptor(files: &TlsFiles) -> Result<TlsAcceptor, String> {
    let mut chain = certificates("ssl_crt", &files.certificate)?;
    if let Some(file) = &files.chain {
        chain.extend(certificates("ssl_chain", file)?);
    }
    let key_file = files.key.display();
    let key = PrivateKeyDer::from_pem_file(&files.key)
        .map_err(|_| format!("`ssl_key` names {key_file}, which holds no unencrypted PEM key"))?;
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
    let own =
        Certificate::from_der(certificates("ssl_crt", &files.certificate).ok()?.first()?).ok()?;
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
