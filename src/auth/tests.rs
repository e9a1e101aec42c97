//! What a master has issued at a login counts on no other.

use serde_json::{Value, json};

use super::login::NewSession;
use super::{AuthError, Rights};
use crate::model::Origin;
use crate::store::{self, SessionRow};
use crate::testing::{Site, pass, user};

fn keeping() -> Value {
    json!({"keep_acl_in_token": true})
}

/// Logs `name` in with full rights as kept rules, and a Salt token.
async fn log_in(site: &Site, name: &str) -> SessionRow {
    let now = store::now();
    let new = NewSession {
        actor: user(name).actor(),
        groups: Vec::new(),
        kept_rules: Some(json!([".*"])),
        salt_token: Some(String::from("0123456789abcdef").into()),
        times: (now, now + 600.0),
        proved_at: now,
    };
    site.gateway.auth.start_session(new).await.unwrap();
    site.store().sessions(Some(name), None, None, 1).await.unwrap().remove(0)
}

async fn rights(site: &Site, row: &SessionRow) -> &'static str {
    let session = site.gateway.auth.session_from(row.clone(), &Origin::default()).await;
    match session.map(|session| session.principal.rights) {
        Ok(Rights::Rules { kept: true, .. }) => "kept",
        Ok(Rights::Rules { kept: false, .. }) => "configured",
        Ok(Rights::Master(_)) => "token",
        Err(AuthError::BadToken) => "none",
        Err(error) => panic!("{error}"),
    }
}

#[tokio::test(start_paused = true)]
async fn kept_rules_and_a_salt_token_count_only_on_the_master_that_issued_them() {
    let a = Site::named("a", &["web1"], keeping()).await;
    let (bob, cy) = (log_in(&a, "bob").await, log_in(&a, "cy").await);
    let of_first_release = SessionRow { rules_master: None, ..bob.clone() };
    assert_eq!(rights(&a, &of_first_release).await, "kept");

    let b = a.beside("b", &["web2"], keeping()).await;
    pass(11).await;
    assert_eq!([rights(&a, &bob).await, rights(&b, &bob).await], ["kept", "configured"]);
    assert_eq!([rights(&a, &cy).await, rights(&b, &cy).await], ["kept", "none"]);
    for site in [&a, &b] {
        assert_eq!(rights(site, &of_first_release).await, "configured");
        site.reconfigure(json!({"external_auth": {"auto": "sdb://rules/auto"}})).await;
    }
    assert_eq!([rights(&a, &bob).await, rights(&b, &bob).await], ["token", "none"]);
}
