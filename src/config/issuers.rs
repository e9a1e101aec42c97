//! `saltgate.oidc`: the identity providers.

use std::net::IpAddr;
use std::path::PathBuf;

use reqwest::Url;
use secrecy::SecretString;

use super::section::Section;
use super::{MasterSettings, reference};

/// An outside `root` must never get the rules of one of these back ends' `root`.
const SALTS_BACKENDS: [&str; 11] = [
    "pam",
    "auto",
    "file",
    "ldap",
    "sharedsecret",
    "keystone",
    "mysql",
    "pki",
    "yubico",
    "rest",
    "django",
];

pub(crate) struct Issuer {
    /// The back end in `external_auth` that holds its users' rules.
    pub name: String,
    pub label: String,
    pub url: String,
    pub audiences: Vec<String>,
    pub client: Option<OidcClient>,
    pub user_claim: String,
    pub groups_claims: Vec<String>,
    pub ca_file: Option<PathBuf>,
}

/// What a login from a browser needs.
pub(crate) struct OidcClient {
    pub id: String,
    pub secret: Option<SecretString>,
    pub redirect_url: String,
    pub scopes: Vec<String>,
}

/// Whether nobody on the way can read or change what is sent there.
pub(crate) fn is_secure_url(text: &str) -> bool {
    let is_loopback = |host: &str| {
        let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
        host == "localhost" || address.is_ok_and(|address| address.is_loopback())
    };
    Url::parse(text).is_ok_and(|url| {
        url.scheme() == "https"
            || (url.scheme() == "http" && url.host_str().is_some_and(is_loopback))
    })
}

pub(super) fn read_all(own: &Section, master: &MasterSettings) -> Vec<Issuer> {
    let read = |(name, section): (&str, Section)| {
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
        if name.is_empty() || !is_plain {
            own.report("oidc", &format!("has `{name}`; a name is letters, digits, `_` and `-`"));
        } else if SALTS_BACKENDS.contains(&name) || master.site_module("auth", name).is_some() {
            own.report(
                "oidc",
                &format!("has `{name}`, which is a back end of Salt's; choose another name"),
            );
        }
        read(name, &section)
    };
    own.named_children("oidc").into_iter().map(read).collect()
}

fn read(name: &str, section: &Section) -> Issuer {
    let url = section.text("issuer").unwrap_or_default();
    if !is_secure_url(&url) {
        section.report("issuer", "must be the provider's https URL");
    }
    let redirect_url = section.text("redirect_url").unwrap_or_default();
    let secret = section.secret("client_secret", "client_secret_file");
    let mut scopes = section.texts("scopes").unwrap_or(vec!["profile".into()]);
    scopes.retain(|scope| scope != "openid");
    scopes.insert(0, "openid".into());
    let issuer = Issuer {
        name: name.into(),
        label: section.text("label").unwrap_or(name.into()),
        audiences: section.texts("audience").unwrap_or_default(),
        client: section.text("client_id").map(|id| OidcClient { id, secret, redirect_url, scopes }),
        user_claim: section.text("user_claim").unwrap_or("sub".into()),
        groups_claims: section.texts("groups_claim").unwrap_or(vec!["groups".into()]),
        ca_file: section.path("ca_file"),
        url,
    };
    let callback = format!("/api/v1/oidc/{name}/callback");
    let is_callback = |url: &str| Url::parse(url).is_ok_and(|url| url.path().ends_with(&callback));
    match &issuer.client {
        Some(client) if !is_callback(&client.redirect_url) => {
            section.report("redirect_url", &format!("must be a URL that ends in {callback}"))
        }
        None if issuer.audiences.is_empty() => section
            .report("audience", "is missing: bearer tokens need it, and browsers `client_id`"),
        _ => {}
    }
    if let Some((file, Err(error))) =
        issuer.ca_file.as_ref().map(|file| (file, std::fs::read(file)))
    {
        section.report("ca_file", &format!("names {}: {error}", file.display()));
    }
    section.refuse_unknown_keys(reference::ISSUER);
    issuer
}
