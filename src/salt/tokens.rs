//! Salt's own login tokens, which the master makes and checks.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};

use super::files::disk::{self, unless_absent};
use super::files::minion_data::unwrap_expiring;
use super::wire::commands::turn;
use super::wire::pack;
use super::{Master, MasterFiles, Moved, RequestError};
use crate::config::{Data, MasterSettings};
use crate::model::{Identity, Map, Origin};
use crate::python;
use crate::share::Holder;

/// A wrong password is padded to seconds, and a directory server may be slow.
const LOGIN_TIMEOUT: Duration = Duration::from_secs(60);
const LOOKUP_TIMEOUT: Duration = Duration::from_secs(15);

/// The record of a token.
pub(crate) struct SaltToken(Value);

impl SaltToken {
    /// Whether `text` can be a token, and so a file name.
    pub fn is_well_formed(text: &str) -> bool {
        (32..=128).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
    }

    fn from_reply(reply: Value) -> Option<Self> {
        (reply["token"].is_string() && reply["eauth"].is_string()).then_some(Self(reply))
    }

    pub fn secret(&self) -> SecretString {
        self.0["token"].as_str().unwrap_or_default().into()
    }

    pub fn identity(&self) -> Identity {
        Identity {
            eauth: python::text(&self.0["eauth"]).into(),
            name: python::text(&self.0["name"]).into(),
        }
    }

    pub fn groups(&self) -> Vec<String> {
        self.0["groups"]
            .as_array()
            .into_iter()
            .flatten()
            .map(|group| python::text(group).into())
            .collect()
    }

    /// When it starts and expires, in Unix seconds.
    pub fn times(&self) -> (f64, f64) {
        (
            self.0["start"].as_f64().unwrap_or_default(),
            self.0["expire"].as_f64().unwrap_or_default(),
        )
    }

    /// The rules stored at login under `keep_acl_in_token`. Null grants nothing.
    pub fn kept_rules(&self) -> Option<&Value> {
        self.0.get("auth_list")
    }

    pub fn into_record(self) -> Value {
        self.0
    }
}

impl Master {
    /// Logs in with `eauth` and that back end's fields; `None` if the master refuses them.
    pub async fn make_token(
        &self,
        mut fields: Map,
        holder: &Holder,
    ) -> Result<Option<SaltToken>, RequestError> {
        self.joined().await?;
        let _turn = turn(&self.logins, holder).await?;
        fields.insert("cmd".into(), "mk_token".into());
        // The master reads this field of any request, and drops one where it is not text.
        fields.shift_remove("id");
        Ok(SaltToken::from_reply(self.request(holder, &fields.into(), None, LOGIN_TIMEOUT).await?))
    }

    pub async fn look_up_token(
        &self,
        token: &SecretString,
        from: &Origin,
    ) -> Result<Option<SaltToken>, RequestError> {
        if !SaltToken::is_well_formed(token.expose_secret()) {
            return Ok(None);
        }
        let load = json!({"cmd": "get_token", "token": token.expose_secret()});
        let holder = Holder::Address(from.sender());
        Ok(SaltToken::from_reply(self.request(&holder, &load, None, LOOKUP_TIMEOUT).await?))
    }

    /// Removes a token's file, and tells whether there was one. Other stores are out of reach.
    pub async fn remove_token(self: &Arc<Self>, token: &SecretString) -> io::Result<bool> {
        let token = token.clone();
        self.files(move |files| files.remove_token_blocking(&token)).await?
    }

    /// A blocking [`Self::remove_token`] for `Drop`, which cannot await. A spawned task could be
    /// lost at shutdown.
    pub fn remove_token_blocking(&self, token: &SecretString) -> io::Result<bool> {
        TokenFiles::of(&self.settings()).map_or(Ok(false), |tokens| tokens.remove(token))
    }
}

impl MasterFiles {
    pub fn tokens(&self) -> Result<TokenFiles, Moved> {
        TokenFiles::of(&self.settings())
    }
}

/// The tokens that are files in the master's cache.
pub(crate) struct TokenFiles {
    folder: PathBuf,
}

impl TokenFiles {
    fn of(settings: &MasterSettings) -> Result<Self, Moved> {
        Moved::check(settings, Data::Tokens)?;
        Ok(Self { folder: settings.cachedir.join("tokens") })
    }

    pub fn list(&self) -> io::Result<Vec<SaltToken>> {
        let mut tokens = Vec::new();
        for (name, _) in disk::entries(&self.folder)? {
            // Not `read_packed`, which would log a damaged file's name, and so the token.
            let bytes = match unless_absent(fs::read(self.folder.join(name))) {
                Err(error) if disk::is_per_file_error(&error) => None,
                read => read?,
            };
            let record = bytes.and_then(|bytes| pack::decode(&bytes).ok());
            tokens.extend(record.and_then(unwrap_expiring).and_then(SaltToken::from_reply));
        }
        Ok(tokens)
    }

    /// Removes a token's file, and tells whether there was one.
    pub fn remove(&self, token: &SecretString) -> io::Result<bool> {
        let token = token.expose_secret();
        if !SaltToken::is_well_formed(token) {
            return Ok(false);
        }
        let mut removed = false;
        // 3008 adds the suffix.
        for name in [token.to_owned(), format!("{token}.p")] {
            removed |= unless_absent(fs::remove_file(self.folder.join(name)))?.is_some();
        }
        Ok(removed)
    }
}
