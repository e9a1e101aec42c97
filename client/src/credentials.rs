//! Which gateway to call and with which token, from the flags, the environment and saved logins.
//!
//! A token goes only to the address that it was given or saved with.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::PathBuf;
use std::{env, fs};

use reqwest::Url;
use serde::{Deserialize, Serialize};

use crate::cli::Global;
use crate::exit::{Error, Exit, Result};

pub struct Connection {
    /// Without `/api/v1`.
    pub url: Url,
    pub token: Option<String>,
    pub ca_file: Option<PathBuf>,
}

pub fn variable(name: &str) -> Option<String> {
    env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

impl Connection {
    pub fn find(global: &Global) -> Result<Self> {
        let Some(token) = variable("SALTGATE_TOKEN") else { return Self::saved(None, global) };
        let own_url = variable("SALTGATE_URL").as_deref().map(parse_url).transpose()?;
        let url = match (global.url.as_deref().map(parse_url).transpose()?, own_url) {
            (Some(asked), Some(own)) if asked != own => return Self::saved(None, global),
            (Some(url), _) | (None, Some(url)) => url,
            (None, None) => return Err(Error::usage("SALTGATE_TOKEN needs SALTGATE_URL or --url")),
        };
        Ok(Self { url, token: Some(token), ca_file: given_ca_file(global) })
    }

    /// With the token of a saved login, if there is one. `url` outranks `--url`.
    pub fn saved(url: Option<&str>, global: &Global) -> Result<Self> {
        let mut logins = Logins::read()?;
        let url = (url.or(global.url.as_deref()).map(String::from))
            .or_else(|| variable("SALTGATE_URL"))
            .or(logins.last_url)
            .ok_or_else(|| {
                let how = "run `saltctl login URL`, or set SALTGATE_URL and SALTGATE_TOKEN";
                Error::new(Exit::Refused, format!("you are not logged in: {how}"))
            })?;
        let url = parse_url(&url)?;
        let saved = logins.gateways.remove(url.as_str()).unwrap_or_default();
        Ok(Self { url, token: saved.token, ca_file: given_ca_file(global).or(saved.ca_file) })
    }

    pub fn require_token(self) -> Result<Self> {
        if self.token.is_none() {
            let how = format!("run `saltctl login {}`, or set SALTGATE_TOKEN", self.url);
            return Err(Error::new(Exit::Refused, format!("you are not logged in: {how}")));
        }
        Ok(self)
    }

    /// Stores the token, or its absence. A login also makes this the default gateway.
    pub fn save(&self) -> Result<()> {
        let mut logins = Logins::read()?;
        let ca_file = self.ca_file.as_ref().and_then(|file| std::path::absolute(file).ok());
        logins.gateways.insert(self.url.to_string(), Saved { token: self.token.clone(), ca_file });
        if self.token.is_some() {
            logins.last_url = Some(self.url.to_string());
        }
        logins.write().map_err(|error| {
            Error::new(Exit::Failed, format!("the saved logins cannot be written: {error}"))
        })
    }
}

fn given_ca_file(global: &Global) -> Option<PathBuf> {
    global.ca_file.clone().or_else(|| variable("SALTGATE_CA_FILE").map(PathBuf::from))
}

/// Gives every spelling of one gateway's address the same form.
fn parse_url(text: &str) -> Result<Url> {
    let invalid = |why: &str| Error::usage(format!("the gateway's address is not valid: {why}"));
    let whole = if text.contains("://") { text.into() } else { format!("https://{text}") };
    let mut url = Url::parse(&whole).map_err(|error| invalid(&error.to_string()))?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err(invalid("it must start with https:// or http://"));
    }
    let has_more = url.password().or(url.query()).or(url.fragment()).is_some();
    if has_more || !url.username().is_empty() {
        return Err(invalid("it must have no user, password, query or fragment"));
    }
    let path = url.path().trim_end_matches('/');
    let path = path.strip_suffix("/api/v1").unwrap_or(path).to_owned();
    url.set_path(&path);
    Ok(url)
}

#[derive(Default, Serialize, Deserialize)]
struct Logins {
    last_url: Option<String>,
    /// By address.
    gateways: BTreeMap<String, Saved>,
}

#[derive(Default, Serialize, Deserialize)]
struct Saved {
    token: Option<String>,
    ca_file: Option<PathBuf>,
}

const FILE_NAME: &str = "logins.json";

fn folder() -> Option<PathBuf> {
    let config = variable("XDG_CONFIG_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    Some(config.or_else(|| Some(env::home_dir()?.join(".config")))?.join("saltctl"))
}

impl Logins {
    fn read() -> Result<Self> {
        let Some(path) = folder().map(|it| it.join(FILE_NAME)) else { return Ok(Self::default()) };
        let read = || {
            let file = fs::File::open(&path)?;
            if file.metadata()?.permissions().mode() & 0o077 != 0 {
                return Err(io::Error::other(
                    "other users have access to it; run `chmod 600` on it",
                ));
            }
            let text = io::read_to_string(file)?;
            // serde's own message could quote a token.
            serde_json::from_str(text.trim_start_matches('\u{feff}'))
                .map_err(|_| io::Error::other("it is damaged; delete it, and log in again"))
        };
        match read() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::default()),
            read => read.map_err(|error| {
                Error::new(Exit::Refused, format!("{} cannot be used: {error}", path.display()))
            }),
        }
    }

    fn write(&self) -> io::Result<()> {
        let folder = folder().ok_or_else(|| io::Error::other("HOME is not set"))?;
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder)?;
        // It is made with mode 600, and replaces the old file only once it is whole.
        let mut file = tempfile::NamedTempFile::new_in(&folder)?;
        file.write_all(&serde_json::to_vec_pretty(self)?)?;
        file.as_file().sync_all()?;
        file.persist(folder.join(FILE_NAME)).map(drop).map_err(|error| error.error)
    }
}

#[test]
fn an_address_has_one_form() {
    for text in ["Salt.example.org/gate", "https://salt.example.org:443/gate/api/v1/"] {
        assert_eq!(parse_url(text).unwrap().as_str(), "https://salt.example.org/gate");
    }
    for text in ["ftp://a", "https://ann:hunter2@a", "https://a?b", ""] {
        assert!(!parse_url(text).unwrap_err().message.contains("hunter2"));
    }
}
