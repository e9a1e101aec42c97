//! Keys by name. Changes go through the `key` wheel functions, with their rights and events.

pub(crate) use saltgate_api::keys::{ExpectedKey, Key, KeyStatus};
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

pub(crate) enum KeyChange {
    Accept,
    Reject,
    Delete,
}

fn check(expected: &ExpectedKey, key: &Key) -> Result<(), FleetError> {
    let differs = |given: &String| !given.trim().eq_ignore_ascii_case(&key.fingerprint);
    let difference = if expected.state.is_some_and(|state| state != key.state) {
        format!("is now {}", python::text(&json!(key.state)))
    } else if expected.fingerprint.as_ref().is_some_and(differs) {
        "has another fingerprint".into()
    } else {
        return Ok(());
    };
    Err(FleetError::Conflict(format!("the key {difference}, and was not changed")))
}

fn read(files: &MasterFiles, state: KeyState, id: &str) -> Result<Option<Key>, FleetError> {
    let fingerprint = files.keys()?.fingerprint(Some(state), id, &files.settings().hash_type)?;
    Ok(fingerprint.map(|fingerprint| Key { id: id.into(), state: state.into(), fingerprint }))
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
    pub async fn keys(
        &self,
        who: &Principal,
        only: Option<KeyStatus>,
        after: Option<String>,
        limit: usize,
    ) -> Result<Page<Key>, FleetError> {
        self.policy.require_key_listing(who)?;
        self.master
            .files(move |files| {
                let states = files
                    .keys()?
                    .list()?
                    .into_iter()
                    .filter(|(state, _)| only.is_none_or(|only| only == (*state).into()));
                let mut names: Vec<_> = states
                    .flat_map(|(state, ids)| ids.into_iter().map(move |id| (id, state)))
                    .collect();
                names.retain(|(id, _)| after.as_ref().is_none_or(|after| id > after));
                names.sort_by(|a, b| a.0.cmp(&b.0));
                let mut page = Page { items: Vec::<Key>::new(), next: None };
                for (id, state) in names {
                    if let Some(last) =
                        page.items.last().filter(|last| page.items.len() >= limit && last.id != id)
                    {
                        page.next = Some(last.id.clone());
                        break;
                    }
                    page.items.extend(read(files, state, &id)?);
                }
                Ok(page)
            })
            .await?
    }

    /// The keys under this id. A denied one comes after the id's own.
    async fn keys_of(&self, id: &str) -> Result<Vec<Key>, FleetError> {
        let id = id.to_owned();
        self.master
            .files(move |files| {
                let keys = files.keys()?;
                let mut found = Vec::new();
                for state in KeyState::ALL {
                    if !id.starts_with('.') && keys.has(state, &id) {
                        found.extend(read(files, state, &id)?);
                    }
                }
                Ok(found)
            })
            .await?
    }

    /// Returns the key as it is afterwards; `None` once it is deleted.
    pub async fn change_key(
        &self,
        who: &Principal,
        id: &str,
        change: KeyChange,
        expected: ExpectedKey,
    ) -> Result<Option<Key>, FleetError> {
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
            let named = keys.iter().position(|key| Some(key.state) == only_in.map(Into::into));
            keys.into_iter().nth(named.unwrap_or(0))
        });
        // Widen the call only to the state of the key that was read: another key with this id has a
        // different fingerprint.
        let only_if =
            |state, flag| matches!(&found, Ok(Some(key)) if key.state == state).then_some(flag);
        let (function, include, goal) = match change {
            KeyChange::Accept => (
                "key.accept",
                only_if(KeyStatus::Rejected, "include_rejected"),
                Some(KeyStatus::Accepted),
            ),
            KeyChange::Reject => (
                "key.reject",
                only_if(KeyStatus::Accepted, "include_accepted"),
                Some(KeyStatus::Rejected),
            ),
            KeyChange::Delete if only_in.is_some() => ("key.delete_dict", None, None),
            KeyChange::Delete => ("key.delete", None, None),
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
        let key = found?.ok_or(FleetError::UnknownKey)?;
        check(&expected, &key)?;
        if Some(key.state) == goal {
            return Ok(Some(key));
        }
        let record = self.dispatch.start_call(prepared).await?.record.await?;
        let after = self.keys_of(id).await?.into_iter().next();
        if record["success"] == false {
            return Err(FleetError::Conflict(
                python::text(&record["return"]).trim().lines().last().unwrap_or_default().into(),
            ));
        }
        // A minion whose key is deleted may offer it again at once.
        if goal.is_some() && after.as_ref().map(|key| key.state) != goal {
            return Err(FleetError::Conflict(
                "the key was not moved: it is a denied one, or its file holds no RSA key".into(),
            ));
        }
        Ok(after.filter(|_| goal.is_some()))
    }
}
