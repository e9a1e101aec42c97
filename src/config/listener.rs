//! The `rest_cherrypy` and `rest_tornado` sections.

use std::collections::HashMap;
use std::path::PathBuf;

use serde_json::Value;

use super::section::{self, Section};
use super::url_path::tidy;

/// Which of salt-api's two servers a port stands in for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Flavor {
    CherryPy,
    Tornado,
}

impl Flavor {
    pub fn section(self) -> &'static str {
        match self {
            Self::CherryPy => "rest_cherrypy",
            Self::Tornado => "rest_tornado",
        }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct TlsFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
    pub chain: Option<PathBuf>,
}

#[derive(Clone, Debug)]
pub(crate) struct Listener {
    pub flavor: Flavor,
    pub host: String,
    pub port: u16,
    pub tls: Option<TlsFiles>,
    /// This and the other URL paths start with a slash and end without one; the root is empty.
    pub root_prefix: String,
    pub webhook_path: String,
    pub webhook_open: bool,
    pub app: Option<PathBuf>,
    pub app_path: String,
    pub static_dir: Option<PathBuf>,
    pub static_path: String,
    pub favicon: Option<PathBuf>,
    pub max_body: usize,
    pub stats_open: bool,
    pub access_log: Option<PathBuf>,
    pub error_log: Option<PathBuf>,
    pub sessions: bool,
    pub authorized_ips: Vec<String>,
    /// `api_acl`: from which addresses each user, or `*`, may log in.
    pub login_addresses: Option<HashMap<String, Vec<String>>>,
    pub websockets: bool,
    pub cors_origins: Vec<String>,
    /// Settings of the section that mean nothing to the gateway.
    pub ignored: Vec<String>,
}

const DEFAULT_MAX_BODY: usize = 1 << 20;
const LARGEST_MAX_BODY: usize = 100 << 20;

impl Listener {
    pub(super) fn read_all(top: &Section, is_whole: bool) -> Vec<Self> {
        let listeners: Vec<_> = [Flavor::CherryPy, Flavor::Tornado]
            .into_iter()
            .map(|flavor| (flavor, top.child(flavor.section())))
            .filter(|(_, section)| !section.is_empty())
            .map(|(flavor, section)| Self::read(flavor, &section))
            .collect();
        if listeners.is_empty() && is_whole {
            top.report(
                "rest_cherrypy",
                "is missing, and so is `rest_tornado`: add one, with a `port`",
            );
        }
        listeners
    }

    /// The host without the brackets of an IPv6 address, and the port.
    pub fn address(&self) -> (&str, u16) {
        (self.host.trim_matches(['[', ']']), self.port)
    }

    /// A sentence for each setting of the section that means nothing to the gateway.
    pub fn ignored_settings(&self) -> impl Iterator<Item = String> {
        let section = self.flavor.section();
        (self.ignored.iter()).map(move |key| {
            format!("`{section}.{key}` has no meaning for saltgate, and is ignored")
        })
    }

    fn read(flavor: Flavor, section: &Section) -> Self {
        if section.value("port").is_none() {
            section.report("port", "is missing");
        }
        let url_path = |key, default: &str| {
            let path = section.parsed(key, "a URL path of letters, digits and . _ ~ - /", url_path);
            path.unwrap_or(default.into())
        };
        let file = |key| section.path(key).filter(|path| !path.as_os_str().is_empty());
        let host_key = if flavor == Flavor::CherryPy { "host" } else { "address" };
        let mut listener = Self {
            flavor,
            host: section
                .text(host_key)
                .filter(|host| !host.is_empty())
                .unwrap_or("0.0.0.0".into()),
            port: section.port("port").unwrap_or_default(),
            tls: tls(flavor, section),
            root_prefix: url_path("root_prefix", ""),
            webhook_path: url_path("webhook_url", "/hook"),
            webhook_open: section.flag("webhook_disable_auth").unwrap_or(false),
            app: file("app"),
            app_path: url_path("app_path", "/app"),
            static_dir: file("static"),
            static_path: url_path("static_path", "/static"),
            favicon: file("favicon"),
            max_body: match section.count("max_request_body_size") {
                None => DEFAULT_MAX_BODY,
                Some(0) => LARGEST_MAX_BODY,
                Some(bytes) => bytes.min(LARGEST_MAX_BODY),
            },
            stats_open: section.flag("stats_disable_auth").unwrap_or(false),
            access_log: file("log_access_file"),
            error_log: file("log_error_file"),
            sessions: section.flag("enable_sessions").unwrap_or(true),
            authorized_ips: section.texts("authorized_ips").unwrap_or_default(),
            login_addresses: section
                .parsed(
                    "api_acl",
                    "a map with `users`, each with a list of addresses",
                    login_addresses,
                )
                .flatten(),
            websockets: flavor == Flavor::CherryPy || section.flag("websockets").unwrap_or(false),
            cors_origins: section.texts("cors_origin").unwrap_or_default(),
            ignored: Vec::new(),
        };
        listener.ignored = section.unknown_keys().into_iter().map(|(key, _)| key.into()).collect();
        listener
    }
}

fn tls(flavor: Flavor, section: &Section) -> Option<TlsFiles> {
    let files = ["ssl_crt", "ssl_key", "ssl_chain"].map(|key| (key, section.path(key)));
    if section.flag("disable_ssl").unwrap_or(false) {
        return None;
    }
    // rest_tornado takes a key that is in the certificate's file.
    let is_required = |key| key == "ssl_crt" || (key == "ssl_key" && flavor == Flavor::CherryPy);
    for (key, file) in &files {
        match file.as_ref().map(|file| (file, std::fs::File::open(file))) {
            None if is_required(*key) => {
                section.report(key, "is missing: name a file, or set `disable_ssl: true`")
            }
            Some((file, Err(error))) => {
                section.report(key, &format!("names {}: {error}", file.display()))
            }
            _ => {}
        }
    }
    let [(_, certificate), (_, key), (_, chain)] = files;
    Some(TlsFiles { key: key.or(certificate.clone())?, certificate: certificate?, chain })
}

fn url_path(value: &Value) -> Option<String> {
    let text = value.as_str()?;
    let is_plain =
        text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._~-/".contains(&byte));
    is_plain.then(|| tidy(text))
}

/// As in salt-api, an empty `api_acl` lets everyone in, and one without users nobody.
fn login_addresses(value: &Value) -> Option<Option<HashMap<String, Vec<String>>>> {
    if value.as_object()?.is_empty() {
        return Some(None);
    }
    let users = value["users"].as_object().into_iter().flatten();
    users
        .map(|(name, addresses)| Some((name.clone(), section::texts(addresses)?)))
        .collect::<Option<_>>()
        .map(Some)
}
