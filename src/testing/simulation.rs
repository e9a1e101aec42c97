//! Seeded schedules of delays, lost messages, restarts and takeovers.
//!
//! A schedule is one job or rollout, with its own start, scripts and faults. A hundred share a
//! site, whose gateways and master fail around them. The seed fixes all that, though not the order
//! in which SQLite's threads answer. `SALTGATE_SEED` chooses other seeds.

use std::cell::RefCell;
use std::ops::Range;
use std::time::Duration;

use futures_util::future::join_all;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use saltgate_api::rollout_plans::RetryRequest;
use serde_json::json;
use tokio::time::sleep;

use super::{MINIONS, Node, Site, checked, command, eventually, key, pass, plan, rollout_of, user};
use crate::dispatch::{Delivery, HasDelivery};
use crate::model::{CheckState, Outcome, RolloutState};
use crate::rollouts::{NewRollout, Rollout};
use crate::salt::fake::{Loss, PublishFault, Script};
use crate::store::JobFilter;

const SITES: u64 = 10;
/// As many as let a plain `cargo test` end within a minute.
const QUICK_SITES: u64 = 4;
const SCHEDULES_PER_SITE: usize = 100;
/// Schedules start within this time, and failures go on for a little longer.
const BUSY_MILLIS: u64 = 20_000;
const FAILURES: usize = 5;
/// A client sends its request again after any error, with the same `Idempotency-Key`.
const ATTEMPTS: usize = 2;
const CHECK_SECONDS: u64 = 3;

struct Schedule {
    mark: String,
    start: Duration,
    target: &'static str,
    rollout: Option<RolloutKind>,
}

#[derive(Clone, Copy)]
enum RolloutKind {
    BatchesOf(usize),
    /// With a canary, a hold after it, and a check.
    Gated,
}

impl Schedule {
    fn check_mark(&self) -> String {
        format!("{} check", self.mark)
    }

    fn new_rollout(&self, kind: RolloutKind) -> NewRollout {
        let of = |fields| rollout_of(command(self.target, &self.mark), plan(fields));
        match kind {
            RolloutKind::BatchesOf(size) => of(json!({"batch_size": size, "max_failures": 2})),
            RolloutKind::Gated => {
                let gates = json!({"stages": [1, 2], "hold_after": 1, "max_failures": 1});
                checked(of(gates), &self.check_mark(), CHECK_SECONDS)
            }
        }
    }
}

pub(super) fn millis(random: &mut StdRng, most: u64) -> Duration {
    Duration::from_millis(random.random_range(0..=most))
}

fn draw_schedule(random: &mut StdRng, site: &Site, number: usize) -> Schedule {
    let mark = format!("job{number}");
    for minion in MINIONS {
        let losses = [Loss::Publish, Loss::Process, Loss::ReturnEvent];
        let longest = *[0, 0, 500, 8_000].choose(random).unwrap();
        let script = Script {
            start_delay: millis(random, 1_000),
            duration: millis(random, longest),
            retcode: random.random_bool(0.1).into(),
            loss: losses.choose(random).copied().filter(|_| random.random_bool(0.1)),
        };
        site.minion(minion).script(&mark, script);
    }
    if random.random_bool(0.1) {
        let faults = [PublishFault::RequestLost, PublishFault::ReplyLost, PublishFault::Rejected];
        site.master.fail_next_publish(&mark, *faults.choose(random).unwrap());
    }
    let kinds = [RolloutKind::BatchesOf(1), RolloutKind::BatchesOf(2), RolloutKind::Gated];
    let schedule = Schedule {
        mark,
        start: millis(random, BUSY_MILLIS),
        target: ["*", "web*", "db1", "web2"].choose(random).unwrap(),
        rollout: kinds.choose(random).copied().filter(|_| random.random_bool(0.12)),
    };
    for minion in MINIONS {
        site.minion(minion).answer(&schedule.check_mark(), passes_check(&schedule, minion).into());
    }
    schedule
}

fn passes_check(schedule: &Schedule, minion: &str) -> bool {
    minion != "web1" || schedule.start.as_millis().is_multiple_of(2)
}

/// A pass needs a run of the check that returned true, after a job that ended.
async fn assert_checks_are_true(site: &Site, node: &Node, schedule: &Schedule, rollout: &Rollout) {
    for row in node.rollout_minions(&rollout.row.id).await {
        let id = &row.planned.minion;
        let ends =
            [&schedule.mark, &schedule.check_mark()].map(|it| site.minion(id).times_ended(it));
        let may_pass = passes_check(schedule, id) && !ends.contains(&0);
        let what = format!("{} on {id}", schedule.mark);
        assert!(may_pass || row.check_state != Some(CheckState::Passed), "{what}");
        assert_ne!(row.check_state, Some(CheckState::Pending), "{what}");
        assert!(may_pass || rollout.ok() == Some(false), "{what}");
    }
}

/// Two clients retry it at once, through different gateways if there are two.
async fn assert_one_retry(nodes: &[Node], rollout: &Rollout) {
    let ann = user("ann");
    let retries = nodes.iter().cycle().take(2).map(|node| {
        node.gateway.rollouts.retry(&ann, &rollout.row.id, RetryRequest::default(), None)
    });
    let ids: Vec<_> = join_all(retries).await.into_iter().map(|it| it.unwrap().id).collect();
    assert_eq!(ids[0], ids[1]);
}

/// Tells whether the gateway promised, at every attempt, that it had sent nothing.
async fn act_as_client(schedule: &Schedule, nodes: &RefCell<Vec<Node>>) -> bool {
    sleep(schedule.start).await;
    let mut has_sent_nothing = true;
    for attempt in 0..ATTEMPTS {
        let node = nodes.borrow().iter().cycle().nth(attempt).unwrap().clone();
        let call = command(schedule.target, &schedule.mark);
        let key = key(&schedule.mark, "the same request");
        let failure = match schedule.rollout {
            None => node.submit("ann", call, key).await.err().map(|error| error.delivery()),
            Some(kind) => {
                let new = schedule.new_rollout(kind);
                let started = node.gateway.rollouts.start(&user("ann"), new, key).await;
                started.err().map(|error| error.delivery())
            }
        };
        let Some(delivery) = failure else { return false };
        has_sent_nothing &= !matches!(delivery, Delivery::MaybeSent(_));
        pass(2).await;
    }
    has_sent_nothing
}

async fn cause_failures(random: &mut StdRng, site: &Site, nodes: &RefCell<Vec<Node>>) {
    for _ in 0..FAILURES {
        sleep(millis(random, BUSY_MILLIS / 4)).await;
        let place = random.random_range(0..nodes.borrow().len());
        let node = nodes.borrow()[place].clone();
        let minion = site.minion(MINIONS.choose(random).unwrap());
        let length = millis(random, 6_000);
        match random.random_range(0..5) {
            0 | 1 => {
                node.kill().await;
                sleep(length).await;
                let successor = site.another_node().await;
                nodes.borrow_mut()[place] = successor;
            }
            2 => {
                node.link.set_cut(true);
                sleep(length).await;
                node.link.set_cut(false);
            }
            3 => {
                site.master.set_up(false);
                sleep(length / 2).await;
                site.master.set_up(true);
            }
            _ => {
                minion.freeze();
                sleep(length * 3).await;
                minion.thaw();
            }
        }
    }
}

/// Gives the number of jobs that succeeded somewhere.
async fn simulate(seed: u64, gateways: usize) -> usize {
    let mut random = StdRng::seed_from_u64(seed);
    let site = Site::with(json!({"rest_timeout": 8})).await;
    let mut nodes = vec![site.node.clone()];
    for _ in 1..gateways {
        nodes.push(site.another_node().await);
    }
    let nodes = RefCell::new(nodes);
    let schedules: Vec<_> =
        (0..SCHEDULES_PER_SITE).map(|number| draw_schedule(&mut random, &site, number)).collect();
    let clients = join_all(schedules.iter().map(|schedule| act_as_client(schedule, &nodes)));
    let (unsent, ()) = tokio::join!(clients, cause_failures(&mut random, &site, &nodes));

    // Listing resumes nothing, so a job that no gateway follows any more stays open here.
    let node = nodes.borrow()[0].clone();
    let ann = user("ann");
    let viewer = node.gateway.policy.viewer(&ann);
    let list = async |running_only| {
        let filter = JobFilter { running_only, ..JobFilter::default() };
        node.gateway.history.list(&viewer, filter, 1000).await.unwrap().items
    };
    eventually(&format!("all jobs and rollouts of seed {seed} to end"), async || {
        pass(4).await;
        let rollouts = node.gateway.rollouts.list(&ann, None, None, 1000).await.unwrap().items;
        for held in rollouts.iter().filter(|rollout| rollout.is_held()) {
            assert_eq!(held.row.batch, 1, "seed {seed}: a hold was passed");
            node.gateway.rollouts.steer(&ann, &held.row.id, RolloutState::Running).await.unwrap();
        }
        let have_ended = rollouts.iter().all(|rollout| rollout.row.has_ended());
        (have_ended && list(true).await.is_empty()).then_some(())
    })
    .await;

    for (schedule, is_unsent) in schedules.iter().zip(unsent) {
        let runs = site.runs(&schedule.mark);
        let most = usize::from(!is_unsent);
        assert!(
            runs.iter().all(|count| *count <= most),
            "seed {seed}: {} ran {runs:?}",
            schedule.mark
        );
    }
    let mut succeeded = 0;
    for job in list(false).await.into_iter().filter(|job| !job.is_check) {
        let arguments = job.spec.arguments();
        let mark = arguments.positional[0].as_str().unwrap();
        let returns = job.counts.iter().filter(|(outcome, _)| outcome.is_return());
        let ends: usize = MINIONS.iter().map(|id| site.minion(id).times_ended(mark)).sum();
        assert!(
            returns.map(|(_, count)| *count).sum::<u64>() <= ends as u64,
            "seed {seed}: {mark}"
        );
        assert!(job.counts.keys().all(|outcome| !outcome.is_open()), "seed {seed}: {mark}");
        succeeded += usize::from(job.counts.contains_key(&Outcome::Succeeded));
    }
    let rollouts = node.gateway.rollouts.list(&ann, None, None, 1000).await.unwrap().items;
    for rollout in rollouts.iter().filter(|rollout| rollout.check.is_some()) {
        let mark = &rollout.spec.arguments().positional[0];
        let schedule = schedules.iter().find(|schedule| *mark == schedule.mark).unwrap();
        assert_checks_are_true(&site, &node, schedule, rollout).await;
    }
    for rollout in rollouts.iter().filter(|rollout| rollout.retryable().minions > 0).take(2) {
        assert_one_retry(&nodes.clone().into_inner(), rollout).await;
    }
    succeeded
}

pub(super) fn first_seed() -> u64 {
    std::env::var("SALTGATE_SEED").map_or(0, |seed| seed.parse::<u64>().unwrap() * 1000)
}

/// Runs a simulation for each number, and sums up what they give.
pub(super) fn on_paused_clock<Run: Future<Output = usize>>(
    numbers: Range<u64>,
    simulate: impl Fn(u64) -> Run + Sync,
) -> usize {
    let simulate_site = |number| {
        // A runtime for each site, since a killed gateway's tasks end only with their runtime.
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_all().start_paused(true).build().unwrap();
        runtime.block_on(simulate(number))
    };
    // Side by side, since each site often waits for its disk.
    std::thread::scope(|scope| {
        let sites =
            Vec::from_iter(numbers.map(|number| scope.spawn(move || simulate_site(number))));
        sites.into_iter().map(|site| site.join().unwrap()).sum()
    })
}

fn simulate_sites(gateways: usize, numbers: Range<u64>) {
    let first = first_seed() + gateways as u64 * 100;
    let succeeded = on_paused_clock(numbers.clone(), |number| simulate(first + number, gateways));
    // Refusing everything would pass the other checks.
    assert!(succeeded > numbers.count() * SCHEDULES_PER_SITE / 3, "only {succeeded} succeeded");
}

#[test]
fn across_restarts_nothing_runs_twice_and_no_job_stays_open() {
    simulate_sites(1, 0..QUICK_SITES);
}

#[test]
fn across_takeovers_nothing_runs_twice_and_no_job_stays_open() {
    simulate_sites(2, 0..QUICK_SITES);
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn the_same_across_more_restarts() {
    simulate_sites(1, QUICK_SITES..SITES);
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn the_same_across_more_takeovers() {
    simulate_sites(2, QUICK_SITES..SITES);
}
