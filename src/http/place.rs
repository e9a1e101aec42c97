//! What one request holds of the [`Limits`].
//!
//! A request counts against its address until its user is known, and then against the user. So
//! users behind one proxy do not share a limit.

mod answers;
#[cfg(test)]
mod tests;

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use axum::http::StatusCode;
use parking_lot::Mutex;

use super::connections::{Busy, Connection};
use super::{ApiError, Limits};
use crate::metrics::METRICS;
use crate::model::Identity;
use crate::share::{Holder, NoRoom, Part};

/// This much of each body is not counted, so that a login works when the body memory is used up.
const FREE_BODY_BYTES: usize = 16 << 10;
const RETRY_AFTER: Duration = Duration::from_secs(1);

tokio::task_local! {
    static PLACE: Arc<RequestPermit>;
}

pub(super) struct RequestPermit {
    limits: Arc<Limits>,
    connection: Arc<Connection>,
    held: Mutex<Held>,
    has_acted: AtomicBool,
}

struct Held {
    holder: Holder,
    /// Both are `None` while it is paused.
    in_flight: Option<Part>,
    in_use: Option<InUse>,
    body: Part,
    answer: Part,
}

/// A connection that is in use, and counts against a share.
pub(super) struct InUse {
    part: Part,
    _busy: Busy,
}

impl RequestPermit {
    pub fn enter(
        limits: &Arc<Limits>,
        max_in_flight: usize,
        connection: Arc<Connection>,
        sender: IpAddr,
    ) -> Result<Arc<Self>, ApiError> {
        limits.in_flight.resize(max_in_flight);
        let holder = Holder::Address(sender);
        let body = limits.bodies.part_for(&holder);
        let answer = limits.answers.part_for(&holder);
        let held = Held { holder, in_flight: None, in_use: None, body, answer }.into();
        METRICS.in_flight.inc();
        let place = Self { limits: Arc::clone(limits), connection, held, has_acted: false.into() };
        place.resume().map(|()| place.into())
    }

    /// Makes this the [`Self::current`] place while `handler` runs.
    pub async fn around<T>(self: Arc<Self>, handler: impl Future<Output = T>) -> T {
        PLACE.scope(self, handler).await
    }

    /// The place of the request that this task is serving. Probes and `/metrics` have none.
    pub fn current() -> Option<Arc<Self>> {
        PLACE.try_with(Arc::clone).ok()
    }

    /// [`Self::current`], for a handler that cannot do without.
    pub fn required() -> Result<Arc<Self>, ApiError> {
        Self::current().ok_or_else(ApiError::crashed)
    }

    pub fn connection(&self) -> Arc<Connection> {
        Arc::clone(&self.connection)
    }

    /// Counts the current request against `user`, unless it already counts against a user. Also
    /// resumes it if it is paused.
    pub fn charge(user: &Identity) -> Result<(), ApiError> {
        let Some(place) = Self::current() else { return Ok(()) };
        place.pass_to(user)?;
        place.resume()
    }

    fn pass_to(&self, user: &Identity) -> Result<(), ApiError> {
        let Held { holder, in_flight, in_use, body, answer } = &mut *self.held.lock();
        if matches!(holder, Holder::User(_)) {
            return Ok(());
        }
        let user = Holder::user(user);
        for (pool, part) in [
            (Pool::InFlight, in_flight.as_mut()),
            (Pool::Connections, in_use.as_mut().map(|in_use| &mut in_use.part)),
            (Pool::Bodies, Some(body)),
        ] {
            let passed = part.map_or(Ok(()), |part| part.pass_to(&user));
            passed.map_err(|cause| pool.refusal(cause, &user))?;
        }
        *answer = self.limits.answers.part_for(&user);
        *holder = user;
        Ok(())
    }

    /// If the request is not yet authenticated, releases its slots while its body arrives or its
    /// credentials are checked. Otherwise one user's burst would use up the share of a proxy's
    /// address. The connection may be evicted meanwhile, so no call may start before
    /// [`Self::resume`] or [`Self::charge`].
    pub fn pause_if_unauthenticated() {
        let Some(place) = Self::current() else { return };
        let mut held = place.held.lock();
        if matches!(held.holder, Holder::Address(_)) {
            (held.in_flight, held.in_use) = (None, None);
        }
    }

    pub fn resume(&self) -> Result<(), ApiError> {
        let Held { holder, in_flight, in_use, .. } = &mut *self.held.lock();
        if in_flight.is_some() {
            return Ok(());
        }
        let refusal = |pool: Pool, cause| pool.refusal(cause, holder);
        let request = self.limits.in_flight.take_one(holder);
        let request = request.map_err(|cause| refusal(Pool::InFlight, cause))?;
        let part = self.limits.in_use.take_one(holder);
        let part = part.map_err(|cause| refusal(Pool::Connections, cause))?;
        let busy =
            self.connection.busy().ok_or_else(|| refusal(Pool::Connections, NoRoom::Full))?;
        (*in_flight, *in_use) = (Some(request), Some(InUse { part, _busy: busy }));
        Ok(())
    }

    /// Counts `bytes` of body until the request ends, since the parsed body lives that long. Bytes
    /// count as they arrive, so a large `Content-Length` alone reserves nothing.
    pub fn hold_body(&self, bytes: usize) -> Result<(), ApiError> {
        let Held { holder, body, .. } = &mut *self.held.lock();
        let grown = body.grow_to(bytes.saturating_sub(FREE_BODY_BYTES));
        grown.map_err(|cause| Pool::Bodies.refusal(cause, holder))
    }

    /// Hands the current request's connection to its stream, which outlasts it.
    pub fn keep_connection() -> Option<InUse> {
        Self::current()?.held.lock().in_use.take()
    }
}

impl Drop for RequestPermit {
    fn drop(&mut self) {
        METRICS.in_flight.dec();
    }
}

#[derive(Clone, Copy)]
enum Pool {
    InFlight,
    Connections,
    Bodies,
}

impl Pool {
    fn refusal(self, cause: NoRoom, holder: &Holder) -> ApiError {
        let (name, if_full, share_name, share) = match self {
            Self::InFlight => (
                "in_flight",
                "the gateway has as many requests in progress as `max_requests_in_flight` allows",
                "in_flight_share",
                "has taken its share of `max_requests_in_flight`",
            ),
            Self::Connections => (
                "connections",
                "streams and requests have taken all of the gateway's connections",
                "connections_share",
                "has taken its share of the connections, with streams and requests",
            ),
            Self::Bodies => (
                "bodies",
                "requests in flight have taken all of the memory for bodies",
                "bodies_share",
                "has taken its share of the memory for bodies",
            ),
        };
        if cause == NoRoom::Full {
            METRICS.limited.count(name);
            let busy = ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "busy", if_full);
            return ApiError { retry_after: Some(RETRY_AFTER), ..busy };
        }
        let who = if matches!(holder, Holder::User(_)) { "user" } else { "address" };
        ApiError::too_many(share_name, format!("this {who} {share}"), RETRY_AFTER)
    }
}
