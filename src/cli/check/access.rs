//! Who can log in, and which clients they can use.

use std::sync::Arc;

use serde_json::Value;

use super::Report;
use crate::auth::{self, RightsResolver};
use crate::config::{Config, SignatureScheme};
use crate::http::CLIENTS;
use crate::model::as_list;
use crate::policy;

const AT_THE_MASTER: &str = "so none of them is native, and the ssh client is refused";

pub(super) fn check(report: &mut Report, config: &Arc<Config>) {
    clients(report, config);
    signed_hooks(report, config);
    let access = &config.access;
    let decider = RightsResolver::new(Arc::clone(config));
    if access.backends().next().is_none() {
        match access.rules_in_python.filter(|_| access.has_backend("pam")) {
            Some(setting) => report.note(format!(
                "the master decides all calls, {AT_THE_MASTER}: `{setting}` needs Python"
            )),
            None => report.problem(
                "`external_auth` has no back end, so nobody can log in with a password",
                "add one, such as `external_auth: {pam: {alice: ['test.*']}}`",
            ),
        }
    }
    for issuer in config.own.issuers.iter().filter(|issuer| !access.has_backend(&issuer.name)) {
        report.problem(
            format!("`saltgate.oidc.{}` has no rules, so its users cannot log in", issuer.name),
            format!("add them under `external_auth.{}`", issuer.name),
        );
    }
    for (eauth, users) in access.backends() {
        if let Some(issuer) = config.own.issuer(eauth) {
            report.ok(format!("`{eauth}` logins come from {}", issuer.url));
            if issuer.client.as_ref().is_some_and(|client| issuer.audiences.contains(&client.id)) {
                report.note(format!(
                    "`{eauth}` has its `client_id` as an `audience`: its access tokens are bearer tokens, and its ID tokens are not"
                ));
            }
        } else if decider.is_own_pam(eauth) {
            pam(report, &access.pam_service);
        } else {
            report.ok(format!("the master checks `{eauth}` logins"));
        }
        match decider.rules_in_python(eauth) {
            Some(why) if access.keeps_usable_rules() => report.note(format!(
                "`{eauth}` logins keep the rules that the master finds for them, since {why}"
            )),
            Some(why) => report.note(format!(
                "the master decides the calls of `{eauth}` logins, {AT_THE_MASTER}: {why}"
            )),
            None if access.keep_rules_in_token && config.own.issuer(eauth).is_none() => report.problem(
                format!("`{eauth}` logins are refused: Salt keeps only a module's own rules in a token, and this one has none"),
                "remove `keep_acl_in_token`, and the `rest` back end, which turns it on",
            ),
            None => {}
        }
        let entries = users.as_object().into_iter().flatten();
        for (name, list) in entries.filter(|(name, _)| !name.starts_with('^')) {
            entry(report, config, &decider, eauth, name, list);
        }
    }
}

fn signed_hooks(report: &mut Report, config: &Config) {
    let hooks = config.own.webhooks.iter();
    for hook in hooks.filter(|hook| hook.scheme != Some(SignatureScheme::GitLab)) {
        report.note(format!(
            "the hook `{}/` fires once for each signed body; a script must vary what it signs",
            hook.path
        ));
    }
}

fn entry(
    report: &mut Report,
    config: &Config,
    decider: &RightsResolver,
    eauth: &str,
    name: &str,
    list: &Value,
) {
    let place = format!("`external_auth.{eauth}`");
    if name != "*" && name.contains(['*', '?', '[']) {
        report.problem(
            format!("{place} has `{name}`, but names are not patterns"),
            "name each user, or a group as `name%`",
        );
    }
    let list = as_list(list);
    if list.iter().all(Value::is_null) {
        report.note(format!("{place} gives `{name}` no rules, and without any nobody can log in"));
    }
    if let Some(why) = decider.needs_master(list) {
        let whose = format!("`{name}` in {place}");
        if config.own.issuer(eauth).is_some() {
            return report.problem(
                format!("{whose} is refused, since only the master could decide and it knows no user of single sign-on: {why}"),
                "give them rules whose targets the gateway can match, such as `web*` or `*`",
            );
        }
        return report
            .note(format!("the master decides the calls of {whose}, {AT_THE_MASTER}: {why}"));
    }
    for flaw in policy::flaws(list, &config.master.nodegroups) {
        report.problem(
            format!("{place} has a rule for `{name}` that grants nothing: {}", flaw.what),
            flaw.remedy,
        );
    }
}

fn clients(report: &mut Report, config: &Config) {
    let enabled = &config.access.enabled_clients;
    for unknown in enabled.iter().filter(|name| !CLIENTS.contains(&name.as_str())) {
        report.problem(
            format!("`netapi_enable_clients` has `{unknown}`, which is not a client"),
            format!("the clients are {}", CLIENTS.join(", ")),
        );
    }
    let disabled: Vec<_> =
        CLIENTS.into_iter().filter(|name| !config.access.enables(name)).collect();
    if enabled.is_empty() {
        report.problem(
            "`netapi_enable_clients` is empty, so every call is refused",
            "list the clients that you use, such as `netapi_enable_clients: [local, runner, wheel]`",
        );
    } else if disabled.is_empty() {
        report.ok("every client is enabled");
    } else {
        report.note(format!("`netapi_enable_clients` leaves disabled: {}", disabled.join(", ")));
    }
}

fn pam(report: &mut Report, service: &str) {
    let before = report.problems.len();
    if auth::service_file(service).is_none() {
        report.problem(
            format!("PAM has no service `{service}`, and falls back on `other`, which may refuse everyone"),
            format!("write /etc/pam.d/{service}, or name another service in `auth.pam.service`"),
        );
    }
    if let Some((what, remedy)) = auth::shadow_problem() {
        report.problem(what, remedy);
    }
    if auth::locks_accounts(service) {
        report.note(format!(
            "the PAM service `{service}` has pam_faillock, so wrong passwords sent to saltgate lock the account, for ssh too; to avoid that, name a service without it in `auth.pam.service`"
        ));
    }
    if report.problems.len() == before {
        report.ok(format!("PAM checks passwords with the service `{service}`"));
    }
}
