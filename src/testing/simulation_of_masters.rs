//! Seeded schedules of jobs on three masters, with lost claims, a slow database and killed gateways.
//!
//! `a` and `b` share the minion `hot`, and `a` and `c` each have a host called `db1`.

use std::cell::RefCell;
use std::time::Duration;

use futures_util::future::join_all;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::simulation::{first_seed, millis, on_paused_clock};
use super::{Attached, Node, Site, command, eventually, key, pass, user};
use crate::dispatch::{Delivery, HasDelivery};
use crate::jobs::JobSummary;
use crate::model::PartState;
use crate::salt::fake::{PublishFault, Script};
use crate::store::{Fault, JobFilter};

const JOBS: usize = 30;
const BUSY_MILLIS: u64 = 40_000;
const FAILURES: usize = 10;
/// Each host's master, by its place, and its id.
const HOSTS: [(usize, &str); 4] = [(0, "db1"), (0, "hot"), (1, "web1"), (2, "db1")];

struct Schedule {
    mark: String,
    start: Duration,
    masters: &'static str,
    /// The gateway of each attempt.
    gateways: [usize; 2],
}

fn draw_schedule(random: &mut StdRng, sites: &[Site; 3], number: usize) -> Schedule {
    let mark = format!("job{number}");
    for (site, id) in HOSTS {
        let script = Script { duration: millis(random, 3_000), ..Script::default() };
        sites[site].minion(id).script(&mark, script);
    }
    if random.random_bool(0.2) {
        let faults = [PublishFault::RequestLost, PublishFault::ReplyLost, PublishFault::Rejected];
        let site = sites.choose(random).unwrap();
        site.master.fail_next_publish(&mark, *faults.choose(random).unwrap());
    }
    Schedule {
        mark,
        start: millis(random, BUSY_MILLIS),
        masters: ["all", "all", "a,b", "b,c"].choose(random).unwrap(),
        gateways: [random.random_range(0..3), random.random_range(0..3)],
    }
}

/// Tells whether the gateways promised, at every attempt, that nothing was sent.
async fn act_as_client(schedule: &Schedule, nodes: &RefCell<Vec<Node>>) -> bool {
    sleep(schedule.start).await;
    let mut has_sent_nothing = true;
    for place in schedule.gateways {
        let node = nodes.borrow()[place].clone();
        let (call, key) = (command("*", &schedule.mark), key(&schedule.mark, "the same request"));
        let Err(error) = node.submit_on(schedule.masters, "ann", call, key).await else {
            return false;
        };
        has_sent_nothing &= !matches!(error.delivery(), Delivery::MaybeSent(_));
        pass(2).await;
    }
    has_sent_nothing
}

fn draw_fault(random: &mut StdRng) -> Fault {
    let mut delay = || {
        let longest = *[0, 0, 2_000, 30_000].choose(random).unwrap();
        millis(random, longest)
    };
    Fault { delay_before: delay(), delay_after: delay(), is_reply_lost: random.random_bool(0.3) }
}

async fn cause_failures(random: &mut StdRng, sites: &[Site; 3], nodes: &RefCell<Vec<Node>>) {
    for _ in 0..FAILURES {
        sleep(millis(random, BUSY_MILLIS / 8)).await;
        let place = random.random_range(0..3);
        let node = nodes.borrow()[place].clone();
        // Short delays also make a kill meet requests that are half done.
        node.store().inject_faults((0..4).map(|_| draw_fault(random)));
        if random.random_bool(0.4) {
            sleep(millis(random, 2_000)).await;
            node.kill().await;
            sleep(millis(random, 6_000)).await;
            let successor = sites[place].another_node().await;
            nodes.borrow_mut()[place] = successor;
        }
    }
}

async fn jobs(node: &Node) -> Vec<JobSummary> {
    let viewer = node.gateway.policy.viewer(&user("ann"));
    node.gateway.history.list(&viewer, JobFilter::default(), 1000).await.unwrap().items
}

fn mark_of(job: &JobSummary) -> String {
    job.spec.arguments().positional[0].as_str().unwrap().into()
}

/// What must hold of a job at every moment.
fn check(seed: u64, sites: &[Site; 3], job: &JobSummary) {
    let mark = mark_of(job);
    for part in &job.masters {
        let site = &sites[usize::from(part.master.as_bytes()[0] - b'a')];
        let loads = site.master.published("cmd.run");
        let was_published = loads.iter().any(|load| load["jid"] == job.jid.as_str());
        assert!(!was_published || part.may_have_results(), "seed {seed}: {mark}: {part:?}");
        let is_named = job.warnings.iter().any(|it| Some(it) == part.warning().as_ref());
        let is_settled = part.state == PartState::Sent || is_named;
        assert!(!job.done || is_settled, "seed {seed}: {mark}: {part:?} in {:?}", job.warnings);
    }
    if job.ok == Some(true) {
        let is_chosen = |name| job.masters.iter().any(|part| part.master == name);
        for (site, id) in HOSTS {
            let is_meant = is_chosen(["a", "b", "c"][site]) || (id == "hot" && is_chosen("b"));
            let ends = sites[site].minion(id).times_ended(&mark);
            assert_eq!(ends, usize::from(is_meant), "seed {seed}: {mark} is ok, on {id}");
        }
    }
}

/// Gives the number of jobs that went well.
async fn simulate(seed: u64) -> usize {
    let mut random = StdRng::seed_from_u64(seed);
    let settings = || json!({"rest_timeout": 8});
    let a = Site::named("a", &["db1", "hot"], settings()).await;
    let b = a.beside("b", &["hot", "web1"], settings()).await;
    let c = a.beside("c", &["db1"], settings()).await;
    b.share_minion(&a, "hot", Attached::Both);
    // A second gateway of `c`, which is never killed.
    let observer = c.another_node().await;
    let sites = [a, b, c];
    pass(6).await;
    let nodes = RefCell::new(sites.iter().map(|site| site.node.clone()).collect());
    let schedules: Vec<_> = (0..JOBS).map(|it| draw_schedule(&mut random, &sites, it)).collect();
    let clients = join_all(schedules.iter().map(|schedule| act_as_client(schedule, &nodes)));
    let watching = async {
        let began = Instant::now();
        while began.elapsed() < Duration::from_millis(2 * BUSY_MILLIS) {
            jobs(&observer).await.iter().for_each(|job| check(seed, &sites, job));
            pass(3).await;
        }
    };
    let (unsent, (), ()) =
        tokio::join!(clients, cause_failures(&mut random, &sites, &nodes), watching);
    eventually(&format!("all jobs of seed {seed} to end"), async || {
        pass(4).await;
        jobs(&observer).await.iter().all(|job| job.done).then_some(())
    })
    .await;
    // Long enough for anything that was held up to go out after all.
    pass(40).await;

    let jobs = jobs(&observer).await;
    jobs.iter().for_each(|job| check(seed, &sites, job));
    for (Schedule { mark, .. }, is_unsent) in schedules.iter().zip(unsent) {
        let runs = HOSTS.map(|(site, id)| sites[site].minion(id).times_begun(mark));
        assert!(
            runs.iter().all(|it| *it <= usize::from(!is_unsent)),
            "seed {seed}: {mark} ran {runs:?}"
        );
        let results =
            jobs.iter().filter(|job| mark_of(job) == *mark).flat_map(|job| job.counts.values());
        let runs: usize = runs.iter().sum();
        assert!(results.sum::<u64>() >= runs as u64, "seed {seed}: a run of {mark} has no result");
    }
    jobs.iter().filter(|job| job.ok == Some(true)).count()
}

fn simulate_seeds(numbers: std::ops::Range<u64>) {
    let count = numbers.clone().count();
    let went_well = on_paused_clock(numbers, |number| simulate(first_seed() + 300 + number));
    // Refusing everything would pass the other checks.
    assert!(went_well > count * JOBS / 10, "only {went_well} went well");
}

#[test]
fn across_masters_nothing_runs_twice_or_late_and_no_part_is_missing_without_a_word() {
    simulate_seeds(0..2);
}

#[test]
#[ignore = "slow; scripts/test runs it"]
fn the_same_with_more_seeds() {
    simulate_seeds(2..6);
}
