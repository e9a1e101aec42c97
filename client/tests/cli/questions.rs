//! What saltctl asks on a terminal.

use std::process::{Command, Stdio};

use serde_json::json;

use crate::mock::{Mock, job, ok, result, run};

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "needs the `script` of util-linux")]
fn a_task_on_everyone_asks_unless_its_minions_were_chosen() {
    let task = json!({"name": "t", "kind": "minion", "function": "f.g", "target": "*", "inputs": [],
        "supports_dry_run": false, "narrow_target": true, "rollout": false, "digest": "d",
        "minions": ["a", "b", "c"], "warnings": []});
    let done = job(&[result("a", "succeeded", true.into())]);
    for (flags, answer, status) in [("", "n\n", 5), (" --minions a,b", "", 0)] {
        let mock = Mock::playing([ok(&task), ok(&done)]);
        let line = format!("'{}' task run t{flags}", env!("CARGO_BIN_EXE_saltctl"));
        // `script` gives it a terminal.
        let mut command = Command::new("script");
        command
            .args(["-qec", line.as_str(), "/dev/null"])
            .env_clear()
            .env("HOME", mock.home.path());
        command.env("SALTGATE_URL", &mock.url).env("SALTGATE_TOKEN", "t0ken");
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let ran = run(&mut command, answer);
        let has_asked = ran.stdout.contains("Run the task t on 3 minions");
        assert_eq!((ran.status, has_asked), (status, status == 5), "{}", ran.stdout);
    }
}
