//! Where tokens are kept, and where they may go.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::mock::{Mock, ok, reply, run};

fn gateway() -> Mock {
    Mock::new(|request, _| match request.line.as_str() {
        "GET /login-methods" => ok(&json!({"eauth": ["ldap"], "oidc": []})),
        "DELETE /session" => reply(204, "", ""),
        _ => ok(&json!({"token": "s3cret", "user": "ann", "eauth": "ldap", "groups": [],
            "full_rights": false, "expires_at": "2026-12-24T21:02:43Z"})),
    })
}

#[test]
fn a_saved_token_is_private_goes_only_to_its_gateway_and_ends_at_logout() {
    let (own, other) = (gateway(), gateway());
    let saltctl = |line: &str| run(&mut own.bare_command(line), " pass word\r\n");
    assert_eq!(saltctl("whoami").status, 4);
    let login = saltctl(&format!("login {} --user ann --password-stdin --json", own.url));
    assert!(login.status == 0 && !(login.stdout + &login.stderr).contains("s3cret"));
    let sent = own.requests().pop().unwrap().body;
    assert_eq!((&sent["password"], &sent["eauth"]), (&json!(" pass word"), &json!("ldap")));

    let file = own.home.path().join(".config/saltctl/logins.json");
    let mode = |path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(file.as_path()), mode(file.parent().unwrap())), (0o600, 0o700));
    assert_eq!(saltctl("whoami").status, 0);
    assert_eq!(own.requests().pop().unwrap().header("authorization"), Some("Bearer s3cret"));

    assert_eq!(saltctl(&format!("whoami --url {}", other.url)).status, 4);
    assert_eq!(own.run(&format!("whoami --url {}", other.url)).status, 4);
    assert_eq!(run(own.bare_command("whoami").env("SALTGATE_TOKEN", "t"), "").status, 2);
    assert_eq!(other.requests().len(), 0);

    fs::set_permissions(&file, fs::Permissions::from_mode(0o644)).unwrap();
    assert!(saltctl("whoami").stderr.contains("chmod 600"));
    fs::set_permissions(&file, fs::Permissions::from_mode(0o600)).unwrap();

    assert_eq!(saltctl("logout").status, 0);
    assert_eq!(own.requests().pop().unwrap().line, "DELETE /session");
    assert!(!fs::read_to_string(&file).unwrap().contains("s3cret"));
    assert_eq!(saltctl("whoami").status, 4);
}

#[test]
fn a_redirect_is_not_followed() {
    let elsewhere = gateway();
    let mock = Mock::playing([reply(307, &format!("location: {}/\r\n", elsewhere.url), "")]);
    let ran = mock.run("run * f.g");
    assert!(ran.status == 2 && ran.stderr.contains(&elsewhere.url), "{}", ran.stderr);
    assert_eq!(elsewhere.requests().len(), 0);
}
