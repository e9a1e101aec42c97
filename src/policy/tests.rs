//! The verdicts of Salt's own checker, recorded in `tests/data/access-oracle.json`, and ours
//! where they are stricter.

use std::sync::Arc;
use std::time::Instant;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Approved, Policy, Publication, Scope, Topic, Viewer, Visibility};
use crate::audit::Audit;
use crate::auth::{KeyInUse, Principal, Rights};
use crate::background::Supervisor;
use crate::config::entries_for;
use crate::config::tests::config_with;
use crate::model::{
    Arguments, Family, FunctionCall, Identity, MinionCall, Signature, Target, TargetType, Work,
};
use crate::salt::files::disk;
use crate::salt::wire::pack;
use crate::salt::{Master, Release, Tag};
use crate::store::Store;

fn oracle() -> Value {
    serde_json::from_str(include_str!("../../tests/data/access-oracle.json")).unwrap()
}

struct Site {
    master: Arc<Master>,
    policy: Policy,
    _root: TempDir,
}

/// The oracle's minions in this release's files, with `extra` settings.
async fn site(release: Release, extra: Value) -> Site {
    let (root, oracle) = (TempDir::new().unwrap(), oracle());
    let mut settings = oracle["settings"].clone();
    settings["root_dir"] = root.path().to_str().into();
    // No Salt is found there, so the files alone tell the release.
    settings["saltgate"] = json!({"python": "/nonexistent"});
    settings["netapi_enable_clients"] = json!(["local", "runner", "wheel", "ssh"]);
    settings.as_object_mut().unwrap().extend(extra.as_object().cloned().unwrap());
    let config = config_with(&settings);
    for (id, data) in oracle["accepted_minions"].as_object().unwrap() {
        disk::write(&config.master.pki_dir.join("minions").join(id), b"", 0o600).unwrap();
        let cached = match release {
            _ if data.is_null() => vec![],
            Release::Before3008 => vec![(format!("minions/{id}/data.p"), data)],
            Release::Since3008 => {
                ["grains", "pillar"].map(|bank| (format!("{bank}/{id}.p"), &data[bank])).into()
            }
        };
        for (path, value) in cached {
            disk::write(&config.master.cachedir.join(path), &pack::encode(value), 0o600).unwrap();
        }
    }
    let store = Store::open(&config.own.state_dir, None).await.unwrap();
    let master = Arc::new(Master::new(config.into()));
    assert_eq!(master.release(), release);
    let audit = Audit::new(master.live_config(), store.clone(), &Supervisor::default()).into();
    Site { policy: Policy::new(Arc::clone(&master), store, audit), master, _root: root }
}

fn user(rules: &Value) -> Principal {
    let rights = Rights::Rules { rules: rules.as_array().unwrap().clone(), kept: false };
    Principal::new(Identity { eauth: "pam".into(), name: "ann".into() }, Vec::new(), rights)
}

/// For an event that has just arrived.
async fn seen_by(viewer: &Viewer, tag: &Tag, topic: &Topic) -> Visibility {
    viewer.event(tag, topic, Instant::now(), Vec::new).await.unwrap()
}

impl Site {
    fn target(&self, request: &Value) -> Option<Target> {
        let kind = TargetType::parse(request["tgt_type"].as_str().unwrap_or("glob")).ok()?;
        Target::parse(kind, &request["tgt"], None, &self.master.settings().nodegroups).ok()
    }

    async fn job(&self, rules: &Value, request: &Value) -> Option<Approved<Publication>> {
        self.job_of(&user(rules), request).await
    }

    async fn job_of(&self, who: &Principal, request: &Value) -> Option<Approved<Publication>> {
        let positional = request["arg"].as_array().cloned().unwrap_or_default();
        let arg = Arguments {
            positional,
            keywords: request["kwarg"].as_object().cloned().unwrap_or_default(),
        }
        .into_wire();
        let call =
            MinionCall::new(self.target(request)?, Work::from_wire(&request["fun"], &arg.into())?);
        self.policy.approve_job(who, call, crate::config::JobClient::Single).await.ok()
    }

    async fn allows_function(&self, rules: &Value, request: &Value) -> bool {
        self.allows_function_of(&user(rules), request).await
    }

    async fn allows_function_of(&self, who: &Principal, request: &Value) -> bool {
        let mut fields = request.as_object().unwrap().clone();
        let mut take = |name| fields.shift_remove(name).unwrap_or_default();
        let family = if take("client").as_str().unwrap().starts_with("runner") {
            Family::Runner
        } else {
            Family::Wheel
        };
        let (function, arg, kwarg) =
            (take("fun").as_str().unwrap().into(), take("arg"), take("kwarg"));
        let mut arguments = Arguments::as_runner_reads(arg.as_array().map_or(&[], Vec::as_slice));
        arguments.keywords.extend(kwarg.as_object().cloned().into_iter().flatten().chain(fields));
        let signature = Signature::declared("match=, **kwargs");
        self.policy
            .approve_function(
                who,
                FunctionCall { family, function, arguments, task: None },
                Some(&signature),
            )
            .await
            .is_ok()
    }
}

#[tokio::test]
async fn verdicts_are_salts_without_its_holes() {
    for release in [Release::Before3008, Release::Since3008] {
        let site = site(release, json!({})).await;
        for row in oracle()["rows"].as_array().unwrap() {
            let (rules, request) = (&row["rules"], &row["request"]);
            let on_3008 = row.get("allowed_on_3008").filter(|_| release == Release::Since3008);
            let wanted = *on_3008.unwrap_or(&row["allowed"]) == true && row["lax"].is_null();
            if request["client"] != "local" {
                assert_eq!(site.allows_function(rules, request).await, wanted, "{row}");
                continue;
            }
            let target = site.target(request);
            let forecast = site.master.files(|files| {
                target.map(|it| files.accepted().unwrap().forecast(it.matcher()).unwrap())
            });
            let forecast = forecast.await.unwrap();
            assert_eq!(Value::from(forecast.unwrap_or_default()), row["minions"], "{row}");
            let job = site.job(rules, request).await;
            // Where Salt is lax about a target, the job may pass, but only for checked minions.
            let reaches =
                |id| job.as_ref().is_some_and(|job| job.target.is_some() && job.may_reach(id));
            if row["minions"] == json!([]) || row["lax"] == "ids without a key are not checked" {
                assert!(!["db1", "db2", "new1", "ghost"].into_iter().any(reaches), "{row}");
                assert!(row["allowed"] == true || job.is_none(), "{row}");
            } else {
                assert_eq!(job.is_some(), wanted, "{row}");
            }
        }
    }
}

#[test]
fn user_keys_match_literally() {
    for row in oracle()["names"].as_array().unwrap() {
        let groups: Vec<String> = serde_json::from_value(row["groups"].clone()).unwrap();
        let rules = entries_for(&row["backend"], row["user"].as_str().unwrap(), &groups, false);
        assert_eq!(
            Value::from(rules),
            if row["lax"].is_null() { row["rules"].clone() } else { json!([]) },
            "{row}"
        );
    }
}

#[tokio::test]
async fn a_limited_users_target_is_confined() {
    let site = site(Release::Before3008, json!({})).await;
    for (scope, tgt_type, tgt, published) in [
        ("web*", "glob", "w*", json!(["web1", "web2"])),
        ("web*", "grain", "role:web", json!("L@web1,web2 and ( G@role:web )")),
        ("web* or new*", "grain", "tags:edge", json!("L@new1,web1 and ( G@tags:edge )")),
        ("*", "glob", "w*", json!("w*")),
    ] {
        let job = site
            .job(
                &json!([{scope: "test.ping"}]),
                &json!({"fun": "test.ping", "tgt": tgt, "tgt_type": tgt_type}),
            )
            .await;
        assert_eq!(job.unwrap().target.as_ref().unwrap().expression(), &published);
    }
}

#[tokio::test]
async fn an_argument_rule_holds_for_what_the_function_gets() {
    let site = site(Release::Before3008, json!({})).await;
    let dry_run = json!([{"*": [{"state.apply": {"kwargs": {"test": "True$"}}}]}]);
    let unmarked =
        json!({"fun": "state.apply", "tgt": "*", "arg": [{"__kwarg__": false, "test": true}]});
    assert!(site.job(&dry_run, &unmarked).await.is_none());
    let by_position = json!([{"*": [{"cmd.run": {"args": [".*uptime$"]}}]}]);
    let decoy = json!({"fun": "cmd.run", "tgt": "*", "arg": ["cwd=uptime", "reboot"]});
    assert!(site.job(&by_position, &decoy).await.is_none());
    let web_keys = json!([{"@key": [{"accept": {"kwargs": {"match": "web"}}}]}]);
    assert!(
        site.allows_function(
            &web_keys,
            &json!({"client": "wheel", "fun": "key.accept", "arg": ["web9"]})
        )
        .await
    );
}

#[tokio::test]
async fn behind_syndics_only_rules_that_admit_the_whole_call_travel() {
    let site = site(Release::Before3008, json!({"order_masters": true})).await;
    let rules = json!([{"edge*": ["test.*"]}, {"e*": ["test.ping", "cmd.run"]}]);
    let list = |second| json!({"fun": ["test.ping", second], "tgt": "edge1"});
    assert_eq!(
        site.job(&rules, &list("test.echo")).await.unwrap().auth_list,
        Some(vec![rules[0].clone()])
    );
    let split = json!({"fun": ["test.echo", "cmd.run"], "tgt": "edge1"});
    assert!(site.job(&rules, &split).await.is_none());
}

#[tokio::test]
async fn events_follow_rights() {
    let tags = json!({"saltgate": {"python": "/nonexistent", "event_tags": {"pam": {"ann": ["deploy/*"]}}}});
    let site = site(Release::Before3008, tags).await;
    let viewer = site.policy.viewer(&user(&json!([{"web*": ["test.*"]}])));
    let sight = async |tag: &str, data: Value| {
        let tag = Tag::parse(tag);
        seen_by(&viewer, &tag, &Topic::of(&tag, &data)).await
    };

    assert!(matches!(
        sight("salt/job/1/ret/web1", json!({"fun": "test.ping"})).await,
        Visibility::Outline(_)
    ));
    assert!(matches!(sight("deploy/done", json!({})).await, Visibility::Whole));
    let both = json!({"fun": "test.ping", "minions": ["web1", "db1"]});
    assert!(
        matches!(sight("salt/job/1/new", both).await, Visibility::Outline(seen) if seen.scope == Scope::Minions(["web1".to_owned()].into()))
    );
    for (tag, data) in [
        ("salt/job/1/ret/db1", json!({"fun": "test.ping"})),
        ("salt/job/1/ret/web1", json!({"fun": "cmd.run", "user": "ann"})),
        ("salt/job/1/ret/web1", json!({"fun": ["test.ping", "pillar.items"]})),
        ("salt/run/1/ret", json!({"fun": "runner.test.arg"})),
        ("salt/key", json!({})),
        ("salt/netapi/hook/a", json!({})),
    ] {
        assert!(matches!(sight(tag, data).await, Visibility::Hidden), "{tag}");
    }
}

/// On a runtime with one thread, where `block_in_place` would panic.
#[tokio::test]
async fn a_rule_on_grains_shows_the_jobs_of_the_minions_that_have_them() {
    for release in [Release::Before3008, Release::Since3008] {
        let site = site(release, json!({})).await;
        let viewer = site.policy.viewer(&user(&json!([{"G@role:web": ["test.*"]}])));
        let tag = &Tag::parse("salt/job/1/new");
        let topic = Topic::of(tag, &json!({"fun": "test.ping", "minions": ["web1", "db1"]}));
        let Visibility::Outline(seen) = seen_by(&viewer, tag, &topic).await else {
            panic!("hidden")
        };
        assert_eq!(seen.scope, Scope::Minions(["web1".to_owned()].into()));
    }
}

#[tokio::test]
async fn a_glob_that_only_the_minion_matches_is_checked_too() {
    let site = site(Release::Since3008, json!({"order_masters": true})).await;
    let ping = |tgt| json!({"fun": "test.ping", "tgt": tgt});
    let rules = json!([{"web*": ["test.*"]}]);
    assert!(site.job(&rules, &ping("db[,1]")).await.is_none());
    assert!(site.job(&rules, &ping("web[,1]")).await.unwrap().may_reach("web1"));
}

#[tokio::test]
async fn a_blacklisted_call_is_not_seen_either() {
    let blacklist = json!({"publisher_acl_blacklist": {"modules": ["cmd.*"]}});
    let site = site(Release::Before3008, blacklist).await;
    let viewer = site.policy.viewer(&user(&json!([".*"])));
    let tag = &Tag::parse("salt/job/1/ret/web1");
    let sight =
        async |fun: &str| seen_by(&viewer, tag, &Topic::of(tag, &json!({"fun": fun}))).await;
    assert!(matches!(sight("test.ping").await, Visibility::Outline(_)));
    assert!(matches!(sight("cmd.run").await, Visibility::Hidden));
}

#[tokio::test]
async fn an_owner_is_not_shown_the_minions_that_their_job_was_kept_from() {
    let site = site(Release::Before3008, json!({"order_masters": true})).await;
    let rules = json!([{"edge*": ["test.*"]}]);
    let request = json!({"fun": "test.ping", "tgt": "role:edge", "tgt_type": "grain"});
    let job = site.job(&rules, &request).await.unwrap();
    let published = job.target.as_ref().unwrap().expression();
    assert!(published.to_string().contains("db1"));
    let mut data = json!({"tgt_type": "compound", "tgt": published});
    assert!(site.policy.viewer(&user(&rules)).cut_barred_minions(&mut data).await);
    assert_eq!(data["tgt"], "not L@ and ( G@role:edge )");
}

#[tokio::test]
async fn a_keys_conditions_tell_nothing_of_others_arguments() {
    let site = site(Release::Before3008, json!({})).await;
    let guess = json!({"args": ["s.*"]});
    let rules = json!([{"*": [{"test.echo": guess}]}, {"@runner": [{"test.arg": guess}]}]);
    let mut key = user(&json!([".*", "@runner"]));
    key.key = Some(KeyInUse { id: "k".into(), limits: vec![rules.as_array().unwrap().clone()] });
    for (tag, fun) in [("salt/job/1/ret/web1", "test.echo"), ("salt/run/1/ret", "runner.test.arg")]
    {
        let tag = &Tag::parse(tag);
        let topic = Topic::of(tag, &json!({"fun": fun, "fun_args": ["secret"]}));
        assert_eq!(seen_by(&site.policy.viewer(&key), tag, &topic).await, Visibility::Hidden);
        // The same conditions in `external_auth` are not the user's to vary.
        assert!(matches!(
            seen_by(&site.policy.viewer(&user(&rules)), tag, &topic).await,
            Visibility::Outline(_)
        ));
    }
}

/// Over every pair of the oracle's lists, a key allows nothing that either of them refuses.
#[tokio::test]
async fn a_key_allows_no_more_than_its_owner_or_its_own_rules() {
    let (site, oracle) = (site(Release::Before3008, json!({})).await, oracle());
    let rows = oracle["rows"].as_array().unwrap();
    let mut allowed = 0;
    for (row, other) in
        rows.iter().flat_map(|row| rows.iter().step_by(19).map(move |other| (row, other)))
    {
        let (request, limit) = (&row["request"], &other["rules"]);
        let mut keyed = user(&row["rules"]);
        keyed.key =
            Some(KeyInUse { id: "key".into(), limits: vec![limit.as_array().unwrap().clone()] });
        let mut verdicts = Vec::new();
        for who in [keyed, user(&row["rules"]), user(limit)] {
            verdicts.push(match request["client"] == "local" {
                true => site.job_of(&who, request).await.is_some(),
                false => site.allows_function_of(&who, request).await,
            });
        }
        assert_eq!(verdicts[0], verdicts[1] && verdicts[2], "{row} within {limit}");
        allowed += usize::from(verdicts[0]);
    }
    assert!(allowed > 30, "{allowed}");
}

#[test]
fn a_condition_on_any_of_the_three_rules_takes_full_rights_away() {
    let are_full = |functions: [&Value; 3]| {
        let scopes = ["*", "@runner", "@wheel"].into_iter().zip(functions);
        let list: Vec<_> = scopes.map(|(scope, function)| json!({scope: [function]})).collect();
        super::Rules::compile(&list, &Default::default()).are_full()
    };
    let (any, some) = (&json!(".*"), &json!({".*": {"args": ["a"]}}));
    assert!(are_full([any, any, any]));
    for functions in [[some, any, any], [any, some, any], [any, any, some]] {
        assert!(!are_full(functions));
    }
}
