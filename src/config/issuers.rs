//! `saltgate.oidc`: the identity providers.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use reqwest::Url;
use secrecy::SecretString;

use super::section::Section;
use super::{AccessSettings, MasterSettings, reference};
use crate::python::{self, Glob};

/// Names that an issuer may not take, so that its `root` never gets the rules of a Salt back end's
/// `root`.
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

/// Issuers that sign tokens for anyone who opens an account. One that names an organisation in its
/// URL does not, such as `token.actions.githubusercontent.com/<enterprise>`.
const PUBLIC_ISSUERS: [&str; 25] = [
    "token.actions.githubusercontent.com",
    "github.com/login/oauth",
    "gitlab.com",
    "codeberg.org*",
    "gitea.com*",
    "agent.buildkite.com",
    "oidc.circleci.com",
    "app.terraform.io",
    "api.pulumi.com/oidc",
    "oidc.vercel.com",
    "oauth2.sigstore.dev/auth",
    "huggingface.co",
    "accounts.google.com",
    "appleid.apple.com",
    "www.facebook.com",
    "www.linkedin.com/oauth",
    "slack.com",
    "login.salesforce.com",
    "orcid.org",
    "login.live.com",
    "login.microsoftonline.com/common*",
    "login.microsoftonline.com/organizations*",
    "login.microsoftonline.com/consumers*",
    // The tenant of all personal Microsoft accounts.
    "login.microsoftonline.com/9188040d-6c67-4c5b-b112-36a304b66dad*",
    "sts.windows.net/9188040d-6c67-4c5b-b112-36a304b66dad",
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
    /// How long a provider's confirmation of a user is trusted before it is rechecked.
    pub recheck: Duration,
    /// How long a session, and an API key, go on while the provider cannot be asked.
    pub session_grace: Duration,
    pub api_key_grace: Duration,
}

/// What a login from a browser needs.
pub(crate) struct OidcClient {
    pub id: String,
    pub secret: Option<SecretString>,
    pub redirect_url: String,
    pub scopes: Vec<String>,
    /// Whether to request the `offline_access` scope, if the provider offers it.
    pub offline_access: bool,
}

/// Whether the URL is HTTPS, or HTTP on loopback.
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

fn is_public(issuer: &str) -> bool {
    Url::parse(issuer).is_ok_and(|url| {
        let host = url.host_str().unwrap_or_default().trim_end_matches('.');
        let place = format!("{host}{}", url.path().trim_end_matches('/')).to_lowercase();
        PUBLIC_ISSUERS.iter().any(|known| Glob::new(known).matches(&place))
    })
}

/// Reports rules for `'*'` that anyone in the world could claim.
pub(super) fn refuse_rules_for_anyone(top: &Section, issuers: &[Issuer], access: &AccessSettings) {
    for Issuer { name, url, .. } in issuers.iter().filter(|issuer| is_public(&issuer.url)) {
        if access.backend(name).is_some_and(|users| python::truthy(&users["*"])) {
            let why = format!(
                "gives rules to `'*'`, but {url} signs tokens for anyone; name each user or group"
            );
            top.child("external_auth").report(name, &why);
        }
    }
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
    let user_claim = section.text("user_claim").unwrap_or("sub".into());
    let usual_scopes = ["profile"].into_iter().chain((user_claim == "email").then_some("email"));
    let mut scopes = section.texts("scopes").unwrap_or(usual_scopes.map(Into::into).collect());
    let offline_access = section.flag("offline_access").unwrap_or(true);
    let seconds = |key, usual| section.seconds(key).unwrap_or(Duration::from_secs(usual));
    scopes.retain(|scope| scope != "openid");
    scopes.insert(0, "openid".into());
    let issuer = Issuer {
        name: name.into(),
        label: section.text("label").unwrap_or(name.into()),
        audiences: section.texts("audience").unwrap_or_default(),
        client: section.text("client_id").map(|id| OidcClient {
            id,
            secret,
            redirect_url,
            scopes,
            offline_access,
        }),
        user_claim,
        groups_claims: section.texts("groups_claim").unwrap_or(vec!["groups".into()]),
        ca_file: section.path("ca_file"),
        recheck: seconds("recheck_seconds", 300),
        session_grace: seconds("session_grace_seconds", 3600),
        api_key_grace: seconds("api_key_grace_seconds", 30 * 86_400),
        url,
    };
    if issuer.recheck.is_zero() || issuer.recheck >= issuer.session_grace.min(issuer.api_key_grace)
    {
        let bounds = "must be more than 0, and less than `session_grace_seconds` and `api_key_grace_seconds`";
        section.report("recheck_seconds", bounds);
    }
    let callback = format!("/api/v1/oidc/{name}/callback");
    let is_callback = |url: &str| Url::parse(url).is_ok_and(|url| url.path().ends_with(&callback));
    match &issuer.client {
        Some(client) if !is_callback(&client.redirect_url) => {
            section.report("redirect_url", &format!("must be a URL that ends in {callback}"))
        }
        None if issuer.audiences.is_empty() => section.report(
            "audience",
            "is missing: set it to accept bearer tokens, or set `client_id` for browser logins",
        ),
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
