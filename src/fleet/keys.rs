//! Keys by name. Changes go through the `key` wheel functions, with their rights and events.

pub(crate) use saltgate_api::keys::{ExpectedKey, Key, KeyStatus};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Fleet, FleetError};
use crate::auth::Principal;
use crate::functions::Mode;
use crate::model::{Family, FunctionCall, Map, Page};
use crate::python::{self, Glob};
use crate::salt::{KeyState, MasterFiles};

impl From<KeyState> for KeyStatus {
    fn from(state: KeyState) -> Self {
        match state {
            KeyState::Accepted => Self::Accepted,
            KeyState::Pending => Self::Pending,
            KeyState::Rejected => Self::Rejected,
            KeyState::Denied => Self::Denied,
        }
    }
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) enum KeyChange {
    Accept,
    Reject,
    Delete,
}

impl KeyChange {
    pub(super) fn goal(self) -> Option<KeyStatus> {
        match self {
            Self::Accept => Some(KeyStatus::Accepted),
            Self::Reject => Some(KeyStatus::Rejected),
            Self::Delete => None,
        }
    }
}

pub(crate) struct KeyFilter {
    pub state: Option<KeyStatus>,
    /// In lower case.
    pub search: Option<String>,
    pub after: Option<String>,
    pub limit: usize,
}

impl KeyFilter {
    pub(super) fn has_state(&self, state: KeyStatus) -> bool {
        self.state.is_none_or(|wanted| wanted == state)
    }

    pub(super) fn is_after_cursor(&self, id: &str) -> bool {
        self.after.as_deref().is_none_or(|after| id > after)
    }

    /// A text as short as `db` is in most fingerprints, so one is searched only from a colon on.
    pub(super) fn finds(&self, id: &str, fingerprint: &str) -> bool {
        self.search.as_deref().is_none_or(|text| {
            id.to_lowercase().contains(text) || (text.contains(':') && fingerprint.contains(text))
        })
    }
}

pub(crate) struct KeyPage {
    pub page: Page<Key>,
    /// How many keys a search has found.
    pub total: Option<u64>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct FoundKey {
    pub key: Key,
    /// The fingerprint that is the same on every master.
    pub identity: String,
}

impl FoundKey {
    pub(super) fn has_fingerprint(&self, given: &str) -> bool {
        let known = [&self.key.fingerprint, &self.identity];
        known.iter().any(|known| known.eq_ignore_ascii_case(given.trim()))
    }

    fn check(&self, expected: &ExpectedKey) -> Result<(), FleetError> {
        let difference = if expected.state.is_some_and(|state| state != self.key.state) {
            format!("is now {}", <&str>::from(self.key.state))
        } else if expected.fingerprint.as_ref().is_some_and(|given| !self.has_fingerprint(given)) {
            "has another fingerprint".into()
        } else {
            return Ok(());
        };
        Err(FleetError::Conflict(format!("the minion key {difference}, and was not changed")))
    }
}

fn read(files: &MasterFiles, state: KeyState, id: &str) -> Result<Option<Key>, FleetError> {
    let fingerprint = files.keys()?.fingerprint(Some(state), id, &files.settings().hash_type)?;
    let key = |fingerprint| Key { id: id.into(), state: state.into(), fingerprint, masters: None };
    Ok(fingerprint.map(key))
}

fn list(files: &MasterFiles, filter: &KeyFilter) -> Result<KeyPage, FleetError> {
    let mut names = Vec::new();
    for (state, ids) in files.keys()?.list()? {
        names.extend(
            ids.into_iter().filter(|_| filter.has_state(state.into())).map(|id| (id, state)),
        );
    }
    names.sort_by(|one, other| one.0.cmp(&other.0));
    if let Some(text) = &filter.search {
        let mut found = Vec::new();
        for (id, state) in names {
            let key = if text.contains(':') { read(files, state, &id)? } else { None };
            if filter.finds(&id, key.as_ref().map_or("", |key| &key.fingerprint)) {
                found.push((id, state));
            }
        }
        names = found;
    }
    let total = filter.search.as_ref().map(|_| names.len() as u64);
    names.retain(|(id, _)| filter.is_after_cursor(id));
    let Page { items: names, next } = Page::cut_between_keys(names, filter.limit, |(id, _)| id);
    let mut items = Vec::new();
    for (id, state) in names {
        items.extend(read(files, state, &id)?);
    }
    Ok(KeyPage { page: Page { items, next }, total })
}

/// A `match` argument for this id alone. The wheel functions read a string as comma-separated
/// globs.
fn exactly(id: &str) -> Value {
    if !id.contains(['*', '?', '[', ',']) {
        return id.into();
    }
    json!([Glob::escape(id)])
}

impl Fleet {
    /// Ordered by id. The keys of one id stay on one page, so a page may be one longer than
    /// `limit`.
    pub async fn keys(&self, who: &Principal, filter: KeyFilter) -> Result<KeyPage, FleetError> {
        self.policy.require_key_listing(who)?;
        self.master.files(move |files| list(files, &filter)).await?
    }

    /// The keys under this id. A denied one comes after the id's own.
    pub(super) async fn keys_of(&self, id: &str) -> Result<Vec<FoundKey>, FleetError> {
        let id = id.to_owned();
        self.master
            .files(move |files| {
                let keys = files.keys()?;
                let mut found = Vec::new();
                for state in KeyState::ALL {
                    if !id.starts_with('.') && keys.has(state, &id) {
                        let both = read(files, state, &id)?.zip(keys.identity(state, &id)?);
                        found.extend(both.map(|(key, identity)| FoundKey { key, identity }));
                    }
                }
                Ok(found)
            })
            .await?
    }

    /// On this gateway's master. Gives the key as it is afterwards, or as it was before it was deleted.
    pub(super) async fn change_key(
        &self,
        who: &Principal,
        id: &str,
        change: KeyChange,
        expected: ExpectedKey,
    ) -> Result<FoundKey, FleetError> {
        let keys = self.keys_of(id).await;
        // `key.delete` takes every key under the id, so one of several is named by its folder. A
        // refusal names the function, so that choice must not tell others how many there are.
        let is_alone =
            self.policy.viewer(who).sees_keys() && keys.as_ref().is_ok_and(|keys| keys.len() < 2);
        let only_in = KeyState::ALL.into_iter().find(|state| {
            matches!(change, KeyChange::Delete)
                && !is_alone
                && expected.state == Some((*state).into())
        });
        let found = keys.map(|keys| {
            let named = keys.iter().position(|it| Some(it.key.state) == only_in.map(Into::into));
            keys.into_iter().nth(named.unwrap_or(0))
        });
        // Widen the call only to the state of the key that was read: another key with this id has a
        // different fingerprint.
        let only_if =
            |state, flag| matches!(&found, Ok(Some(it)) if it.key.state == state).then_some(flag);
        let (function, include) = match change {
            KeyChange::Accept => ("key.accept", only_if(KeyStatus::Rejected, "include_rejected")),
            KeyChange::Reject => ("key.reject", only_if(KeyStatus::Accepted, "include_accepted")),
            KeyChange::Delete if only_in.is_some() => ("key.delete_dict", None),
            KeyChange::Delete => ("key.delete", None),
        };
        let matched = only_in.map_or_else(|| exactly(id), |state| json!({state.folder(): [id]}));
        let keywords: Map = [("match".into(), matched)]
            .into_iter()
            .chain(include.map(|flag| (flag.into(), true.into())))
            .collect();
        // Approve first, so that a 404 reveals nothing to a user who may not change the key.
        let prepared = self
            .dispatch
            .approve_call(who, FunctionCall::new(Family::Wheel, function, keywords), Mode::Sync)
            .await?;
        let (before, goal) = (found?.ok_or(FleetError::UnknownKey)?, change.goal());
        before.check(&expected)?;
        if Some(before.key.state) == goal {
            return Ok(before);
        }
        let record = self.dispatch.start_call(prepared).await?.record.await?;
        let after = self.keys_of(id).await?.into_iter().next();
        if record["success"] == false {
            return Err(FleetError::Conflict(
                python::text(&record["return"]).trim().lines().last().unwrap_or_default().into(),
            ));
        }
        // A minion whose key is deleted may offer it again at once.
        if goal.is_some() && after.as_ref().map(|it| it.key.state) != goal {
            return Err(FleetError::Conflict(
                "the minion key was not moved: it is a denied one, or its file holds no RSA key"
                    .into(),
            ));
        }
        Ok(after.filter(|_| goal.is_some()).unwrap_or(before))
    }
}
