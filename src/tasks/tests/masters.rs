use super::*;
use crate::testing::eventually;

/// Three masters with a web server each. `c` defines the task with another argument.
async fn three_masters(changes: Value) -> [Site; 3] {
    let with = |mark: &str| {
        let mut task = restart();
        task["args"] = json!([mark]);
        task.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        settings(json!({"restart": task}))
    };
    let a = Site::named("a", &["web1"], with("a")).await;
    let b = a.beside("b", &["db2", "web2"], with("a")).await;
    let c = a.beside("c", &["web3"], with("other")).await;
    pass(11).await;
    [a, b, c]
}

fn published(sites: &[Site; 3]) -> [usize; 3] {
    sites.each_ref().map(|site| site.master.published("cmd.run").len())
}

#[tokio::test(start_paused = true)]
async fn each_master_decides_by_its_own_definition() {
    let sites = three_masters(json!({"masters": "all"})).await;
    let jid = run(&sites[0], &desk(), "restart", json!({})).await.unwrap();
    assert_eq!(sites[0].finished(&jid).await, "web1:succeeded web2:succeeded");
    let job = sites[1].job(&jid).await;
    assert_eq!((job.ok, published(&sites)), (Some(false), [1, 1, 0]));
    for words in ["another definition in the config of the master c", "identical and reload"] {
        assert!(job.warnings.concat().contains(words), "{:?}", job.warnings);
    }
    assert_eq!(job.spec.call.task.unwrap().name, "restart");
    assert!(!job.spec.call.arguments.to_string().contains(SECRET));
    assert_eq!(sites[1].master.published("cmd.run")[0]["arg"][1]["plain"], json!([SECRET]));
}

#[tokio::test(start_paused = true)]
async fn a_caller_can_choose_fewer_masters_and_minions_but_no_others() {
    let sites = three_masters(json!({"masters": ["a", "b"]})).await;
    let cases = json!([
        [{"masters": ["b", "c"]}, "`masters` has `c`"],
        [{"minions": ["db2"]}, "`minions` has `db2`"],
        [{"minions": ["web3"]}, "`minions` has `web3`"],
        [{"masters": "a", "minions": ["web2"]}, "`minions` has `web2`"],
    ]);
    for case in cases.as_array().unwrap() {
        let refusal = run(&sites[0], &desk(), "restart", case[0].clone()).await.unwrap_err();
        assert!(refusal.contains(case[1].as_str().unwrap()), "{case}: {refusal}");
    }
    for fields in [json!({"masters": "b"}), json!({"masters": "all", "minions": ["web2"]})] {
        let jid = run(&sites[0], &desk(), "restart", fields).await.unwrap();
        assert_eq!(sites[0].finished(&jid).await, "web2:succeeded");
    }
    assert_eq!(published(&sites), [0, 2, 0]);
}

#[tokio::test(start_paused = true)]
async fn without_masters_a_task_stays_on_its_gateways_master() {
    let sites = three_masters(json!({})).await;
    for masters in ["all", "b", "a,b"] {
        let refusal = run(&sites[0], &desk(), "restart", json!({"masters": masters})).await;
        assert!(refusal.unwrap_err().contains("only on this gateway's master"));
    }
    let jid = run(&sites[0], &desk(), "restart", json!({"masters": "a"})).await.unwrap();
    assert_eq!(sites[0].finished(&jid).await, "web1:succeeded");
    assert_eq!(published(&sites), [1, 0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_tasks_rollout_goes_to_its_masters() {
    let sites = three_masters(json!({"masters": ["a", "b"], "rollout": {"batch_size": 1}})).await;
    let (node, desk, request) = (&sites[0], desk(), request(json!({})));
    let Ok(Started::Rollout(Made { id, .. })) =
        node.gateway.task_runner.run(&desk, "restart", &request, None).await
    else {
        panic!("no rollout was started")
    };
    assert!(eventually("the rollout's end", async || node.rollout(&id).await.ok()).await);
    assert_eq!(published(&sites), [1, 1, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_run_without_masters_warns_even_a_user_who_may_not_count_the_minions() {
    let warning = |minions: &str| {
        let remedy = crate::model::TASK_MASTERS;
        vec![format!("The target also matches {minions} of the masters b, c. {remedy}")]
    };
    let sites = three_masters(json!({})).await;
    for (who, minions) in [(desk(), "minions"), (user("ann"), "2 minions")] {
        let jid = run(&sites[0], &who, "restart", json!({})).await.unwrap();
        sites[0].finished(&jid).await;
        let job = sites[0].job(&jid).await;
        assert_eq!((job.ok, job.warnings), (Some(true), warning(minions)));
    }

    let sites = three_masters(json!({"rollout": {"batch_size": 1}})).await;
    let (node, desk, request) = (&sites[0], desk(), request(json!({})));
    let Ok(Started::Rollout(Made { id, .. })) =
        node.gateway.task_runner.run(&desk, "restart", &request, None).await
    else {
        panic!("no rollout was started")
    };
    assert_eq!(node.rollout(&id).await.warnings(), warning("minions"));
}
