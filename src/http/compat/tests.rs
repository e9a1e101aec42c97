//! Large answers through salt-api's routes, over loopback.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use axum::http::{Method, StatusCode, header};
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpSocket;

use crate::auth::KeyRequest;
use crate::config::{Flavor, Listener};
use crate::http::limits::ANSWER_BYTES;
use crate::http::{Limits, Server};
use crate::model::{Map, Origin};
use crate::salt::wire::pack;
use crate::share::Holder;
use crate::testing::{MINIONS, Site, user};
use crate::{python, yaml};

const JID: &str = "20260102030405000006";

struct Port {
    site: Site,
    limits: Arc<Limits>,
    address: SocketAddr,
    token: String,
}

fn put(path: &Path, value: &Value) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, pack::encode(value)).unwrap();
}

fn state_run(minion: &str) -> Value {
    let changes = json!({"diff": "a: \"b\"\n".repeat(10_000)});
    json!({"file_|-a_|-/a_|-managed": {"result": true, "comment": minion, "changes": changes}})
}

fn runner(function: &str, arguments: Value) -> Value {
    json!({"client": "runner", "fun": function, "kwarg": arguments})
}

fn local(client: &str) -> Value {
    json!({"client": client, "tgt": "*", "fun": "cmd.run", "arg": ["a"]})
}

impl Port {
    async fn open(flavor: Flavor) -> Self {
        let bob = json!([{"web1": ["state.apply"]}, {"@runner": ["jobs.list_job", "jobs.print_job", "jobs.list_jobs", "jobs.list_jobs_filter"]}]);
        let site = Site::with(json!({
            "netapi_enable_clients": ["local", "local_async", "local_batch", "runner", "runner_async"],
            "external_auth": {"auto": {"ann": [".*", "@runner", "@wheel"], "bob": bob}},
        }))
        .await;
        let usual = site.gateway.config().listeners[0].clone();
        let server = Server::bind(Listener { host: "127.0.0.1".into(), port: 0, flavor, ..usual });
        let (server, limits) = (server.unwrap(), Arc::new(Limits::new(4096)));
        let address = server.address();
        server.start(&site.gateway, Arc::clone(&limits)).unwrap();
        let mut port = Self { site, limits, address, token: String::new() };
        port.log_in("ann").await;
        port
    }

    async fn log_in(&mut self, name: &str) {
        let auth = &self.site.gateway.auth;
        let request = KeyRequest { name: "test".into(), lifetime: None, rules: None };
        let (_, key) = auth.create_api_key_for(&user(name), request).await.unwrap();
        let fields = json!({"username": name, "eauth": "auto", "password": key.expose_secret()});
        let (_, token) =
            auth.log_in(fields.as_object().unwrap(), &Origin::default()).await.unwrap();
        self.token = token.expose_secret().into();
    }

    fn cache(&self, path: &str) -> PathBuf {
        self.site.gateway.config().master.cachedir.join(path)
    }

    fn job_folder(&self, jid: &str) -> PathBuf {
        let digest = hex::encode(Sha256::digest(jid));
        self.cache(&format!("jobs/{}/{}", &digest[..2], &digest[2..]))
    }

    /// Stores a state run of 100 kB from each of so many minions, and gives them by id.
    fn store_job(&self, minions: usize) -> Map {
        let folder = self.job_folder(JID);
        let mut ids: Vec<_> = (0..minions).map(|number| format!("web{number}")).collect();
        ids.sort();
        put(&folder.join(".load.p"), &json!({"jid": JID, "fun": "state.apply", "tgt": "*"}));
        put(&folder.join(".minions.p"), &json!([&ids[..], &["zero".into()]].concat()));
        let store = |id: String| {
            let mut stored = json!({"return": state_run(&id), "retcode": 0, "success": true});
            put(&folder.join(&id).join("return.p"), &stored);
            put(&folder.join(&id).join("out.p"), &json!("highstate"));
            stored["out"] = "highstate".into();
            (id, stored)
        };
        ids.into_iter().map(store).collect()
    }

    fn request(&self, method: Method, path: &str) -> reqwest::RequestBuilder {
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let request = client.request(method, format!("http://{}{path}", self.address));
        request.header("x-auth-token", &self.token).timeout(Duration::from_secs(60))
    }

    async fn post(&self, path: &str, body: Value) -> (StatusCode, Value) {
        let request =
            self.request(Method::POST, path).header(header::CONTENT_TYPE, "application/json");
        let response = request.body(body.to_string()).send().await.unwrap();
        (response.status(), serde_json::from_str(&response.text().await.unwrap()).unwrap())
    }

    async fn call(&self, command: Value) -> Value {
        let (status, mut answer) = self.post("/", command).await;
        assert_eq!(status, StatusCode::OK, "{answer}");
        answer["return"][0].take()
    }
}

fn returns_of(results: &Map) -> Value {
    results.iter().map(|(id, stored)| (id, stored["return"].clone())).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_job_has_the_same_bytes_whether_it_is_streamed_or_not() {
    for (flavor, minions) in
        [(Flavor::CherryPy, 0), (Flavor::CherryPy, 2), (Flavor::CherryPy, 7), (Flavor::Tornado, 14)]
    {
        let port = Port::open(flavor).await;
        let results = port.store_job(minions);
        let job = json!({
            "jid": JID, "Function": "state.apply", "Arguments": [], "Target": "*",
            "Target-type": "list", "User": "root",
            "Minions": results.keys().map(String::as_str).chain(["zero"]).collect::<Vec<_>>(),
            "StartTime": "2026, Jan 02 03:04:05.000006", "Result": results,
        });
        let whole = match flavor {
            Flavor::CherryPy => json!({"info": [job], "return": [returns_of(&results)]}),
            Flavor::Tornado => json!({"return": [job]}),
        };
        for (accept, text) in
            [("*/*", python::json(&whole)), ("application/x-yaml", yaml::to_string(&whole))]
        {
            let request = port.request(Method::GET, &format!("/jobs/{JID}"));
            let response = request.header(header::ACCEPT, accept).send().await.unwrap();
            assert_eq!(response.content_length(), (minions < 7).then_some(text.len() as u64));
            assert!(response.text().await.unwrap() == text, "{flavor:?} {minions} {accept}");
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_other_readers_of_a_job_skip_a_damaged_return() {
    let port = Port::open(Flavor::CherryPy).await;
    let mut results = port.store_job(3);
    fs::write(port.job_folder(JID).join("web0/return.p"), b"\xdd").unwrap();
    results.shift_remove("web0");
    let mut data = returns_of(&results);
    let whole =
        json!({"client": "runner", "fun": "jobs.lookup_jid", "jid": JID, "full_return": true});
    let record = port.call(whole).await["data"].take();
    assert!(record["return"]["data"] == data && record["success"] == true);
    data["web0"] = "Minion did not return".into();
    data["zero"] = "Minion did not return".into();
    let found = port.call(runner("jobs.lookup_jid", json!({"jid": JID, "missing": true}))).await;
    assert!(found == json!({"outputter": "highstate", "data": data}));
    let verdicts = port.call(runner("jobs.exit_success", json!({"jid": JID}))).await;
    assert_eq!(verdicts, json!({"web0": false, "web1": true, "web2": true, "zero": false}));
    let last = port.call(runner("jobs.last_run", json!({}))).await;
    assert!(last[JID]["Result"] == json!(results));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_streamed_job_is_outlined_for_a_limited_user() {
    let mut port = Port::open(Flavor::CherryPy).await;
    port.store_job(3);
    port.log_in("bob").await;
    let listed = port.call(runner("jobs.list_job", json!({"jid": JID}))).await;
    let printed = port.call(runner("jobs.print_job", json!({"jid": JID}))).await;
    for job in [&listed, &printed[JID]] {
        assert_eq!(job["hidden"], json!(["Target", "Minions", "Result"]));
        let text = job.to_string();
        assert!(
            text.contains(r#""comment":"web1""#) && !text.contains("web2") && text.len() < 1000,
            "{text}"
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_streamed_listing_is_outlined_for_a_limited_user() {
    let mut port = Port::open(Flavor::CherryPy).await;
    port.log_in("bob").await;
    for number in 0..501 {
        let jid = format!("20260102030405{number:06}");
        let load = json!({"jid": jid, "fun": "state.apply", "tgt": "web1,db1", "tgt_type": "list", "metadata": "SECRET"});
        put(&port.job_folder(&jid).join(".load.p"), &load);
    }
    let by_jid = port.call(runner("jobs.list_jobs", json!({"outputter": "a"}))).await;
    let in_order = port.call(runner("jobs.list_jobs_filter", json!({"count": 501}))).await;
    let jobs = by_jid["data"].as_object().unwrap().values().chain(in_order.as_array().unwrap());
    let is_outlined = |job: &&Value| job["Target"] == json!(["web1"]) && job["Metadata"] == "";
    assert_eq!(jobs.filter(is_outlined).count(), 2 * 501);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_mine_applies_its_rules_as_it_is_streamed() {
    let port = Port::open(Flavor::CherryPy).await;
    put(&port.site.gateway.config().master.pki_dir.join("minions/master"), &json!(""));
    for (id, allowed) in [("web1", "mas*"), ("web2", "db*")] {
        let ruled = json!({"__saltmine_acl__": 1, "__data__": id, "allow_tgt": allowed});
        put(&port.cache(&format!("minions/{id}/mine.p")), &json!({"b": ruled, "a": 1}));
    }
    let get = async |fun| port.call(runner("mine.get", json!({"tgt": "web*", "fun": fun}))).await;
    assert_eq!(get("b").await, json!({"web1": "web1"}));
    assert_eq!(get("a,b,c").await.to_string(), r#"{"b":{"web1":"web1"},"a":{"web1":1,"web2":1}}"#);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_job_that_is_swept_in_mid_answer_resets_the_connection() {
    let port = Port::open(Flavor::CherryPy).await;
    for version in ["1.0", "1.1"] {
        port.store_job(60);
        let socket = TcpSocket::new_v4().unwrap();
        socket.set_recv_buffer_size(32 << 10).unwrap();
        let mut stream = socket.connect(port.address).await.unwrap();
        let head =
            format!("GET /jobs/{JID} HTTP/{version}\r\nX-Auth-Token: {}\r\n\r\n", port.token);
        stream.write_all(head.as_bytes()).await.unwrap();
        let mut status = [0; 12];
        stream.read_exact(&mut status).await.unwrap();
        assert!(status.ends_with(b" 200"));
        fs::remove_dir_all(port.job_folder(JID)).unwrap();
        let ending = stream.read_to_end(&mut Vec::new()).await.map_err(|error| error.kind());
        assert_eq!(ending, Err(std::io::ErrorKind::ConnectionReset), "{version}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_full_share_refuses_a_job_before_it_is_sent() {
    let port = Port::open(Flavor::CherryPy).await;
    port.store_job(3);
    let mut unread = port.limits.answers.part_for(&Holder::named("auto", "ann"));
    unread.resize_within_share(ANSWER_BYTES);
    for commands in [
        json!([local("local_async"), local("local")]),
        runner("jobs.list_job", json!({"jid": JID})),
    ] {
        let (status, answer) = port.post("/", commands).await;
        assert_eq!(status, StatusCode::SERVICE_UNAVAILABLE);
        assert!(answer["return"].as_str().unwrap().contains("memory for answers"), "{answer}");
    }
    assert_eq!(port.site.master.published("cmd.run").len(), 0);
    assert!(port.call(runner("jobs.list_jobs", json!({}))).await[JID].is_object());
    drop(unread);
    let answer = port.call(local("local")).await;
    assert_eq!(answer, MINIONS.into_iter().map(|id| (id, "done")).collect::<Value>());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_read_in_a_list_does_not_see_what_a_later_command_does() {
    let port = Port::open(Flavor::CherryPy).await;
    put(&port.cache("minions/web1/data.p"), &json!({"grains": {"a": 1}}));
    let call = |function| runner(function, json!({"tgt": "web1"}));
    let list = json!([call("cache.grains"), call("cache.clear_grains"), call("cache.grains")]);
    let answers = json!({"return": [{"web1": {"a": 1}}, true, {"web1": {}}]});
    assert_eq!(port.post("/", list).await, (StatusCode::OK, answers));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_list_that_holds_too_much_is_refused_unless_it_has_sent_a_job() {
    let port = Port::open(Flavor::CherryPy).await;
    fs::create_dir_all(port.cache("bank")).unwrap();
    put(&port.cache("bank/key.p"), &json!("a".repeat(33 << 20)));
    let fetch = runner("cache.fetch", json!({"bank": "bank", "key": "key"}));
    let (status, answer) = port.post("/", json!([fetch, fetch, local("local")])).await;
    assert_eq!(status, StatusCode::UNPROCESSABLE_ENTITY);
    assert!(answer["return"].as_str().unwrap().contains("64 MiB"), "{answer}");
    assert_eq!(port.site.master.published("cmd.run").len(), 0);

    let list = json!([local("local_async"), fetch, fetch, local("local")]).to_string();
    let request = port.request(Method::POST, "/").header(header::CONTENT_TYPE, "application/json");
    let mut response = request.body(list).send().await.unwrap();
    assert_eq!(response.status(), StatusCode::BAD_GATEWAY);
    let start = response.chunk().await.unwrap().unwrap();
    assert!(String::from_utf8_lossy(&start).contains(r#""completed": [{"jid": "#));
    assert_eq!(port.site.master.published("cmd.run").len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_recorded_call_keeps_its_value_whole_or_says_that_it_does_not() {
    let port = Port::open(Flavor::CherryPy).await;
    let call =
        json!({"kind": "runner", "function": "jobs.lookup_jid", "args": [JID], "wait_seconds": 30});
    for (minions, is_cut) in [(2, false), (30, true)] {
        let mut data = returns_of(&port.store_job(minions));
        if is_cut {
            data.as_object_mut().unwrap().values_mut().for_each(|it| *it = "VALUE_TRIMMED".into());
        }
        let (status, job) = port.post("/api/v1/jobs", call.clone()).await;
        let result = &job["results"][0];
        assert_eq!((status, &result["outcome"]), (StatusCode::CREATED, &json!("succeeded")));
        assert!(result["truncated"] == is_cut && result["return"]["data"] == data, "{minions}");
        let stored = port.job_folder(job["jid"].as_str().unwrap()).join("master/return.p");
        assert!(
            pack::decode(&fs::read(stored).unwrap()).unwrap()["return"]["return"]
                == result["return"]
        );
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_token_that_another_gateway_revokes_is_refused_in_the_next_call() {
    let port = Port::open(Flavor::CherryPy).await;
    let other = port.site.another_node().await;
    let status = async || port.request(Method::GET, "/jobs").send().await.unwrap().status();
    assert_eq!([status().await, status().await], [StatusCode::OK; 2]);
    let ann = user("ann").identity;
    other.gateway.auth.revoke_sessions(&Origin::default(), &ann, None).await.unwrap();
    assert_eq!(status().await, StatusCode::UNAUTHORIZED);
}
