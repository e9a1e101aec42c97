//! Logging in.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(example = json!({"username": "ann", "password": "secret"}))]
pub struct LoginRequest {
    pub username: String,
    #[schema(format = Password)]
    pub password: Option<String>,
    /// For a back end that takes a token of its own in place of a password.
    #[schema(format = Password)]
    pub token: Option<String>,
    /// The back end in `external_auth`; `pam` unless given.
    pub eauth: Option<String>,
    /// How long the session lasts. It counts only under `token_expire_user_override`.
    pub expires_in_seconds: Option<u32>,
}

/// Who you are, and what you may do.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Session {
    #[schema(example = "ann")]
    pub user: String,
    #[schema(example = "pam")]
    pub eauth: String,
    pub groups: Vec<String>,
    /// Your rules from `external_auth`, as they are written. With an API key that has rules of its
    /// own, what both allow. Null where the master decides.
    #[schema(required, example = json!([{"web*": ["test.*"]}]))]
    pub rules: Option<Vec<Value>>,
    /// `.*` on every minion, `@runner` and `@wheel`, all without conditions.
    pub full_rights: bool,
    /// The id of the API key that stands for you.
    #[schema(required)]
    pub api_key: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct Login {
    /// Send it as `Authorization: Bearer`. It works on salt-api's routes too.
    pub token: String,
    #[serde(flatten)]
    pub session: Session,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct LoginMethods {
    /// The back ends that take a password.
    #[schema(example = json!(["pam"]))]
    pub eauth: Vec<String>,
    pub oidc: Vec<IdentityProvider>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct IdentityProvider {
    /// For `/api/v1/oidc/{name}/login`.
    pub name: String,
    /// For a button.
    pub label: String,
}

/// A single sign-on by a program on the user's own computer.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SignOnRequest {
    /// The program's port. The browser ends up at `http://127.0.0.1:<port>/callback`, with `state`
    /// and `code` in the query. There is no `code` if the provider refused.
    #[schema(minimum = 1024, maximum = 65535)]
    pub port: u16,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct SignOn {
    /// The provider's page, for the browser.
    pub url: String,
    /// Ignore a callback with any other `state`.
    pub state: String,
    /// The code is of use only together with this, so keep it out of the browser.
    pub secret: String,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SignOnProof {
    /// As the browser brought it.
    pub state: String,
    /// As the browser brought it. It works once.
    pub code: String,
    /// From the start of the sign-on.
    #[schema(format = Password)]
    pub secret: String,
}
