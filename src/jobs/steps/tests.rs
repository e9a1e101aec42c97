//! Orchestrations on the fake master. The tests play their part: a worker's notes, and Salt's events.

use std::fs::OpenOptions;
use std::io::Write;

use serde_json::{Value, json};

use super::SeenSteps;
use crate::auth::Principal;
use crate::model::{Jid, Owner, Source};
use crate::salt::CallLock;
use crate::salt::fake::Script;
use crate::store::AuditFilter;
use crate::testing::fleet::user_with;
use crate::testing::{Site, eventually, pass, user};

struct Runner {
    jid: Jid,
    function: &'static str,
    /// The outermost call's lock file, if a worker runs it.
    lock: Option<CallLock>,
}

impl Runner {
    /// As `bob` would start it through another gateway beside this master.
    async fn in_worker(site: &Site, function: &'static str) -> Self {
        // The gateway must be on the bus by then.
        pass(1).await;
        let jid = Jid::generate();
        let owner = Owner { identity: user("bob").identity, api_key: Some("key".into()) };
        site.store().claim_jid(&jid, &owner).await.unwrap();
        let locked = jid.clone();
        let lock = site.gateway.fleet.master.files(move |files| files.lock_call(&locked));
        Self { jid, function, lock: Some(lock.await.flatten().unwrap()) }.begin(site, json!([]))
    }

    /// As `salt-run` would start it.
    fn by_salt_run(site: &Site) -> Self {
        let jid = Jid::generate();
        let arguments = json!(["deploy", {"orchestration_jid": jid.as_str()}]);
        Self { jid, function: "state.orchestrate", lock: None }.begin(site, arguments)
    }

    fn record(&self) -> Value {
        json!({"jid": self.jid.as_str(), "fun": format!("runner.{}", self.function), "user": "root"})
    }

    fn begin(self, site: &Site, arguments: Value) -> Self {
        let mut record = self.record();
        record["fun_args"] = arguments;
        site.master.fire(format!("salt/run/{}/new", self.jid), record);
        self
    }

    fn end(&self, site: &Site, states: Value) {
        let mut record = self.record();
        record["fun_args"] = json!([]);
        record["return"] = json!({"data": {"master": states}, "outputter": "highstate"});
        site.master.fire(format!("salt/run/{}/ret", self.jid), record);
    }

    fn note(&self, word: &str, fields: Value) {
        let path = self.lock.as_ref().unwrap().path();
        let mut file = OpenOptions::new().append(true).open(path).unwrap();
        file.write_all(format!("{word} {fields}\n").as_bytes()).unwrap();
    }

    /// With a result, notes the step's end.
    fn note_step(&self, call: &Jid, id: &str, result: Option<bool>) {
        let mut step = json!({
            "call": call.as_str(), "step": id, "id": id, "sls": "deploy", "function": "salt.function",
            "total": 3, "started_at": 1.0,
        });
        if let Some(result) = result {
            (step["ended_at"], step["result"], step["run_number"]) =
                (2.into(), result.into(), 0.into());
        }
        self.note("step", step);
    }

    fn note_child(&self, parent: &Jid, step: &str, runner: Option<&str>) -> Jid {
        let jid = Jid::generate();
        let parent = parent.as_str();
        self.note(
            "child",
            json!({"jid": jid.as_str(), "parent": parent, "step": step, "runner": runner}),
        );
        jid
    }
}

/// Publishes as Salt does for a step, under the master's account.
fn publish(site: &Site, jid: &Jid, word: &str) {
    site.master.publish(&json!({
        "jid": jid.as_str(), "fun": "test.echo", "arg": [word], "tgt": "db1", "tgt_type": "glob",
        "user": "root",
    }));
}

/// Fires what a `salt.function` step does before its publish.
fn announce_step(site: &Site, orchestration: &Jid, word: &str) {
    let data = json!({
        "type": "function", "name": "test.echo", "tgt": "db1", "args": {"arg": [word], "kwarg": {}},
        "_stamp": Jid::generate().as_str(),
    });
    site.master.fire(format!("salt/run/{orchestration}/args"), data);
}

fn published(site: &Site, word: &str) -> Jid {
    let jid = Jid::generate();
    publish(site, &jid, word);
    jid
}

fn states_naming(id: &str, child: &Jid) -> Value {
    let state =
        json!({"result": true, "comment": "ran", "__run_num__": 0, "__jid__": child.as_str()});
    json!({format!("salt_|-{id}_|-test.echo_|-function"): state})
}

async fn steps_for(site: &Site, who: &Principal, jid: &Jid) -> SeenSteps {
    pass(1).await;
    let (history, viewer) = (&site.gateway.history, site.gateway.policy.viewer(who));
    let mut job = history.summary(&viewer, jid).await.unwrap().unwrap();
    site.gateway.masters.steps(who, &mut job).await.unwrap()
}

/// Each step's id, state and jobs, with a `?` after what is guessed.
async fn tree(site: &Site, who: &str, jid: &Jid) -> Vec<String> {
    let doubt = |is_guessed| if is_guessed { "?" } else { "" };
    let steps = steps_for(site, &user(who), jid).await.items.into_iter().map(|step| {
        let jobs = step.jobs.iter().map(|job| format!(" {}{}", job.jid, doubt(job.parent_guessed)));
        let (row, jobs) = (&step.row, jobs.collect::<String>());
        format!("{}{} {:?}{jobs}", row.id, doubt(row.guessed), row.state)
    });
    steps.collect()
}

async fn audited(site: &Site, jid: &Jid) -> Vec<Value> {
    let mut filter = AuditFilter::default();
    filter.keys.jid = Some(jid.to_string());
    let records = site.gateway.audit.list(&filter, (None, None), None, 10).await.unwrap();
    records.items.iter().map(|record| json!(record)).collect()
}

#[tokio::test(start_paused = true)]
async fn like_orchestrations_in_workers_each_show_their_own_steps_and_jobs() {
    let site = Site::start().await;
    let runners = [
        Runner::in_worker(&site, "state.orch").await,
        Runner::in_worker(&site, "state.orch").await,
    ];
    site.minion("db1").script("a", Script::held());
    let children = runners.each_ref().map(|runner| {
        runner.note_step(&runner.jid, "a", None);
        announce_step(&site, &runner.jid, "a");
        runner.note_child(&runner.jid, "a", None)
    });
    children.iter().rev().for_each(|child| publish(&site, child, "a"));
    let stranger = published(&site, "a");
    for (runner, child) in runners.iter().zip(&children) {
        assert_eq!(tree(&site, "bob", &runner.jid).await, [format!("a Running {child}")]);
    }
    assert_eq!(site.job(&stranger).await.parent, None);

    let ([first, _], [child, _]) = (&runners, &children);
    site.minion("db1").let_go("a");
    first.note_step(&first.jid, "a", Some(true));
    first.note_step(&first.jid, "b", Some(false));
    first.note_step(&first.jid, "c", None);
    first.end(&site, states_naming("a", child));
    let expected = [format!("a Succeeded {child}"), "b Failed".into(), "c Unknown".into()];
    assert_eq!(tree(&site, "bob", &first.jid).await, expected);
    let steps = steps_for(&site, &user("bob"), &first.jid).await;
    assert_eq!((steps.total, steps.items[0].comment.as_deref()), (Some(3), Some("ran")));
    assert_eq!(steps.items[0].jobs[0].ok, Some(true));
}

#[tokio::test(start_paused = true)]
async fn a_noted_child_is_its_callers_on_streams_in_the_history_and_in_the_audit_trail() {
    let mut site = Site::start().await;
    let other_gateway = site.another_node().await;
    let runner = Runner::in_worker(&site, "state.orchestrate").await;
    pass(1).await;
    let mut stream = site.listen(&["salt/job/*"]);
    let child = runner.note_child(&runner.jid, "a", None);
    publish(&site, &child, "word");
    let received = site.receive(&user("bob"), &mut stream).await;
    let told: Vec<_> = received.iter().map(|it| [&it.data["arg"], &it.data["return"]]).collect();
    assert_eq!(json!(told), json!([[["word"], null], [null, "done"]]));

    pass(2).await;
    other_gateway.gateway.audit.flush().await.unwrap();
    let records = audited(&site, &child).await;
    let fields = ["user", "api_key", "subject", "function", "args", "minions"];
    let told: Vec<_> = records.iter().map(|record| fields.map(|name| &record[name])).collect();
    let expected = json!([["bob", "key", runner.jid.as_str(), "test.echo", ["word"], ["db1"]]]);
    assert_eq!(json!(told), expected);

    runner.end(&site, json!({}));
    pass(2).await;
    site.restart_after(1).await;
    let job = site.job_as("bob", &child).await.unwrap();
    assert_eq!((job.source, job.parent), (Source::Orchestration, Some(runner.jid.to_string())));
    assert_eq!((job.spec.user.as_str(), job.owner.unwrap().api_key), ("bob", Some("key".into())));
}

#[tokio::test(start_paused = true)]
async fn a_nested_orchestration_has_its_own_steps_and_other_runners_give_no_ownership() {
    let site = Site::start().await;
    let outer = Runner::in_worker(&site, "state.orchestrate").await;
    outer.note_step(&outer.jid, "nest", None);
    let [inner, plain] = ["state.orch", "own.report"].map(|function| {
        let jid = outer.note_child(&outer.jid, "nest", Some(function));
        outer.note_step(&jid, "deep", None);
        Runner { jid, function, lock: None }
    });
    // Their steps are noted before the gateway has heard of them.
    pass(1).await;
    let [inner, plain] = [inner, plain].map(|runner| runner.begin(&site, json!([])));
    let [deep, hidden] = [&inner, &plain].map(|it| outer.note_child(&it.jid, "deep", None));
    let alone = Runner::in_worker(&site, "own.report").await;
    let of_alone = alone.note_child(&alone.jid, "", None);
    [&deep, &hidden, &of_alone].into_iter().for_each(|jid| publish(&site, jid, "a"));

    let expected = format!("nest Running {} {}", inner.jid, plain.jid);
    assert_eq!(tree(&site, "bob", &outer.jid).await, [expected]);
    assert_eq!(tree(&site, "bob", &inner.jid).await, [format!("deep Running {deep}")]);
    for (child, parent, source) in
        [(&hidden, &plain, Source::Orchestration), (&of_alone, &alone, Source::Api)]
    {
        assert!(site.job_as("bob", child).await.is_none());
        let job = site.job(child).await;
        assert_eq!((job.parent, job.source), (Some(parent.jid.to_string()), source));
        assert_eq!(audited(&site, child).await[0]["user"], "bob");
    }
    assert_eq!(steps_for(&site, &user("ann"), &alone.jid).await.other_jobs[0].jid, of_alone);
}

#[tokio::test(start_paused = true)]
async fn a_note_cannot_claim_an_older_job_and_a_damaged_one_is_skipped() {
    let site = Site::start().await;
    pass(1).await;
    let older = published(&site, "a");
    let runner = Runner::in_worker(&site, "state.orch").await;
    runner.note("child", json!({"jid": older.as_str(), "parent": runner.jid.as_str()}));
    runner.note("step", json!({"call": 1}));
    runner.note_step(&runner.jid, "a", None);
    assert_eq!(tree(&site, "bob", &runner.jid).await, ["a Running"]);
    assert!(site.job_as("bob", &older).await.is_none());
}

#[tokio::test(start_paused = true)]
async fn what_was_noted_while_the_gateway_was_away_is_read_when_it_is_back() {
    let mut site = Site::start().await;
    let runner = Runner::in_worker(&site, "state.orch").await;
    runner.note_step(&runner.jid, "a", None);
    pass(2).await;
    site.node.kill().await;
    let child = runner.note_child(&runner.jid, "a", None);
    publish(&site, &child, "a");
    runner.note_step(&runner.jid, "a", Some(true));
    site.restart_after(5).await;
    eventually("the child's owner", async || site.job_as("bob", &child).await).await;
    assert_eq!(tree(&site, "bob", &runner.jid).await, [format!("a Succeeded {child}")]);
    assert_eq!(audited(&site, &child).await.len(), 1);
}

#[tokio::test(start_paused = true)]
async fn others_see_no_step_and_deleting_the_data_removes_them() {
    let site = Site::start().await;
    let runner = Runner::in_worker(&site, "state.orch").await;
    runner.note_step(&runner.jid, "a", None);
    let child = runner.note_child(&runner.jid, "a", None);
    publish(&site, &child, "a");
    for (target, sees_child) in [("db1", true), ("web1", false)] {
        let mut other = user_with(json!([{target: ["test.*"]}, {"@runner": ["state.*"]}]));
        other.identity.name = "cy".into();
        let steps = steps_for(&site, &other, &runner.jid).await;
        assert_eq!((steps.items.len(), steps.total), (0, None));
        assert_eq!(steps.other_jobs.len(), usize::from(sees_child));
        assert!(steps.other_jobs.iter().all(|job| job.arguments_hidden));
    }
    site.store().delete_job_data(runner.jid.as_str()).await.unwrap();
    runner.note_step(&runner.jid, "b", None);
    assert_eq!(tree(&site, "bob", &runner.jid).await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn a_guess_says_so_gives_no_rights_and_is_settled_by_the_result() {
    let site = Site::start().await;
    pass(1).await;
    let runner = Runner::by_salt_run(&site);
    // As for one that the master runs for a user of the gateway.
    let owner = Owner { identity: user("bob").identity, api_key: None };
    site.store().claim_jid(&runner.jid, &owner).await.unwrap();
    announce_step(&site, &runner.jid, "a");
    let unlike = published(&site, "b");
    let child = published(&site, "a");
    let again = published(&site, "a");
    announce_step(&site, &runner.jid, "c");
    let expected = [format!("test.echo? Unknown {child}?"), "test.echo? Running".into()];
    assert_eq!(tree(&site, "ann", &runner.jid).await, expected);
    assert_eq!((site.job(&unlike).await.parent, site.job(&again).await.parent), (None, None));

    assert!(site.job_as("bob", &child).await.is_none());

    let (mistaken, child) = (child, again);
    runner.end(&site, states_naming("first", &child));
    assert_eq!(tree(&site, "ann", &runner.jid).await, [format!("first Succeeded {child}")]);
    let mistaken = site.job(&mistaken).await;
    assert_eq!((mistaken.parent, mistaken.source), (None, Source::Cli));
    assert_eq!(site.job(&child).await.source, Source::Orchestration);
    assert!(site.job_as("bob", &child).await.is_none());
    assert_eq!(audited(&site, &child).await, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn like_steps_at_once_get_no_guess_and_their_results_tell_them_apart() {
    let site = Site::start().await;
    pass(1).await;
    let runners = [(); 2].map(|()| Runner::by_salt_run(&site));
    runners.iter().for_each(|runner| announce_step(&site, &runner.jid, "a"));
    let children = [(); 2].map(|()| published(&site, "a"));
    for runner in &runners {
        assert_eq!(tree(&site, "ann", &runner.jid).await, ["test.echo? Running"]);
    }
    for (runner, child) in runners.iter().zip(children.iter().rev()) {
        runner.end(&site, states_naming("a", child));
        assert_eq!(tree(&site, "ann", &runner.jid).await, [format!("a Succeeded {child}")]);
    }
}

#[tokio::test(start_paused = true)]
async fn no_guess_or_result_takes_a_job_from_its_owner() {
    let site = Site::start().await;
    pass(1).await;
    let foreign = Runner::by_salt_run(&site);
    let own = Runner::in_worker(&site, "state.orch").await;
    announce_step(&site, &foreign.jid, "a");
    let child = own.note_child(&own.jid, "a", None);
    publish(&site, &child, "a");
    let requested = site.run(crate::testing::command("db1", "a")).await;
    let mut states = states_naming("a", &child);
    states
        .as_object_mut()
        .unwrap()
        .extend(states_naming("b", &requested).as_object().unwrap().clone());
    foreign.end(&site, states);
    assert_eq!(tree(&site, "ann", &foreign.jid).await, ["a Succeeded", "b Succeeded"]);
    assert_eq!(site.job(&child).await.parent, Some(own.jid.to_string()));
    assert_eq!(site.job(&requested).await.source, Source::Api);
}

#[tokio::test(start_paused = true)]
async fn steps_under_a_made_up_jid_go_to_the_only_orchestration_that_could_have_made_it() {
    let site = Site::start().await;
    pass(1).await;
    let by_reactor = || {
        let runner = Runner { jid: Jid::generate(), function: "state.orch", lock: None };
        runner.begin(&site, json!(["deploy"]))
    };
    let first = by_reactor();
    announce_step(&site, &Jid::generate(), "a");
    // The first has its jid by now, and each of these two could have made up the next.
    announce_step(&site, &Jid::generate(), "of the master's scheduler");
    let [second, _] = [by_reactor(), by_reactor()];
    announce_step(&site, &Jid::generate(), "b");
    let of_minion = json!({"type": "state", "name": "a", "_stamp": "1", "cmd": "_minion_event"});
    site.master.fire(format!("salt/run/{}/args", second.jid), of_minion);
    assert_eq!(tree(&site, "ann", &first.jid).await, ["test.echo? Running"]);
    assert_eq!(tree(&site, "ann", &second.jid).await, [""; 0]);
}
