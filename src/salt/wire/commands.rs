//! What the gateway asks of the master: a publish, a runner or a wheel call.

use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::channel::crowded;
use crate::background::boxed;
use crate::model::{FunctionCall, Identity, Jid, Map, Target, TraceContext, Work};
use crate::salt::{Master, Release, RequestError};
use crate::share::{FairPermit, FairSemaphore, Holder};

/// How long the master may take to acknowledge; it resolves the target first.
const ACK_TIMEOUT: Duration = Duration::from_secs(60);
const TURN_WAIT: Duration = Duration::from_secs(30);

/// Who authorises a call.
#[derive(Clone, Copy)]
pub(crate) enum Authority<'a> {
    /// The gateway has decided, and sends the root key under this user's name.
    Gateway { user: &'a str },
    /// The master decides, by this token of Salt's. It asks a back end's `acl` function, and
    /// expands `ldap(...)`, only if the request also names a `login`, as one with a password does.
    Token { token: &'a SecretString, login: Option<&'a Identity> },
}

/// Who sends a request, and as part of which trace.
pub(crate) struct Sender<'a> {
    pub authority: Authority<'a>,
    pub trace: Option<&'a TraceContext>,
    /// Whose share of the channel it takes.
    pub holder: Holder,
    /// Set for a request from another gateway, which is not sent after this.
    pub send_by: Option<Instant>,
}

impl<'a> From<Authority<'a>> for Sender<'a> {
    fn from(authority: Authority<'a>) -> Self {
        Self { authority, trace: None, holder: Holder::Gateway, send_by: None }
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum CommandError {
    #[error(transparent)]
    Request(#[from] RequestError),
    #[error("the Salt master refused the call")]
    Denied,
    /// The master answered, and did not act.
    #[error("the Salt master did not take the call: {0}")]
    Rejected(String),
}

/// A syndic drops a job that its own master has not taken within the job's timeout, so it gets
/// at least this long.
const MIN_SYNDIC_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct Publish<'a> {
    pub jid: &'a Jid,
    pub target: &'a Target,
    pub work: &'a Work,
    pub returners: &'a str,
    pub kwargs: Map,
    pub timeout: Duration,
}

/// The master's forecast of who will answer.
#[derive(Default)]
pub(crate) struct Published {
    pub minions: Vec<String>,
    /// Listed names that have no accepted key.
    pub missing: Vec<String>,
}

impl Published {
    /// Reads the master's reply, a `new` event, or a syndic's announcement.
    pub fn from_fields(fields: &Value) -> Self {
        let ids = |name| {
            fields[name]
                .as_array()
                .into_iter()
                .flatten()
                .filter_map(Value::as_str)
                .map(String::from)
                .collect()
        };
        Self { minions: ids("minions"), missing: ids("missing") }
    }
}

pub(in crate::salt) async fn turn(
    turns: &FairSemaphore,
    holder: &Holder,
) -> Result<FairPermit, RequestError> {
    turns
        .take(holder, 1, TURN_WAIT)
        .await
        .map_err(|cause| crowded("too many slow requests are waiting for it", cause))
}

impl Master {
    /// `None` if the master finds no minion, in which case it sends nothing.
    pub async fn publish(
        &self,
        job: Publish<'_>,
        sender: impl Into<Sender<'_>>,
    ) -> Result<Option<Published>, CommandError> {
        let settings = self.settings();
        let (fun, arg) = job.work.to_wire();
        let returners = [job.returners, settings.ext_job_cache.as_deref().unwrap_or_default()];
        let returners: Vec<_> = returners.into_iter().filter(|name| !name.is_empty()).collect();
        let mut load = json!({
            "cmd": "publish", "tgt": job.target.expression(), "tgt_type": job.target.kind().name(),
            "fun": fun, "arg": arg, "ret": returners.join(","), "jid": job.jid.as_str(),
            "kwargs": job.kwargs,
        });
        if let Some(delimiter) = job.target.delimiter() {
            load["kwargs"]["delimiter"] = delimiter.into();
        }
        if settings.order_masters {
            load["to"] = job.timeout.max(MIN_SYNDIC_TIMEOUT).as_secs().into();
        }
        let reply =
            self.command(load, sender.into(), ACK_TIMEOUT.min(settings.rest_timeout)).await?;
        match &reply["load"] {
            load if load["jid"].is_string() => Ok(Some(Published::from_fields(load))),
            load if load["minions"].is_array() => Ok(None),
            _ => Err(unreadable()),
        }
    }

    /// Has the master fork a runner, and returns the jid that it chose.
    pub async fn start_runner(
        &self,
        call: &FunctionCall,
        sender: impl Into<Sender<'_>>,
    ) -> Result<Jid, CommandError> {
        let arguments = json!({"arg": call.arguments.positional, "kwarg": call.arguments.keywords});
        let load = json!({"cmd": "runner", "fun": call.function, "kwarg": arguments});
        let reply = self
            .command(load, sender.into(), ACK_TIMEOUT.min(self.settings().rest_timeout))
            .await?;
        reply["jid"].as_str().and_then(Jid::parse).ok_or_else(unreadable)
    }

    /// Runs a wheel function in one of the master's workers.
    ///
    /// Returns the jid that it is stored under, and the reply's `data`.
    pub async fn run_wheel(
        &self,
        call: &FunctionCall,
        user: &str,
        sender: impl Into<Sender<'_>>,
    ) -> Result<(Jid, Value), CommandError> {
        // The master tests argument rules on `kwarg.arg` and `kwarg.kwarg`, which the function
        // never sees. A caller who could fill them could pass any rule with a decoy.
        if ["arg", "kwarg"].iter().any(|decoy| call.arguments.keywords.contains_key(*decoy)) {
            return Err(CommandError::Denied);
        }
        let sender = sender.into();
        let _turn = turn(&self.wheel_calls, &sender.holder).await?;
        let arguments = &call.arguments;
        // Before 3008 the call is stored under a second jid, as `UNKNOWN`, unless told otherwise.
        let inner = Jid::generate();
        let load = json!({
            "cmd": "wheel", "fun": call.function, "arg": arguments.positional, "kwarg": arguments.keywords,
            "__jid__": inner.as_str(), "__user__": user,
        });
        let mut reply = self.command(load, sender, self.settings().rest_timeout).await?;
        let data = reply.get_mut("data").map(Value::take).unwrap_or_default();
        let outer = data["jid"].as_str().and_then(Jid::parse).ok_or_else(unreadable)?;
        Ok((if self.release() == Release::Before3008 { inner } else { outer }, data))
    }

    /// Adds the credentials, and never two kinds: a refused publish is fired on the bus whole.
    async fn command(
        &self,
        mut load: Value,
        Sender { authority, trace, holder, send_by }: Sender<'_>,
        time_limit: Duration,
    ) -> Result<Value, CommandError> {
        boxed(async move {
            if let Some(trace) = trace {
                trace.inject(&mut load);
            }
            let user = match authority {
                Authority::Gateway { user } => user,
                Authority::Token { token, login } => {
                    let credentials = if load["cmd"] == "publish" {
                        load["user"] = self.settings().user.clone().into();
                        &mut load["kwargs"]
                    } else {
                        &mut load
                    };
                    credentials["token"] = token.expose_secret().into();
                    if let Some(Identity { eauth, name }) = login {
                        credentials["eauth"] = eauth.as_str().into();
                        credentials["username"] = name.as_str().into();
                    }
                    return checked(self.request(&holder, &load, send_by, time_limit).await?);
                }
            };
            // The master accepts its root key under any user name only if it runs as `root` or `salt`.
            let any_name = matches!(self.settings().user.as_str(), "root" | "salt");
            load["user"] = if any_name { user.into() } else { format!("sudo_{user}").into() };
            self.joined().await?;
            // The key is read for each call, but the master may have replaced it since. A refusal
            // means that nothing ran, so this is the one case where a request is sent again.
            let mut refused = Vec::new();
            loop {
                let key = self.untried_root_key(&refused).await?;
                load["key"] = key.clone().into();
                let reply = self.request(&holder, &load, send_by, time_limit).await?;
                if !is_unauthenticated(&reply) {
                    if !refused.is_empty() {
                        self.save_root_key(key, true).await;
                    }
                    return checked(reply);
                }
                refused.push(key);
            }
        })
        .await
    }
}

fn is_unauthenticated(reply: &Value) -> bool {
    reply["error"]["name"].as_str().is_some_and(|name| name.ends_with("AuthenticationError"))
}

fn checked(reply: Value) -> Result<Value, CommandError> {
    match &reply["error"] {
        Value::Null => Ok(reply),
        error if is_unauthenticated(&reply) || error["name"] == "AuthorizationError" => {
            Err(CommandError::Denied)
        }
        error => Err(CommandError::Rejected(
            error["message"].as_str().or(error.as_str()).unwrap_or("no reason given").into(),
        )),
    }
}

/// The master failed somewhere in the middle, so it may have acted.
fn unreadable() -> CommandError {
    RequestError::NoReply("the master failed while handling it; its log has the cause".into())
        .into()
}
