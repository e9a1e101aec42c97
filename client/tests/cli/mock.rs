//! A scripted HTTP server on loopback, and answers in the gateway's shapes.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tempfile::TempDir;

pub const JID: &str = "20261224210243142170";

#[derive(Clone)]
pub struct Request {
    /// Such as `GET /jobs?limit=1`.
    pub line: String,
    pub headers: Vec<String>,
    pub body: Value,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "))
    }

    pub fn query(&self, name: &str) -> Vec<&str> {
        let pairs = self.line.split(['?', '&']).filter_map(|pair| pair.split_once('='));
        pairs.filter(|(key, _)| *key == name).map(|(_, value)| value).collect()
    }
}

/// The bytes of an answer. None at all is a dropped connection.
pub type Reply = String;

pub fn reply(status: u16, headers: &str, body: &str) -> Reply {
    let length = body.len();
    format!(
        "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {length}\r\n{headers}\r\n{body}"
    )
}

pub fn ok(body: &Value) -> Reply {
    reply(200, "", &body.to_string())
}

pub fn problem(status: u16, code: &str) -> Reply {
    problem_saying(status, code, &format!("it is {code}"))
}

pub fn key_held() -> Reply {
    problem_saying(409, "conflict", "another request with this `Idempotency-Key` is unfinished")
}

fn problem_saying(status: u16, code: &str, detail: &str) -> Reply {
    let body = json!({"type": "about:blank", "title": "", "status": status, "code": code,
        "detail": detail, "request_id": "1"});
    reply(status, "", &body.to_string())
}

pub struct Mock {
    pub url: String,
    pub home: TempDir,
    requests: Arc<Mutex<Vec<Request>>>,
}

pub struct Ran {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Mock {
    /// `answer` also gets the number of earlier requests.
    pub fn new(mut answer: impl FnMut(&Request, usize) -> Reply + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let requests = Arc::new(Mutex::new(Vec::new()));
        let seen = Arc::clone(&requests);
        std::thread::spawn(move || {
            let streams = listener.incoming().flatten();
            let requests = streams.filter_map(|stream| Some((read_request(&stream)?, stream)));
            for (number, (request, mut stream)) in requests.enumerate() {
                seen.lock().unwrap().push(request.clone());
                let _ = stream.write_all(answer(&request, number).as_bytes());
            }
        });
        Self { url, home: TempDir::new().unwrap(), requests }
    }

    /// Gives these answers in turn, and the last one from then on.
    pub fn playing<const N: usize>(replies: [Reply; N]) -> Self {
        Self::new(move |_, number| replies[number.min(N - 1)].clone())
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    /// With no address and no token.
    pub fn bare_command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_saltctl"));
        command.args(line.split(' ')).env_clear().env("HOME", self.home.path()).env("TZ", "UTC");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn command(&self, line: &str) -> Command {
        let mut command = self.bare_command(line);
        command.env("SALTGATE_URL", &self.url).env("SALTGATE_TOKEN", "t0ken");
        command
    }

    pub fn run(&self, line: &str) -> Ran {
        run(&mut self.command(line), "")
    }
}

pub fn run(command: &mut Command, input: &str) -> Ran {
    let mut child = command.spawn().unwrap();
    let _ = child.stdin.take().unwrap().write_all(input.as_bytes());
    child.wait_with_output().unwrap().into()
}

impl From<std::process::Output> for Ran {
    fn from(output: std::process::Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        let status = output.status.code().unwrap();
        Self { status, stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

fn read_request(stream: &TcpStream) -> Option<Request> {
    let mut reader = BufReader::new(stream);
    let mut head = (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
    let line = head.next()?.replace("/api/v1", "").replace(" HTTP/1.1", "");
    let mut request = Request { line, headers: head.collect(), body: Value::Null };
    let mut body = vec![0; request.header("content-length").map_or(0, |it| it.parse().unwrap())];
    reader.read_exact(&mut body).ok()?;
    request.body = serde_json::from_slice(&body).unwrap_or_default();
    Some(request)
}

/// `base` with the fields of `changes`.
pub fn with(mut base: Value, changes: Value) -> Value {
    base.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    base
}

pub fn result(minion: &str, outcome: &str, value: Value) -> Value {
    json!({"minion": minion, "outcome": outcome, "return": value, "return_hidden": false,
        "return_gone": false, "truncated": false, "thinned": false, "from_a_newer_gateway": 1.5})
}

fn counts(results: &[Value]) -> Value {
    let mut counts = json!({});
    for outcome in results.iter().map(|result| result["outcome"].as_str().unwrap()) {
        counts[outcome] = (counts[outcome].as_u64().unwrap_or(0) + 1).into();
    }
    counts
}

fn call() -> Value {
    json!({"function": "f.g", "args": [1.5], "kwargs": {}, "arguments_gone": false, "target": "*",
        "user": "ann", "eauth": "pam", "started_at": "2026-12-24T21:02:43Z", "warnings": [],
        "masters": [], "from_a_newer_gateway": {"a": 1.5}})
}

/// Its state and `ok` follow from the results.
pub fn job(results: &[Value]) -> Value {
    let counts = counts(results);
    let is_done = counts.get("pending").or(counts.get("running")).is_none();
    let ok = is_done.then(|| counts["succeeded"] == results.len());
    let fields = json!({"jid": JID, "kind": "minion", "state": if is_done { "done" } else { "running" },
        "ok": ok, "source": "api", "parent_guessed": false, "dry_run": false, "is_check": false,
        "arguments_hidden": false, "target_hidden": false, "data_deleted": false,
        "counts": counts, "results": results});
    with(call(), fields)
}

pub fn rollout(state: &str, results: &[Value]) -> Value {
    let fields = json!({"id": "r1", "state": state, "batch_size": 1, "batch_wait_seconds": 0.5,
        "max_failures": 0, "counts": counts(results), "unconfirmed": [], "progress": false,
        "stages": [1], "plan": [], "batches": 2, "batch": 1, "held": false, "unsent": 0,
        "failures": 0, "failure_counts": {}, "check_counts": {}, "retried_by": [],
        "retryable": {"minions": 0, "may_still_run": 0}, "results": results});
    with(call(), fields)
}
