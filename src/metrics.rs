//! What `/metrics` shows. No label takes outside text unchecked, so their number is bounded.

use std::collections::HashSet;
use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Metric, Registry};

const MOST_FUNCTIONS: usize = 500;

type Labelled<const N: usize, M> = Family<[(&'static str, String); N], M>;

/// One for the process, since every module counts something.
pub(crate) static METRICS: LazyLock<Metrics> = LazyLock::new(Metrics::new);

pub(crate) struct Metrics {
    registry: Registry,
    functions: Mutex<HashSet<String>>,
    requests: Labelled<3, Counter>,
    request_seconds: Labelled<1, Histogram>,
    function_calls: Labelled<2, Counter>,
    store_seconds: Histogram,
    store_errors: Counter,
    pub outcomes: Tally,
    pub logins: Tally,
    pub limited: Tally,
    pub deferred: Tally,
    pub reloads: Tally,
    pub bus_events: Counter,
    pub gaps: Counter,
    pub audit_dropped: Counter,
    pub bus_lag: Gauge<f64, AtomicU64>,
    pub oldest_job_age: Gauge<f64, AtomicU64>,
    pub oldest_event_age: Gauge<f64, AtomicU64>,
    pub subscriber_lag: Histogram,
    pub subscribers: Gauge,
    pub journal_backlog: Gauge,
    pub in_flight: Gauge,
    pub master_up: Gauge,
    pub store_up: Gauge,
    pub minions: Labelled<1, Gauge>,
    pub workers: Labelled<1, Gauge>,
    pub certificate_expiry: Labelled<1, Gauge>,
    pub notify_attempts: Tally,
    pub notify_dropped: Counter,
    pub notify_failing: Labelled<1, Gauge>,
    pub notify_waiting: Labelled<1, Gauge>,
}

/// A counter with one label, whose values are all written in the code.
pub(crate) struct Tally(&'static str, Labelled<1, Counter>);

impl Tally {
    pub fn count(&self, value: &'static str) {
        self.1.get_or_create(&[(self.0, value.into())]).inc();
    }
}

fn seconds() -> Histogram {
    Histogram::new([0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 2.5, 10.0, 60.0, 300.0])
}

struct Registrar(Registry);

impl Registrar {
    fn add<M: Metric + Clone>(&mut self, name: &str, help: &str, metric: M) -> M {
        self.0.register(name, help, metric.clone());
        metric
    }

    fn plain<M: Metric + Clone + Default>(&mut self, name: &str, help: &str) -> M {
        self.add(name, help, M::default())
    }

    /// `values` start at 0, or Prometheus would not see their first increase.
    fn tally(&mut self, name: &str, label: &'static str, values: &str, help: &str) -> Tally {
        let counters: Labelled<1, Counter> = self.plain(name, help);
        values.split(' ').for_each(|value| drop(counters.get_or_create(&[(label, value.into())])));
        Tally(label, counters)
    }
}

impl Metrics {
    fn new() -> Self {
        let mut all = Registrar(Registry::with_prefix("saltgate"));
        let by_route = Family::new_with_constructor(seconds as fn() -> Histogram);
        let events = Histogram::new([0.0, 10.0, 100.0, 1000.0, 10_000.0, 100_000.0]);
        Self {
            requests: all.plain("http_requests", "Requests that were answered"),
            request_seconds: all.add(
                "http_request_duration_seconds",
                "Time to an answer's headers",
                by_route,
            ),
            in_flight: all.plain("http_requests_in_flight", "Requests that have no answer yet"),
            function_calls: all.plain("function_calls", "Runner and wheel calls, by their way"),
            outcomes: all.tally(
                "outcomes",
                "outcome",
                "succeeded failed lost unresponsive offline not_targeted",
                "Outcomes of jobs on minions",
            ),
            logins: all.tally(
                "logins",
                "result",
                "accepted refused",
                "Checks of a password or a single sign-on",
            ),
            limited: all.tally(
                "limited",
                "limit",
                "user address wrong_passwords in_flight in_flight_share connections \
                 connections_share idle_connections bodies bodies_share jobs jobs_share rollouts",
                "Requests that a limit turned away",
            ),
            deferred: all.tally(
                "deferred_events",
                "limit",
                "live_jobs unsaved_returns",
                "Jobs and returns that were left in Salt's job cache, to be read later",
            ),
            oldest_job_age: all.plain("oldest_job_age_seconds", "How far back the history reaches"),
            oldest_event_age: all
                .plain("oldest_event_age_seconds", "How far back the journal reaches"),
            reloads: all.tally("reloads", "result", "applied refused", "Reloads of the config"),
            master_up: all.plain("master_up", "Whether the gateway is connected to the master"),
            bus_events: all.plain("bus_events", "Events read from the master's bus"),
            bus_lag: all.plain("bus_lag_seconds", "The age of the latest event when it was read"),
            journal_backlog: all.plain("journal_backlog_events", "Events not in the journal yet"),
            subscribers: all.plain("subscribers", "Open event streams"),
            subscriber_lag: all.add(
                "subscriber_lag_events",
                "How far behind a subscriber was, sampled",
                events,
            ),
            gaps: all.plain("subscriber_gaps", "Gap events that subscribers were sent"),
            minions: all.plain("minions", "Minions by the status of their states"),
            workers: all.plain("workers", "Python workers that are idle or busy, and calls queued"),
            store_up: all.plain("store_up", "Whether the database answers"),
            store_seconds: all.add(
                "store_statement_duration_seconds",
                "Time for one statement",
                seconds(),
            ),
            store_errors: all.plain("store_errors", "Statements that failed"),
            audit_dropped: all
                .plain("audit_dropped", "Records of reads and refusals that were lost"),
            certificate_expiry: all
                .plain("certificate_expiry_timestamp_seconds", "When a port's certificate expires"),
            notify_attempts: all.tally(
                "notify_attempts",
                "result",
                "delivered failed",
                "Attempts to send a notification",
            ),
            notify_dropped: all.plain("notify_dropped", "Notices that were never delivered"),
            notify_failing: all
                .plain("notify_failing", "Whether the last attempt at a destination failed"),
            notify_waiting: all
                .plain("notify_waiting", "Notices that a destination has yet to get"),
            functions: Mutex::default(),
            registry: all.0,
        }
    }

    /// `route` is a pattern of the router's, and never a path.
    pub fn request(&self, route: &str, method: &str, status: u16, took: Duration) {
        let is_known = ["GET", "HEAD", "POST", "DELETE", "OPTIONS"].contains(&method);
        let method = ("method", if is_known { method } else { "other" }.into());
        let route = ("route", route.to_owned());
        self.requests.get_or_create(&[route.clone(), method, ("status", status.to_string())]).inc();
        self.request_seconds.get_or_create(&[route]).observe(took.as_secs_f64());
    }

    /// `function` is given only if it is known to exist.
    pub fn function_call(&self, function: Option<String>, way: &'static str) {
        let mut named = self.functions.lock();
        let is_plain =
            |name: &str| name.chars().all(|c| c.is_ascii_alphanumeric() || "._".contains(c));
        let function = function.filter(|name| {
            named.contains(name)
                || (is_plain(name) && named.len() < MOST_FUNCTIONS && named.insert(name.clone()))
        });
        let function = ("function", function.unwrap_or("other".into()));
        self.function_calls.get_or_create(&[function, ("way", way.into())]).inc();
    }

    pub fn store_statement(&self, took: Duration, succeeded: bool) {
        self.store_seconds.observe(took.as_secs_f64());
        self.store_errors.inc_by((!succeeded).into());
    }

    /// In OpenMetrics' text format.
    pub fn text(&self) -> String {
        let mut text = String::new();
        let written = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        written.expect("a String takes any text");
        text
    }
}
