//! The users who rely on the gateway today, and whom this config or version shuts out.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use super::Report;
use crate::auth::{self, Password, RightsResolver};
use crate::config::Config;
use crate::model::Identity;
use crate::store::{ActiveUser, Store};

pub(super) fn check(report: &mut Report, config: &Arc<Config>) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let reading = Store::active_users(&config.own.state_dir, config.own.database.as_ref());
    let active = runtime.block_on(reading).unwrap_or_else(|error| {
        report.note(format!("the owners of sessions and API keys are not checked: {error}"));
        Vec::new()
    });
    let decider = RightsResolver::new(Arc::clone(config));
    let users = active.into_iter().chain(listeners(config));
    let notes: BTreeSet<_> =
        users.filter_map(|user| lockout_note(config, &decider, user)).collect();
    notes.into_iter().for_each(|note| report.note(note));
    Ok(())
}

/// The host's users whom `event_tags` names. Other back ends' groups are not known before a login.
fn listeners(config: &Config) -> impl Iterator<Item = ActiveUser> {
    let users = config.own.event_tags.get("pam").and_then(|users| users.as_object());
    let names = users.into_iter().flat_map(|users| users.keys());
    names.filter(|name| *name != "*" && !name.ends_with('%')).map(|name| ActiveUser {
        eauth: "pam".into(),
        name: name.clone(),
        groups_json: "[]".into(),
        has_api_key: false,
    })
}

fn lockout_note(config: &Config, decider: &RightsResolver, user: ActiveUser) -> Option<String> {
    let identity = Identity { eauth: user.eauth, name: user.name };
    let who = format!("`{}` ({})", identity.name.escape_debug(), identity.eauth);
    let is_of_host = decider.is_host_account(&identity.eauth);
    let groups = match is_of_host {
        true => auth::host_groups(&identity.name).ok()?,
        false => serde_json::from_str(&user.groups_json).ok()?,
    };
    if decider.has_no_rules(&identity, &groups, None) {
        return Some(format!(
            "{who} has no rules, so their logins and API keys are refused; a user who only fires hooks needs `@hooks`"
        ));
    }
    if !user.has_api_key {
        return None;
    }
    if is_of_host && Password::of(&identity.name).ok()? == Password::Locked {
        return Some(format!("{who} is a locked account, so their API keys are refused"));
    }
    let issuer = config.own.issuer(&identity.eauth).filter(|issuer| issuer.client.is_some())?;
    Some(format!(
        "{who} has API keys, which work only while {} confirms the user; the provider can be asked only after the user has logged in",
        issuer.url
    ))
}
