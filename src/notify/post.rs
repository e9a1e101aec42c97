//! One request to a destination. Its errors hold nothing of the address, and no text of the answer.

use std::error::Error;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use jiff::Timestamp;
use reqwest::header::CONTENT_TYPE;
use reqwest::{Client, ClientBuilder, StatusCode, Url, redirect};
use secrecy::ExposeSecret;
use tokio::time::timeout;
use tower::BoxError;
use tower::util::MapResultLayer;

use super::message;
use crate::background;
use crate::config::Destination;
use crate::standard_webhooks::{self, ID_HEADER, SIGNATURE_HEADER, TIMESTAMP_HEADER};

pub(super) const TIME_LIMIT: Duration = Duration::from_secs(10);
const LONGEST_ERROR: usize = 300;
const USER_AGENT: &str = concat!("saltgate/", env!("CARGO_PKG_VERSION"));

fn url_of(destination: &Destination) -> Result<Url, String> {
    Url::parse(destination.url.expose_secret()).map_err(|error| error.to_string())
}

/// Each attempt has a new client. Messages are rare, and an idle connection may have died unseen.
fn client_for(destination: &Destination, url: &Url) -> ClientBuilder {
    let builder = Client::builder().user_agent(USER_AGENT).redirect(redirect::Policy::none());
    match &destination.authorities {
        // Plain HTTP is on loopback. It must not go through a proxy, and needs no certificates.
        _ if url.scheme() == "http" => builder.no_proxy().tls_certs_only([]),
        Some(authorities) => builder.tls_certs_only(authorities.clone()),
        None => builder,
    }
}

/// Off the async threads, since it reads the system's certificates.
async fn build(builder: ClientBuilder) -> reqwest::Result<Client> {
    background::blocking(move || builder.build()).await
}

async fn within_limit<T>(
    url: &Url,
    request: impl Future<Output = reqwest::Result<T>>,
) -> Result<T, String> {
    match timeout(TIME_LIMIT, request).await {
        Ok(outcome) => outcome.map_err(|error| describe(&error.without_url(), url)),
        Err(_) => Err(format!("it gave no answer within {} seconds", TIME_LIMIT.as_secs())),
    }
}

/// The deepest cause. Some services put the secret in the host's name, which TLS errors quote.
fn describe(error: &(dyn Error + 'static), url: &Url) -> String {
    let cause = std::iter::successors(Some(error), |error| (*error).source()).last();
    let mut text = cause.unwrap_or(error).to_string();
    if let Some(host) = url.host_str() {
        text = text.replace(host.trim_matches(['[', ']']), "…");
    }
    text.truncate(text.floor_char_boundary(LONGEST_ERROR));
    text
}

/// Sends a message, signed for the present time. The error says why it was not taken.
pub(super) async fn post(destination: &Destination, id: &str, body: &str) -> Result<(), String> {
    let url = url_of(destination)?;
    let sending = async {
        #[cfg(test)]
        if let Some(status) = super::tests::fake_answer(&url, id, body).await {
            return Ok(status);
        }
        let client = build(client_for(destination, &url)).await?;
        let timestamp = Timestamp::now().as_second().to_string();
        let mut request = (client.post(url.clone()).header(CONTENT_TYPE, "application/json"))
            .header(ID_HEADER, id)
            .header(TIMESTAMP_HEADER, &timestamp);
        if let Some(key) = &destination.key {
            let signature = key.sign(id, &timestamp, body.as_bytes());
            request = request.header(SIGNATURE_HEADER, standard_webhooks::header_of(&signature));
        }
        Ok(request.body(body.to_owned()).send().await?.status())
    };
    let status: StatusCode = within_limit(&url, sending).await?;
    match status {
        _ if status.is_success() => Ok(()),
        _ if status.is_redirection() => {
            Err(format!("it answered {status}; no redirect is followed"))
        }
        _ => Err(format!("it answered {status}")),
    }
}

/// Sends a message of the type `test`, once, and without the outbox.
pub(crate) async fn send_test(
    destination: &Destination,
    master: &str,
    console: &str,
) -> Result<(), String> {
    let body = message::test_body(destination.format, master, console);
    post(destination, &message::new_id(), &body).await
}

/// Connects as [`post`] would, with the same proxy and certificates, and sends no request.
pub(crate) async fn reach(destination: &Destination) -> Result<(), String> {
    let url = url_of(destination)?;
    let is_reached = Arc::new(AtomicBool::new(false));
    let note = Arc::clone(&is_reached);
    let hang_up = MapResultLayer::new(move |connection: Result<_, BoxError>| {
        note.store(connection.is_ok(), Ordering::Relaxed);
        connection.and_then(|_| Err(BoxError::from("hung up")))
    });
    let builder = client_for(destination, &url).connector_layer(hang_up);
    let connecting = async { build(builder).await?.head(url.clone()).send().await };
    let outcome = within_limit(&url, connecting).await;
    if is_reached.load(Ordering::Relaxed) { Ok(()) } else { outcome.map(drop) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_does_not_name_the_host() {
        let url = Url::parse("https://HIDDEN.chat.invalid/a").unwrap();
        let error =
            std::io::Error::other(r#"certificate not valid for name "hidden.chat.invalid""#);
        assert_eq!(describe(&error, &url), r#"certificate not valid for name "…""#);
    }
}
