mod masters;
mod rollouts;

use serde_json::{Value, json};
use sqlx::{Connection, SqliteConnection};

use super::*;
use crate::auth::KeyInUse;
use crate::config::JobClient;
use crate::model::{MinionCall, Target, Work};
use crate::salt::fake::Script;
use crate::store::{AuditFilter, JobFilter};
use crate::testing::fleet::user_with;
use crate::testing::{Node, Site, command, hold_clock, key, pass, user};

const SECRET: &str = "hunter2hunter2";

/// The first argument is the mark by which the fake minions count their runs.
fn restart() -> Value {
    json!({
        "target": "web*", "narrow_target": true, "function": "cmd.run", "args": ["a"],
        "kwargs": {"unit": {"$input": "unit"}, "plain": [{"$input": "word"}]},
        "inputs": {
            "unit": {"type": "string", "enum": ["nginx", "cron"], "default": "nginx"},
            "word": {"type": "string", "pattern": ".+", "secret": true},
        },
    })
}

/// `bob` has the task `restart` and nothing else.
fn settings(tasks: Value) -> Value {
    json!({
        "saltgate": {"python": "/nonexistent", "tasks": tasks},
        "external_auth": {"auto": {"ann": [".*", "@runner", "@wheel"], "bob": ["@task:restart"]}},
    })
}

async fn site() -> Site {
    Site::with(settings(json!({"restart": restart(), "other": restart()}))).await
}

fn desk() -> Principal {
    user_with(json!(["@task:restart"]))
}

fn request(mut fields: Value) -> TaskRequest {
    if fields.get("inputs").is_none() {
        fields["inputs"] = json!({"word": SECRET});
    }
    serde_json::from_value(fields).unwrap()
}

async fn run(node: &Node, who: &Principal, name: &str, fields: Value) -> Result<Jid, String> {
    match node.gateway.task_runner.run(who, name, &request(fields), None).await {
        Ok(Started::Job(submitted)) => Ok(submitted.jid),
        Ok(Started::Rollout(_)) => panic!("it is no job"),
        Err(error) => Err(error.to_string()),
    }
}

/// The text of every file in which the gateway keeps anything.
async fn all_that_is_stored(node: &Node) -> String {
    pass(5).await;
    let _clock = hold_clock();
    node.gateway.audit.flush().await.unwrap();
    let files = walkdir::WalkDir::new(&node.gateway.config().own.state_dir).into_iter().flatten();
    let bytes: Vec<_> = files.flat_map(|file| std::fs::read(file.path())).flatten().collect();
    String::from_utf8_lossy(&bytes).into_owned()
}

#[tokio::test(start_paused = true)]
async fn the_rule_grants_its_task_and_nothing_else() {
    let site = site().await;
    let (desk, policy) = (desk(), &site.gateway.policy);
    let jid = run(&site, &desk, "restart", json!({})).await.unwrap();
    assert_eq!(site.finished(&jid).await, "web1:succeeded web2:succeeded");
    for name in ["other", "restar", "restart2"] {
        let refusal = run(&site, &desk, name, json!({})).await.unwrap_err();
        assert_eq!(refusal, format!("no rule grants the task `{name}`"));
    }
    for function in ["cmd.run", "@task:restart"] {
        let call =
            MinionCall { work: Work::one(function, vec!["a".into()]), ..command("web1", "") };
        assert!(policy.approve_job(&desk, call, JobClient::Single).await.is_err());
    }
    assert!(policy.has_only_tasks(&desk) && policy.require_hooks(&desk).is_err());
    assert_eq!(site.runs("a"), [0, 1, 1]);

    let anns = run(&site, &user("ann"), "restart", json!({})).await.unwrap();
    site.finished(&anns).await;
    let list = async |who: &Principal, task: Option<&str>| {
        let filter = JobFilter { task: task.map(String::from), ..JobFilter::default() };
        let page = site.gateway.history.list(&policy.viewer(who), filter, 9).await.unwrap();
        let tasks = page.items.into_iter().map(|job| job.spec.call.task.map(|run| run.name));
        json!(Vec::from_iter(tasks))
    };
    assert_eq!(list(&desk, None).await, json!(["restart"]));
    assert_eq!(list(&user("ann"), Some("restart")).await, json!(["restart", "restart"]));
    assert_eq!(list(&user("ann"), Some("other")).await, json!([]));
    // With `cmd.run`, bob sees that ann's job ran, but not which task started it.
    assert_eq!(list(&user("bob"), None).await, json!([null, "restart"]));
    assert_eq!(list(&user("bob"), Some("restart")).await, json!(["restart"]));
}

#[tokio::test(start_paused = true)]
async fn its_owner_cannot_ask_a_minion_for_a_job_with_secret_inputs() {
    let site = site().await;
    let who = user_with(json!(["@task:restart", "cmd.run"]));
    let of_task = run(&site, &who, "restart", json!({})).await.unwrap();
    let plain = site.submit("bob", command("web1", "b"), None).await.unwrap();
    for (jid, is_allowed) in [(of_task, false), (plain, true)] {
        let work = Work::one("saltutil.find_job", vec![jid.as_str().into()]);
        let call = MinionCall { work, ..command("web1", "") };
        let verdict = site.gateway.policy.approve_job(&who, call, JobClient::Single).await;
        assert_eq!(verdict.is_ok(), is_allowed);
    }
}

#[tokio::test(start_paused = true)]
async fn an_api_key_has_a_task_only_if_its_owner_has_it_too() {
    let site = site().await;
    let (full, task) = (json!([".*", "@runner", "@wheel"]), json!(["@task:restart"]));
    let cases = json!([
        [full, task, true],
        [task, full, true],
        [task, [{"@task:restart": []}], true],
        [task, [".*"], false],
        [[".*"], task, false],
        [full, ["@task:other"], false],
        [full, ["@task:.*"], false],
        [full, [{"web*": ["@task:restart"]}], false],
        [full, [{"@task:restart": ["cmd.run"]}], false],
    ]);
    for case in cases.as_array().unwrap() {
        let mut who = user_with(case[0].clone());
        who.key =
            Some(KeyInUse { id: "k".into(), limits: vec![case[1].as_array().unwrap().clone()] });
        assert_eq!(site.gateway.policy.grants_task(&who, "restart"), case[2], "{case}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_wrong_request_names_its_field_and_sends_nothing() {
    let site = site().await;
    let cases = json!([
        [{"inputs": {}}, "the input `word` is missing"],
        [{"inputs": {"word": 1}}, "the input `word` must be a string"],
        [{"inputs": {"word": "a", "unit": "sshd"}}, "the input `unit` must be one of"],
        [{"inputs": {"word": "a", "Unit": "cron"}}, "the input `Unit` is unknown"],
        [{"minions": ["web1", "db1"]}, "`minions` has `db1`"],
        [{"minions": ["web*"]}, "`minions` has `web*`"],
        [{"minions": ["web1,db1"]}, "`minions` has `web1,db1`"],
        [{"minions": []}, "`minions` must not be empty"],
        [{"dry_run": true}, "`dry_run` is not allowed for this task"],
        [{"digest": "0"}, "definition has changed"],
    ]);
    for case in cases.as_array().unwrap() {
        let refusal = run(&site, &desk(), "restart", case[0].clone()).await.unwrap_err();
        assert!(refusal.contains(case[1].as_str().unwrap()), "{case}: {refusal}");
    }
    assert_eq!(site.master.published("cmd.run"), [Value::Null; 0]);
    let jid = run(&site, &desk(), "restart", json!({"minions": ["web2", "web2"]})).await.unwrap();
    assert_eq!(site.finished(&jid).await, "web2:succeeded");
}

#[tokio::test(start_paused = true)]
async fn policy_approves_no_other_call_under_a_tasks_name() {
    let site = site().await;
    let config = site.gateway.config();
    let task = &config.own.tasks[0];
    let calls = TaskCalls::new(task, &config.own.masks, &request(json!({})).inputs, false).unwrap();
    let Some(Submission::Minions(call)) = calls.job(task.target.clone()) else { panic!() };
    let approve = async |change: &dyn Fn(&mut MinionCall)| {
        let mut call = (*call).clone();
        change(&mut call);
        site.gateway.policy.approve_job(&desk(), call, JobClient::Single).await.is_ok()
    };
    let one = call.work.invocations()[0].clone();
    let with_unit = |unit: &str| {
        let mut arg = one.arg.clone();
        arg[1]["unit"] = unit.into();
        Work::one("cmd.run", arg)
    };
    assert!(approve(&|call| call.work = with_unit("nginx")).await);
    assert!(approve(&|call| call.target = Target::list(vec!["web1".into()])).await);
    let changes: [&dyn Fn(&mut MinionCall); 10] = [
        &|call| call.work = with_unit("cron"),
        &|call| (call.work, call.task.as_mut().unwrap().inputs) = (with_unit("sshd"), None),
        &|call| call.work = Work::one("cmd.shell", one.arg.clone()),
        &|call| call.work = Work::one("cmd.run", [&one.arg[..], &["runas=root".into()]].concat()),
        &|call| call.work = Work::List(vec![one.clone(), one.clone()]),
        &|call| call.target = Target::glob("*"),
        &|call| call.target = Target::list(vec!["web1".into(), "db1".into()]),
        &|call| call.returners = "rawfile_json".into(),
        &|call| drop(call.options.insert("ret_kwargs".into(), json!({"filename": "/a"}))),
        &|call| call.task.as_mut().unwrap().digest.clear(),
    ];
    for (index, change) in changes.into_iter().enumerate() {
        assert!(!approve(change).await, "change {index}");
    }
    let mut blocked = settings(json!({"restart": restart()}));
    blocked["publisher_acl_blacklist"] = json!({"modules": ["cmd.*"]});
    site.reconfigure(blocked).await;
    assert!(!approve(&|_| ()).await);
}

#[tokio::test(start_paused = true)]
async fn a_repeat_gets_the_first_run_even_if_the_task_has_gone() {
    let site = site().await;
    let start = async || {
        let request = request(json!({}));
        let desk = desk();
        match site.gateway.task_runner.run(&desk, "restart", &request, key("k", "one")).await {
            Ok(Started::Job(submitted)) => (submitted.jid, submitted.is_replay),
            _ => panic!("no job was started"),
        }
    };
    let (jid, is_replay) = start().await;
    assert!(!is_replay);
    site.finished(&jid).await;
    assert_eq!(start().await, (jid.clone(), true));
    site.reconfigure(settings(json!({}))).await;
    assert_eq!(start().await, (jid.clone(), true));
    assert_eq!(
        run(&site, &desk(), "restart", json!({})).await.unwrap_err(),
        "there is no such task"
    );
    assert_eq!(site.runs("a"), [0, 1, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_secret_input_reaches_only_the_minions_even_if_the_task_goes_meanwhile() {
    let mut site = Site::with(settings(json!({}))).await;
    site.reconfigure(settings(json!({"restart": restart()}))).await;
    site.minion("web1").script("a", Script::lasting(10));
    site.minion("web2").script("a", Script::lasting(100));
    let mut stream = site.listen(&[]);
    let jid = run(&site, &desk(), "restart", json!({})).await.unwrap();
    assert_eq!(site.master.published("cmd.run")[0]["arg"][1]["plain"], json!([SECRET]));
    site.reconfigure(settings(json!({}))).await;
    pass(20).await;
    let events = format!("{:?}", site.receive(&user("ann"), &mut stream).await);
    assert!(events.contains("/ret/web1") && events.contains("nginx") && !events.contains(SECRET));
    let stored = all_that_is_stored(&site).await;
    assert!(stored.contains("nginx") && !stored.contains(SECRET));

    // The new gateway has never read the definition.
    site.restart_after(5).await;
    assert_eq!(site.finished(&jid).await, "web1:succeeded web2:succeeded");
    assert!(!all_that_is_stored(&site).await.contains(SECRET));
    let call = site.job(&jid).await.spec.call;
    assert_eq!(call.arguments[1]["plain"], json!(["<redacted>"]));
    let inputs = json!({"unit": "nginx", "word": "<redacted>"});
    let task = call.task.unwrap();
    assert_eq!(json!(task.inputs), inputs);

    let records =
        site.gateway.audit.list(&AuditFilter::default(), (None, None), None, 9).await.unwrap();
    let record = json!(records.items)
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["jid"] == jid.as_str())
        .cloned()
        .unwrap();
    let fields = ["task", "task_inputs", "task_digest"].map(|field| &record[field]);
    assert_eq!(json!(fields), json!(["restart", inputs, task.digest]));

    site.gateway.dispatch.delete_job_data(&user("ann"), &jid, None).await.unwrap();
    assert_eq!(site.job(&jid).await.spec.call.task.unwrap().inputs, None);
}

/// The task `restart` is this runner or wheel function, with a secret as its `match`.
async fn site_with_call(kind: &str, function: &str) -> Site {
    let mut settings = settings(json!({"restart": {
        "kind": kind, "function": function, "kwargs": {"match": {"$input": "word"}},
        "inputs": {"word": {"type": "string", "pattern": ".+", "secret": true}},
    }}));
    settings["netapi_enable_clients"] = json!(["runner", "runner_async", "wheel", "wheel_async"]);
    Site::with(settings).await
}

async fn change_database(node: &Node, statement: &'static str) {
    let _clock = hold_clock();
    let file = node.gateway.config().own.state_dir.join("saltgate.db");
    let mut database = SqliteConnection::connect(file.to_str().unwrap()).await.unwrap();
    sqlx::query(statement).execute(&mut database).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_runner_does_not_start_unless_its_task_is_stored() {
    let site = site_with_call("runner", "test.arg").await;
    change_database(&site, "ALTER TABLE job_tasks RENAME TO away").await;
    assert!(run(&site, &desk(), "restart", json!({})).await.is_err());
    change_database(&site, "ALTER TABLE away RENAME TO job_tasks").await;
    pass(5).await;
    assert!(site.store().jobs(&JobFilter::default(), 9).await.unwrap().is_empty());
    run(&site, &desk(), "restart", json!({})).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_calls_secret_input_stays_masked_without_its_tasks_row() {
    for (kind, function) in [("runner", "test.arg"), ("wheel", "key.accept")] {
        let mut site = site_with_call(kind, function).await;
        let jid = run(&site, &desk(), "restart", json!({})).await.unwrap();
        site.finished(&jid).await;
        assert!(!all_that_is_stored(&site).await.contains(SECRET), "{kind}");
        change_database(&site, "DELETE FROM job_tasks").await;
        site.restart_after(5).await;
        let shown = site.job(&jid).await.spec.call.arguments.to_string();
        assert!(shown.contains("<redacted>") && !shown.contains(SECRET), "{shown}");
    }
}

#[test]
fn an_input_that_the_masks_would_find_is_not_kept_either() {
    let input = |name: &str| json!({"$input": name});
    let text = json!({"type": "string", "pattern": ".+"});
    let task = json!({
        "target": "*", "function": "shadow.set_password", "args": [input("user"), input("hash")],
        "kwargs": {"pillar": {"version": input("version"), "db_password": input("db")}},
        "inputs": {"user": text, "hash": text, "version": text, "db": text},
    });
    let config = crate::config::tests::config_with(&settings(json!({"t": task})));
    let given = json!({"user": "ann", "hash": "x", "version": "1.2", "db": "y"});
    let kept = crate::masking::masked_inputs(
        &config.own.masks,
        &config.own.tasks[0],
        given.as_object().unwrap(),
    );
    let expected =
        json!({"user": "ann", "hash": "<redacted>", "version": "1.2", "db": "<redacted>"});
    assert_eq!(json!(kept), expected);
}
