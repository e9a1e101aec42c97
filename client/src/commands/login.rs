//! `saltctl login`, `logout` and `whoami`.

use clap::Args;
use saltgate_api::session::{self, LoginMethods, LoginRequest, Session};
use serde::de::IgnoredAny;

use super::{Context, sign_on};
use crate::cli::Global;
use crate::credentials::{Connection, variable};
use crate::exit::{Error, Exit, Result};
use crate::gateway::{Gateway, Query};
use crate::output::{Output, Text, words};
use crate::prompt;

#[derive(Args)]
#[command(after_help = "\
Without flags, it uses single sign-on if the gateway offers that, and else asks for a password.
The token is saved in ~/.config/saltctl/logins.json, which only you can read.")]
pub struct Login {
    /// The gateway's address, such as https://salt.example.org:8000
    #[arg(value_name = "URL")]
    address: Option<String>,
    /// Log in with this user's password
    #[arg(short, long, value_name = "NAME")]
    user: Option<String>,
    /// The external_auth back end that checks the password [default: the gateway's only one, else pam]
    #[arg(short = 'a', long, value_name = "NAME")]
    eauth: Option<String>,
    /// Read the password from standard input
    #[arg(long, requires = "user")]
    password_stdin: bool,
    /// Use single sign-on. Name the provider if the gateway has several
    #[arg(long, value_name = "PROVIDER", num_args = 0..=1, require_equals = true, default_missing_value = "")]
    #[arg(conflicts_with_all = ["user", "eauth"])]
    sso: Option<String>,
    /// Read an API key or another token from standard input, and save that
    #[arg(long, conflicts_with_all = ["user", "eauth", "sso"])]
    with_token: bool,
}

impl Login {
    pub async fn run(self, global: &Global, out: &Output) -> Result<Exit> {
        let mut connection = Connection::saved(self.address.as_deref(), global)?;
        connection.token = self.with_token.then(|| prompt::read_value("-")).transpose()?;
        let gateway = Gateway::new(&connection, global.retry_for, out)?;
        let session = if self.with_token {
            gateway.get(&["session"], &Query::default()).await?
        } else {
            let login = self.log_in(&gateway, out).await?;
            connection.token = Some(login.token);
            login.session
        };
        connection.save()?;
        print_session(out, &gateway, &session);
        if variable("SALTGATE_TOKEN").is_some() {
            out.warn("SALTGATE_TOKEN is set, and is used instead of this login.");
        }
        Ok(Exit::Ok)
    }

    async fn log_in(&self, gateway: &Gateway<'_>, out: &Output) -> Result<session::Login> {
        let methods: LoginMethods = gateway.get(&["login-methods"], &Query::default()).await?;
        let wants_password = self.user.is_some() || self.eauth.is_some();
        if self.sso.is_some() || (!wants_password && !methods.oidc.is_empty()) {
            let provider = choose_provider(&methods, self.sso.as_deref().unwrap_or_default())?;
            return sign_on::log_in(gateway, out, provider).await;
        }
        if !self.password_stdin && !prompt::is_interactive() {
            return Err(Error::usage("without a terminal, give --user and --password-stdin"));
        }
        let username = self.user.clone().map_or_else(|| prompt::line(out, "User:"), Ok)?;
        let password = match self.password_stdin {
            true => prompt::read_value("-")?,
            false => prompt::secret(out, "Password:")?,
        };
        let only_back_end = methods.eauth.first().filter(|_| methods.eauth.len() == 1);
        let request = LoginRequest {
            username,
            password: Some(password),
            token: None,
            eauth: self.eauth.as_ref().or(only_back_end).cloned(),
            expires_in_seconds: None,
        };
        gateway.ask(&["session"], &request).await
    }
}

/// An empty `name` stands for the only one.
fn choose_provider<'a>(methods: &'a LoginMethods, name: &str) -> Result<&'a str> {
    let names: Vec<_> = methods.oidc.iter().map(|provider| provider.name.as_str()).collect();
    match names[..] {
        [] => Err(Error::usage("this gateway has no single sign-on")),
        [only] if name.is_empty() => Ok(only),
        _ => names.iter().copied().find(|it| *it == name).ok_or_else(|| {
            Error::usage(format!("choose a provider with --sso=NAME: {}", names.join(", ")))
        }),
    }
}

fn print_session(out: &Output, gateway: &Gateway, session: &Session) {
    if out.is_json {
        return out.json(session);
    }
    let Session { user, eauth, .. } = session;
    let key = session.api_key.as_ref().map(|id| format!(", with the API key {id}"));
    let (url, key, end) = (gateway.url(), key.unwrap_or_default(), words::time(session.expires_at));
    out.print(
        Text::from(format!("Logged in to {url} as {user} ({eauth}){key}, until {end}.")).end_line(),
    );
}

pub async fn who_am_i(context: &Context<'_>) -> Result<Exit> {
    let session = context.gateway.get(&["session"], &Query::default()).await?;
    print_session(context.out, &context.gateway, &session);
    Ok(Exit::Ok)
}

pub async fn log_out(global: &Global, out: &Output) -> Result<Exit> {
    let mut connection = Connection::saved(None, global)?.require_token()?;
    let gateway = Gateway::new(&connection, global.retry_for, out);
    // First, so that the token leaves the disk even if the gateway is away.
    connection.token = None;
    connection.save()?;
    match gateway?.delete::<IgnoredAny>(&["session"], &Query::default()).await {
        Ok(_) | Err(Error { status: Some(401), .. }) => {
            out.note(format!("Logged out of {}.", connection.url))
        }
        // It was an API key or an issuer's token, which no logout ends.
        Err(Error { status: Some(400), .. }) => {
            out.note("The saved token is deleted. It stays valid until it is revoked or expires.")
        }
        Err(error) => {
            let message = format!(
                "the saved token is deleted, but its session was not ended: {}",
                error.message
            );
            return Err(Error::new(Exit::Failed, message));
        }
    }
    Ok(Exit::Ok)
}
