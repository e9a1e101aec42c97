//! Requests to `/api/v1`, repeated only where that runs nothing twice.

mod failure;
mod query;
mod tls;

use std::cell::Cell;
use std::net::IpAddr;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use failure::{Delivery, Failure};
pub use query::Query;
use reqwest::header::{AUTHORIZATION, CONTENT_TYPE, HeaderMap, HeaderValue};
use reqwest::{Client, Method, RequestBuilder, Response, Url, redirect};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep};

use crate::credentials::Connection;
use crate::exit::{Error, Result};
use crate::output::Output;

const CONNECT_TIME: Duration = Duration::from_secs(10);
/// Longer than any wait that is asked for, and than the pause between a stream's heartbeats.
const READ_TIME: Duration = Duration::from_secs(45);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
pub const LARGEST_ANSWER: usize = 1 << 30;

pub struct Gateway<'a> {
    http: Client,
    url: Url,
    retry_for: Duration,
    out: &'a Output,
    may_have_acted: Cell<bool>,
}

/// What a request does if it arrives twice.
#[derive(Clone, Copy, PartialEq)]
enum Effect {
    None,
    /// It has an idempotency key.
    Once,
    /// A second `resume`, for example, could release the next hold.
    EachTime,
}

impl<'a> Gateway<'a> {
    pub fn new(connection: &Connection, retry_for: Duration, out: &'a Output) -> Result<Self> {
        let url = connection.url.clone();
        let mut headers = HeaderMap::new();
        if let Some(token) = &connection.token {
            let mut bearer = HeaderValue::from_str(&format!("Bearer {token}"))
                .map_err(|_| Error::usage("the token contains invalid characters"))?;
            bearer.set_sensitive(true);
            headers.insert(AUTHORIZATION, bearer);
        }
        let mut http = Client::builder()
            .user_agent(concat!("saltctl/", env!("CARGO_PKG_VERSION")))
            .default_headers(headers)
            // A redirect could take the token or the password elsewhere.
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIME)
            .read_timeout(READ_TIME);
        if is_loopback(&url) {
            http = http.no_proxy();
        } else if url.scheme() == "http" {
            out.warn(format!("{url} is not encrypted, so others can read your token."));
        }
        http = match &connection.ca_file {
            Some(file) => http.tls_backend_preconfigured(tls::trusting(file)?),
            // Plain HTTP must work where the system has no certificates.
            None if url.scheme() == "http" => http.tls_certs_only([]),
            None => http,
        };
        let http = http.build().map_err(|error| Error::usage(failure::root_cause(&error)))?;
        Ok(Self { http, url, retry_for, out, may_have_acted: Cell::new(false) })
    }

    pub fn url(&self) -> &Url {
        &self.url
    }

    /// Whether a request that changes something may have arrived.
    pub fn may_have_acted(&self) -> bool {
        self.may_have_acted.get()
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &[&str], query: &Query) -> Result<T> {
        self.send(|| self.request(Method::GET, path, query), Effect::None, read_json).await
    }

    /// A POST that does no harm if it is repeated.
    pub async fn ask<T: DeserializeOwned>(
        &self,
        path: &[&str],
        body: &impl Serialize,
    ) -> Result<T> {
        self.send(|| self.post(path, body), Effect::None, read_json).await
    }

    /// Starts a job or a rollout. Also tells whether an earlier request with this key had done so.
    pub async fn start<T: DeserializeOwned>(
        &self,
        path: &[&str],
        body: &impl Serialize,
        idempotency_key: &str,
    ) -> Result<(T, bool)> {
        let request = || self.post(path, body).header("idempotency-key", idempotency_key);
        self.send(request, Effect::Once, read_started).await
    }

    /// A POST that is not repeated once it may have arrived.
    pub async fn change<T: DeserializeOwned>(
        &self,
        path: &[&str],
        body: &impl Serialize,
    ) -> Result<T> {
        self.send(|| self.post(path, body), Effect::EachTime, read_json).await
    }

    /// `None` if the answer has no body.
    pub async fn delete<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: &Query,
    ) -> Result<Option<T>> {
        self.send(|| self.request(Method::DELETE, path, query), Effect::EachTime, read_json).await
    }

    pub async fn open_stream(&self, path: &[&str], query: &Query) -> Result<Response> {
        let request = || self.request(Method::GET, path, query);
        self.send(request, Effect::None, async |response| Ok(response)).await
    }

    fn request(&self, method: Method, path: &[&str], query: &Query) -> RequestBuilder {
        let mut url = self.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(["api", "v1"]).extend(path);
        }
        query.add_to(&mut url);
        self.http.request(method, url)
    }

    fn post(&self, path: &[&str], body: &impl Serialize) -> RequestBuilder {
        let body = serde_json::to_vec(body).expect("a request's maps have only text as keys");
        let request = self.request(Method::POST, path, &Query::default());
        request.header(CONTENT_TYPE, "application/json").body(body)
    }

    async fn send<T>(
        &self,
        request: impl Fn() -> RequestBuilder,
        effect: Effect,
        read: impl AsyncFn(Response) -> Result<T, Failure>,
    ) -> Result<T> {
        let backoff = ExponentialBuilder::new().with_min_delay(Duration::from_millis(100));
        let mut pauses =
            backoff.with_jitter().without_max_times().with_max_delay(LONGEST_PAUSE).build();
        let mut deadline = None;
        // Once true it stays so: a later refusal says nothing about an earlier try.
        let mut may_have_arrived = false;
        loop {
            if effect != Effect::None {
                self.may_have_acted.set(true);
            }
            let answer = match request().send().await {
                Ok(response) if response.status().is_success() => read(response).await,
                Ok(response) => Err(Failure::of_answer(response).await),
                Err(error) => Err(Failure::of_transport(&error, &self.url)),
            };
            let failure = match answer {
                Ok(value) => return Ok(value),
                Err(failure) => failure,
            };
            if effect != Effect::None {
                may_have_arrived |= failure.delivery == Delivery::Unknown;
                self.may_have_acted.set(may_have_arrived);
            }
            let is_worth_repeating = match effect {
                Effect::None | Effect::Once => failure.is_passing,
                Effect::EachTime => failure.is_passing && !may_have_arrived,
            };
            let is_first = deadline.is_none();
            let left =
                *deadline.get_or_insert_with(|| Instant::now() + self.retry_for) - Instant::now();
            let pause = pauses.next().unwrap_or(LONGEST_PAUSE).min(left).max(failure.retry_after);
            if !is_worth_repeating || left.is_zero() || pause > left {
                return Err(failure.into_error(may_have_arrived));
            }
            if is_first {
                let (cause, seconds) = (&failure.error.message, self.retry_for.as_secs_f64());
                self.out.note(format!("saltctl: {cause}; trying again for up to {seconds} s"));
            }
            sleep(pause).await;
        }
    }
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

async fn read_body(mut response: Response, limit: usize) -> Result<String, Failure> {
    let url = response.url().clone();
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|it| Failure::of_transport(&it, &url))? {
        if body.len() + chunk.len() > limit {
            return Err(Failure::unreadable("it is too large"));
        }
        body.extend_from_slice(&chunk);
    }
    String::from_utf8(body).map_err(Failure::unreadable)
}

async fn read_json<T: DeserializeOwned>(response: Response) -> Result<T, Failure> {
    let body = read_body(response, LARGEST_ANSWER).await?;
    parse_json(if body.is_empty() { "null".into() } else { body }).map_err(Failure::unreadable)
}

async fn read_started<T: DeserializeOwned>(response: Response) -> Result<(T, bool), Failure> {
    let is_replay = response.headers().contains_key("idempotent-replayed");
    Ok((read_json(response).await?, is_replay))
}

/// serde_json gives two keys a meaning of their own, by which a minion's return could make an answer
/// unreadable or overflow the stack. So those keys lose their `$`.
pub fn parse_json<T: DeserializeOwned>(mut text: String) -> serde_json::Result<T> {
    for name in ["RawValue", "Number"] {
        let key = format!("\"$serde_json::private::{name}\":");
        if text.contains(&key) {
            text = text.replace(&key, &key.replace('$', ""));
        }
    }
    serde_json::from_str(&text)
}

/// The value, or `None` if this user may not read it.
pub fn if_visible<T>(answer: Result<T>) -> Result<Option<T>> {
    match answer {
        Err(Error { status: Some(403 | 404), .. }) => Ok(None),
        answer => answer.map(Some),
    }
}
