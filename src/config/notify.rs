//! `saltgate.notify`: where notifications go, and the address that their links lead to.

use std::net::IpAddr;
use std::path::Path;

use reqwest::{Certificate, Url};
use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;
use strum::VariantArray;

use super::section::{self, Section};
use super::{Config, MasterSettings, is_secure_url, reference};
use crate::model::{NoticeKind, Source, Target, TargetType};
use crate::python::Glob;
use crate::standard_webhooks::SigningKey;

/// Each has queues and metrics of its own.
const MOST_DESTINATIONS: usize = 32;
const LONGEST_NAME: usize = 64;
const SHORTEST_KEY: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum MessageFormat {
    Json,
    Slack,
}

pub(crate) struct Destination {
    pub name: String,
    /// Whoever knows a chat's address can post there.
    pub url: SecretString,
    pub key: Option<SigningKey>,
    /// In place of the system's.
    pub authorities: Option<Vec<Certificate>>,
    pub format: MessageFormat,
    pub kinds: Vec<NoticeKind>,
    pub target: Option<Target>,
    pub functions: Option<Vec<Glob>>,
    pub sources: Option<Vec<Source>>,
}

pub(super) fn read_all(own: &Section, master: &MasterSettings) -> Vec<Destination> {
    let sections = own.named_children("notify");
    if sections.len() > MOST_DESTINATIONS {
        own.report("notify", &format!("may have at most {MOST_DESTINATIONS} destinations"));
    }
    let read = |(name, section): (&str, Section)| {
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
        if !is_plain || !(1..=LONGEST_NAME).contains(&name.len()) {
            // Neither the name nor its settings are quoted, since it may be a misplaced address.
            let rule =
                format!("has a name that is not 1 to {LONGEST_NAME} letters, digits, `_` and `-`");
            own.report("notify", &rule);
            return None;
        }
        read(name, &section, master)
    };
    sections.into_iter().filter_map(read).collect()
}

fn read(name: &str, section: &Section, master: &MasterSettings) -> Option<Destination> {
    let url = read_url(section);
    let key = section.secret("secret", "secret_file").and_then(|secret| {
        SigningKey::parse(secret.expose_secret(), SHORTEST_KEY).or_else(|| {
            let shape = format!(
                "must give `whsec_` and the base64 of at least {SHORTEST_KEY} bytes, as `echo whsec_$(openssl rand -base64 32)` prints"
            );
            section.report(given_key(section, "secret", "secret_file"), &shape);
            None
        })
    });
    let authorities = section.path("ca_file").and_then(|file| {
        let report = |error: &String| {
            section.report("ca_file", &format!("names {}: {error}", file.display()))
        };
        read_certificates(&file).inspect_err(report).ok()
    });
    let formats = [("json", MessageFormat::Json), ("slack", MessageFormat::Slack)];
    let format = section.choice("format", &formats).unwrap_or(MessageFormat::Json);
    let kind_names: Vec<_> = NoticeKind::VARIANTS.iter().map(|kind| kind.name()).collect();
    let kinds = list(section, "events", &kind_names.join(", "), |name| name.parse().ok());
    let target = section.text("target").and_then(|text| {
        let parsed = Target::parse(TargetType::Compound, &text.into(), None, &master.nodegroups);
        let report = |error: &_| {
            section.report("target", &format!("is not a valid compound target: {error}"))
        };
        parsed.inspect_err(report).ok()
    });
    let functions = list(section, "function", "globs", |glob| Some(Glob::new(glob)));
    let source_names = "api, cli, schedule, salt-call, orchestration, other";
    let sources = list(section, "source", source_names, |name| name.parse().ok());
    section.refuse_unknown_keys(reference::DESTINATION);
    Some(Destination {
        name: name.into(),
        url: url?,
        key,
        authorities,
        format,
        kinds: kinds.unwrap_or(NoticeKind::VARIANTS.into()),
        target,
        functions,
        sources,
    })
}

fn given_key(section: &Section, key: &'static str, file_key: &'static str) -> &'static str {
    if section.value(file_key).is_some() { file_key } else { key }
}

fn read_url(section: &Section) -> Option<SecretString> {
    let url = section.secret("url", "url_file");
    let key = given_key(section, "url", "url_file");
    if section.value(key).is_none() {
        section.report(key, "is missing");
    } else if url.as_ref().is_some_and(|url| !is_secure_url(url.expose_secret())) {
        section.report(key, "must give an https URL, or an http one on loopback");
        return None;
    }
    url
}

fn read_certificates(file: &Path) -> Result<Vec<Certificate>, String> {
    let bytes = std::fs::read(file).map_err(|error| error.to_string())?;
    let certificates = Certificate::from_pem_bundle(&bytes).ok().filter(|all| !all.is_empty());
    certificates.ok_or("it holds no PEM certificate".into())
}

/// An empty list is refused, since it would let nothing through.
fn list<T>(
    section: &Section,
    key: &'static str,
    choices: &str,
    parse: impl Fn(&str) -> Option<T>,
) -> Option<Vec<T>> {
    section.parsed(key, &format!("a list of one or more of: {choices}"), |value| {
        let texts = section::texts(value).filter(|texts| !texts.is_empty())?;
        texts.iter().map(|text| parse(text)).collect()
    })
}

/// Without a final slash.
pub(super) fn public_url(value: &Value) -> Option<String> {
    let url = Url::parse(value.as_str()?).ok()?;
    let is_plain = matches!(url.scheme(), "http" | "https")
        && url.username().is_empty()
        && url.password().or(url.query()).or(url.fragment()).is_none();
    is_plain.then(|| url.as_str().trim_end_matches('/').into())
}

impl Config {
    pub fn destination(&self, name: &str) -> Option<&Destination> {
        self.own.destinations.iter().find(|destination| destination.name == name)
    }

    /// Where browsers find the console: by `public_url`, by a single sign-on's `redirect_url`, or
    /// else by the first port.
    pub fn console_url(&self) -> String {
        let of_sign_on = || {
            let client = self.own.issuers.iter().find_map(|issuer| issuer.client.as_ref())?;
            Some(client.redirect_url.rsplit_once("/api/v1/oidc/")?.0.to_owned())
        };
        let of_port = || {
            let listener = self.listeners.first()?;
            let scheme = if listener.tls.is_some() { "https" } else { "http" };
            let host = match listener.host.parse::<IpAddr>() {
                Ok(address) if address.is_unspecified() => dns_lookup::get_hostname().ok()?,
                Ok(IpAddr::V6(address)) => format!("[{address}]"),
                _ => listener.host.clone(),
            };
            Some(format!("{scheme}://{host}:{}{}", listener.port, listener.root_prefix))
        };
        let gateway = self.own.public_url.clone().or_else(of_sign_on).or_else(of_port);
        format!("{}/ui", gateway.unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::config::tests::{config_with, problems_with};

    const URL: &str = "https://chat.invalid/HIDDEN";

    #[test]
    fn each_mistake_is_named_and_no_secret_is_quoted() {
        for (settings, words) in [
            (json!({}), "`saltgate.notify.ops.url` is missing"),
            (json!({"url": "http://chat.invalid/HIDDEN"}), "must give an https URL"),
            (json!({"url": "HIDDEN"}), "must give an https URL"),
            (json!({"url_file": "/nonexistent"}), "url_file` names /nonexistent"),
            (json!({"url": URL, "url_file": "/a"}), "cannot be given together with `url`"),
            (json!({"url": URL, "secret": "HIDDEN"}), "secret` must give `whsec_`"),
            (json!({"url": URL, "secret": "whsec_HIDDEN00"}), "at least 16 bytes"),
            (json!({"url_file": URL}), "must name a file"),
            (json!({"url": URL, "secret_file": "whsec_HIDDEN"}), "must name a file"),
            (json!({"url": URL, "format": "teams"}), "one of json, slack"),
            (json!({"url": URL, "events": ["job.done"]}), "job.failed, rollout.halted"),
            (json!({"url": URL, "events": []}), "one or more"),
            (json!({"url": URL, "source": "cron"}), "salt-call"),
            (json!({"url": URL, "target": "web* and"}), "is not a valid compound target"),
            (json!({"url": URL, "target": "N@absent"}), "is not a valid compound target"),
            (json!({"url": URL, "ca_file": "/dev/null"}), "holds no PEM certificate"),
            (json!({"url": URL, "functions": "a.b"}), "did you mean `function`?"),
        ] {
            let problems = problems_with(&json!({"saltgate": {"notify": {"ops": settings}}}));
            assert!(problems.len() == 1 && problems[0].contains(words), "{words}: {problems:?}");
            assert!(!problems[0].contains("HIDDEN"), "{problems:?}");
        }
        let problems = problems_with(&json!({"saltgate": {"notify": {URL: {}}}}));
        assert!(problems.len() == 1 && !problems[0].contains("HIDDEN"), "{problems:?}");
        let problems = problems_with(&json!({"saltgate": {"public_url": "salt.invalid"}}));
        assert!(problems[0].contains("`saltgate.public_url` must be"), "{problems:?}");
    }

    #[test]
    fn links_lead_to_the_best_known_address() {
        let console = |own| config_with(&json!({"saltgate": own})).console_url();
        let callback = "https://sso.invalid/salt/api/v1/oidc/a/callback";
        let oidc = json!({"a": {"issuer": URL, "client_id": "c", "redirect_url": callback}});
        let both = json!({"public_url": "https://salt.invalid/", "oidc": oidc});
        assert_eq!(console(both), "https://salt.invalid/ui");
        assert_eq!(console(json!({"oidc": oidc})), "https://sso.invalid/salt/ui");
        let host = dns_lookup::get_hostname().unwrap();
        assert_eq!(console(json!({})), format!("http://{host}:8000/ui"));
    }
}
