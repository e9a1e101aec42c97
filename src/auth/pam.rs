//! Password checks through the host's PAM stack. All that knows `nonstick` is here.

use std::collections::HashMap;
use std::ffi::{CString, OsStr, OsString};
use std::net::IpAddr;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use nix::unistd::{Group, User, getgrouplist};
use nonstick::items::ItemsMut;
use nonstick::{AuthnFlags, ConversationAdapter, PamShared, Transaction, TransactionBuilder};
use secrecy::{ExposeSecret, SecretString};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::AuthError;

/// A wrong password holds its thread for seconds, so no one address may take all of them.
const CHECKS: usize = 64;
const CHECKS_PER_ADDRESS: usize = 16;
const PATIENCE: Duration = Duration::from_secs(60);
/// PAM's own limit on an answer.
const LONGEST_FIELD: usize = 512;

pub(super) struct Pam {
    service: String,
    checks: Arc<Semaphore>,
    by_address: Mutex<HashMap<IpAddr, Arc<Semaphore>>>,
}

impl Pam {
    pub fn new(service: &str) -> Self {
        Self {
            service: service.into(),
            checks: Semaphore::new(CHECKS).into(),
            by_address: Mutex::default(),
        }
    }

    /// Checks the password, then the account, and returns the user's groups.
    pub async fn check(
        &self,
        user: &str,
        password: SecretString,
        from: IpAddr,
    ) -> Result<Vec<String>, AuthError> {
        // nonstick panics on a NUL, and C would stop reading there.
        let is_usable =
            |text: &str| (1..=LONGEST_FIELD).contains(&text.len()) && !text.contains('\0');
        if !is_usable(user) || !is_usable(password.expose_secret()) {
            return Err(AuthError::Refused);
        }
        let (service, answers) = (self.service.clone(), Answers { user: user.into(), password });
        let checking = async {
            let own_turn = self.turns_of(from).acquire_owned().await.ok()?;
            let turn = Arc::clone(&self.checks).acquire_owned().await.ok()?;
            // The turns go with the thread: a PAM call cannot be cancelled.
            let thread = tokio::task::spawn_blocking(move || {
                let _turns = (own_turn, turn);
                let user = answers.user.clone();
                converse(&service, answers, from).map(|()| groups(&user))
            });
            thread.await.ok()
        };
        timeout(PATIENCE, checking).await.ok().flatten().ok_or(AuthError::Busy)?.map_err(|cause| {
            tracing::debug!(%cause, "PAM refused a login");
            AuthError::Refused
        })
    }

    fn turns_of(&self, address: IpAddr) -> Arc<Semaphore> {
        let mut known = self.by_address.lock().unwrap_or_else(PoisonError::into_inner);
        known.retain(|_, turns| Arc::strong_count(turns) > 1);
        Arc::clone(
            known.entry(address).or_insert_with(|| Semaphore::new(CHECKS_PER_ADDRESS).into()),
        )
    }
}

fn converse(service: &str, answers: Answers, from: IpAddr) -> nonstick::Result<()> {
    let builder = TransactionBuilder::new_with_service(service).username(&answers.user);
    let mut transaction = builder.build(answers.into_conversation())?;
    transaction.items_mut().set_remote_host(Some(from.to_string().as_ref()))?;
    transaction.authenticate(AuthnFlags::DISALLOW_NULL_AUTHTOK)?;
    transaction.account_management(AuthnFlags::DISALLOW_NULL_AUTHTOK)
}

struct Answers {
    user: String,
    password: SecretString,
}

impl ConversationAdapter for Answers {
    fn prompt(&self, _: impl AsRef<OsStr>) -> nonstick::Result<OsString> {
        Ok((&self.user).into())
    }

    fn masked_prompt(&self, _: impl AsRef<OsStr>) -> nonstick::Result<OsString> {
        Ok(self.password.expose_secret().into())
    }

    fn error_msg(&self, _: impl AsRef<OsStr>) {}

    fn info_msg(&self, _: impl AsRef<OsStr>) {}
}

/// The primary and supplementary groups; none for a user that only PAM knows.
fn groups(user: &str) -> Vec<String> {
    let ids = || getgrouplist(&CString::new(user).ok()?, User::from_name(user).ok()??.gid).ok();
    let groups = ids().into_iter().flatten().filter_map(|id| Group::from_gid(id).ok()?);
    let mut names: Vec<_> = groups.map(|group| group.name).collect();
    names.sort();
    names.dedup();
    names
}

/// Why pam_unix cannot check passwords for this process, and the remedy.
pub(crate) fn shadow_problem() -> Option<(&'static str, &'static str)> {
    let denied = std::fs::File::open("/etc/shadow")
        .is_err_and(|error| error.kind() == std::io::ErrorKind::PermissionDenied);
    denied.then_some((
        "this process cannot read /etc/shadow, so pam_unix will refuse every other user's password",
        "run saltgate as root, or add its account to the group `shadow` \
         (`SupplementaryGroups=shadow` in its systemd unit)",
    ))
}
