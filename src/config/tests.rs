use std::fs;
use std::path::Path;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{BusAddress, Config, Data};

const API: &str = "rest_cherrypy: {port: 8000, disable_ssl: true}\n";

pub(super) fn read(files: &[(&str, &str)]) -> (Config, Vec<String>) {
    let dir = TempDir::new().unwrap();
    fs::create_dir(dir.path().join("master.d")).unwrap();
    for (name, text) in files {
        fs::write(dir.path().join(name), text).unwrap();
    }
    let (config, problems) = Config::read(&dir.path().join("master"));
    let prefix = format!("{}/", dir.path().display());
    (config, problems.iter().map(|problem| problem.to_string().replace(&prefix, "")).collect())
}

/// A config with these settings, for other modules' tests.
pub(crate) fn config_with(settings: &Value) -> Config {
    let (config, problems) = read(&[("master", &settings.to_string()), ("master.d/api.conf", API)]);
    assert_eq!(problems, [""; 0]);
    config
}

pub(super) fn problems_with(settings: &Value) -> Vec<String> {
    read(&[("master", &settings.to_string()), ("master.d/api.conf", API)]).1
}

#[test]
fn rules_for_anyone_under_a_public_issuer_are_a_mistake() {
    let github = "https://token.actions.githubusercontent.com";
    for (issuer, user, is_refused) in [
        (github, "*", true),
        ("https://GitLab.com:443/", "*", true),
        ("https://accounts.google.com", "*", true),
        ("https://login.microsoftonline.com/consumers/v2.0", "*", true),
        (github, "repo:example/site:ref:refs/heads/main", false),
        (&format!("{github}/example"), "*", false),
        ("https://gitlab.com.example.org", "*", false),
    ] {
        let oidc = json!({"ci": {"issuer": issuer, "audience": "salt"}});
        let settings =
            json!({"external_auth": {"ci": {user: ["test.*"]}}, "saltgate": {"oidc": oidc}});
        let (_, problems) = read(&[("master", &settings.to_string()), ("master.d/api.conf", API)]);
        assert_eq!(problems.len(), usize::from(is_refused), "{issuer} {user}: {problems:?}");
    }
}

#[test]
fn drop_ins_add_up_and_hide_the_main_file() {
    let (config, problems) = read(&[
        (
            "master",
            &format!("{API}external_auth: {{pam: {{main: [a]}}}}\ninclude: extra\ntimeout: 1"),
        ),
        ("master.d/1.conf", "external_auth: {pam: {ann: [a, b]}}\ntimeout: 2"),
        ("master.d/2.conf", "\u{feff}external_auth:\r\n  pam:\r\n    ann: [b, c]\r\n"),
        ("master.d/.hidden.conf", "["),
        ("extra", "timeout: 3"),
    ]);
    assert_eq!(problems, [""; 0]);
    assert_eq!(config.access.backend("pam"), Some(&json!({"ann": ["a", "b", "c"]})));
    assert_eq!(config.master.timeout.as_secs(), 3);
}

#[test]
fn those_who_lose_rules_to_a_drop_in_are_named() {
    let (config, _) = read(&[
        ("master", "external_auth: {pam: {ann: [a, b], bob: [a], ops%: [a]}}"),
        ("master.d/api.conf", &format!("{API}external_auth: {{pam: {{ann: [a], bob: [a, b]}}}}")),
    ]);
    let note = &config.overridden[0];
    assert!(note.contains("drops rules of `ann` (pam), `ops%` (pam);"), "{note}");
}

#[test]
fn root_dir_prefixes_absolute_paths_once() {
    let config = config_with(&json!({
        "root_dir": "/lab", "cachedir": "/c", "pki_dir": "/lab/pki", "sock_dir": "/a/rather/long/path"
    }));
    assert_eq!(config.master.cachedir, Path::new("/lab/c"));
    assert_eq!(config.master.pki_dir, Path::new("/lab/pki"));
    let socket = Path::new("/lab/c/.salt-unix/master_event_pub.ipc");
    assert!(matches!(&config.master.bus_read, BusAddress::Unix(path) if path == socket));
}

#[test]
fn a_cluster_has_its_minion_keys_in_its_own_folder() {
    for (id, folder, expected) in [
        (json!("c"), json!("/shared"), "/shared"),
        (json!("c"), json!(null), "/lab/pki"),
        (json!(null), json!("/shared"), "/lab/pki"),
    ] {
        let settings = json!({
            "root_dir": "/lab", "pki_dir": "/pki", "cluster_id": id, "cluster_pki_dir": folder
        });
        assert_eq!(config_with(&settings).master.minion_keys_dir(), Path::new(expected));
    }
}

#[test]
fn every_mistake_is_named_with_file_line_and_key() {
    let (_, problems) = read(&[
        ("master", "# comment\nret_port: high\n"),
        ("master.d/a.conf", "rest_cherrypy:\n  disable_ssl: true\n  port: 70000\n"),
        ("master.d/b.conf", "saltgate:\n  record_read: true\n"),
        ("master.d/c.conf", "a: 1\na: 2\n"),
        ("master.d/d.conf", "include: d.conf\n"),
    ]);
    assert_eq!(
        problems,
        [
            "master.d/c.conf, line 2: the key `a` appears twice",
            "master.d/d.conf, line 1: `include` leads back to a file that includes this one",
            "master, line 2: `ret_port` must be a port number up to 65535",
            "master.d/a.conf, line 3: `rest_cherrypy.port` must be a port number up to 65535",
            "master.d/b.conf, line 2: `saltgate.record_read` is not a setting; did you mean `record_reads`?",
        ]
    );
}

#[test]
fn only_an_unusual_value_moves_data() {
    let config = config_with(
        &json!({"cache": "localfs", "ext_job_cache": "", "fileserver_backend": ["gitfs"]}),
    );
    assert_eq!(config.master.moved, [(Data::Files, "fileserver_backend")]);
}

#[test]
fn settings_that_salt_reworks_are_reworked_alike() {
    let settings = json!({"id": "m1", "append_domain": "example.org", "hash_type": "SHA512"});
    let master = config_with(&settings).master;
    assert_eq!(
        (master.id.as_deref(), master.hash_type.as_str()),
        (Some("m1.example.org"), "sha512")
    );
    let (_, problems) = read(&[("master", &format!("{API}transport: tcp\nssl: {{keyfile: a}}\n"))]);
    assert!(problems[0].contains("`ssl` needs `certfile`"), "{problems:?}");
    let ssl = json!({"certfile": "both.pem", "ca_certs": "a", "verify_locations": ["b", {"cafile": "c"}]});
    assert_eq!(config_with(&json!({"ssl": ssl})).master.tls, None);
    let tls = config_with(&json!({"transport": "tcp", "ssl": ssl})).master.tls.clone().unwrap();
    assert_eq!(tls.key, tls.certificate);
    assert_eq!(tls.authorities, ["a", "b", "c"].map(Path::new));
}
