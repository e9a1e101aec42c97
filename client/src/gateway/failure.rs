//! What a failed request means: whether it arrived, whether to try again, and how to exit.

use std::error::Error as _;
use std::fmt::Display;
use std::io;
use std::time::Duration;

use reqwest::header::{LOCATION, RETRY_AFTER};
use reqwest::{Response, StatusCode, Url};
use saltgate_api::problem::Problem;

use super::read_body;
use crate::exit::{Error, Exit};

const LARGEST_PROBLEM: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Delivery {
    NothingDone,
    Unknown,
}

pub struct Failure {
    /// Its exit status holds only if no try may have arrived.
    pub error: Error,
    pub delivery: Delivery,
    /// Whether the cause may go away by itself.
    pub is_passing: bool,
    pub retry_after: Duration,
}

impl Failure {
    fn new(error: Error, delivery: Delivery, is_passing: bool) -> Self {
        Self { error, delivery, is_passing, retry_after: Duration::ZERO }
    }

    pub fn unreadable(why: impl Display) -> Self {
        let message = format!("this saltctl cannot read the gateway's answer: {why}");
        Self::new(Error::new(Exit::NotSent, message), Delivery::Unknown, false)
    }

    pub fn of_transport(error: &reqwest::Error, url: &Url) -> Self {
        let (host, cause) = (url.origin().ascii_serialization(), root_cause(error));
        let not_sent = |message| Error::new(Exit::NotSent, message);
        if !error.is_connect() {
            let message = format!("the connection to {host} was lost: {cause}");
            return Self::new(not_sent(message), Delivery::Unknown, true);
        }
        let (message, is_passing) = match error.source().and_then(tls_error) {
            Some(rustls::Error::InvalidCertificate(_)) => {
                let remedy = "if your site has its own certificate authority, give --ca-file";
                (format!("the certificate of {host} is not trusted: {cause}; {remedy}"), false)
            }
            Some(_) => (format!("TLS with {host} failed: {cause}; is the address right?"), false),
            None => (format!("{host} cannot be reached: {cause}"), true),
        };
        Self::new(not_sent(message), Delivery::NothingDone, is_passing)
    }

    pub async fn of_answer(response: Response) -> Self {
        let status = response.status();
        let header = |name| Some(response.headers().get(name)?.to_str().ok()?.to_owned());
        let location = header(LOCATION);
        let seconds = header(RETRY_AFTER).and_then(|text| text.parse().ok());
        let body = read_body(response, LARGEST_PROBLEM).await.unwrap_or_default();
        let mut failure = match serde_json::from_str(&body) {
            Ok(problem) => Self::of_problem(status, problem),
            Err(_) => Self::of_proxy(status, location),
        };
        failure.error.status = Some(status.as_u16());
        Self { retry_after: Duration::from_secs(seconds.unwrap_or(0)), ..failure }
    }

    fn of_problem(status: StatusCode, problem: Problem) -> Self {
        use Delivery::{NothingDone, Unknown};
        let (exit, delivery, is_passing) = match (status.as_u16(), problem.code.as_str()) {
            (_, "no_minions" | "master_rejected") => (Exit::NotSent, NothingDone, false),
            (401 | 403, _) => (Exit::Refused, NothingDone, false),
            (408 | 429 | 503, _) => (Exit::NotSent, NothingDone, true),
            // An earlier request holds the idempotency key, and may yet send its job.
            (409, _) if problem.jid.is_some() || problem.detail.contains("`Idempotency-Key`") => {
                (Exit::NotSent, Unknown, true)
            }
            (409, _) => (Exit::NotSent, NothingDone, false),
            (400..500, _) => (Exit::Usage, NothingDone, false),
            _ => (Exit::NotSent, Unknown, true),
        };
        let mut message = problem.detail;
        if let Some(jid) = problem.jid.filter(|jid| !message.contains(jid)) {
            message += &format!(" (job {jid})");
        }
        Self::new(Error::new(exit, message), delivery, is_passing)
    }

    /// An answer that is not the gateway's own. Only its own 503 promises that nothing was sent.
    fn of_proxy(status: StatusCode, location: Option<String>) -> Self {
        use Delivery::{NothingDone, Unknown};
        let (exit, delivery, is_passing) = match status.as_u16() {
            401 | 403 | 407 => (Exit::Refused, NothingDone, false),
            429 => (Exit::NotSent, NothingDone, true),
            408 | 499.. => (Exit::NotSent, Unknown, true),
            _ => (Exit::Usage, NothingDone, false),
        };
        let message = match location.filter(|_| status.is_redirection()) {
            Some(to) => format!("the address redirects to {to}, and saltctl follows no redirect"),
            None => format!("something other than saltgate answered with {status}"),
        };
        Self::new(Error::new(exit, message), delivery, is_passing)
    }

    pub fn into_error(self, may_have_arrived: bool) -> Error {
        if !may_have_arrived {
            return self.error;
        }
        let message = format!("{}; the request may have been carried out", self.error.message);
        Error::new(Exit::Unfinished, message)
    }
}

pub fn root_cause(error: &reqwest::Error) -> String {
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    causes.last().map_or_else(|| error.to_string(), ToString::to_string)
}

fn tls_error<'a>(error: &'a (dyn std::error::Error + 'static)) -> Option<&'a rustls::Error> {
    // An `io::Error` skips the error that it wraps when it is asked for its source.
    match error.downcast_ref::<io::Error>().and_then(io::Error::get_ref) {
        Some(wrapped) => tls_error(wrapped),
        None => error.downcast_ref().or_else(|| tls_error(error.source()?)),
    }
}
