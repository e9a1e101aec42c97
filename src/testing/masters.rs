//! What tests of several masters need beyond [`Site::beside`].

use std::net::{Ipv4Addr, SocketAddr};

use saltgate_api::masters::MasterChoice;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpSocket, TcpStream};

use super::Site;
use crate::auth::Principal;
use crate::model::Target;
use crate::registry::Views;

/// A master's publish port on loopback. The gateway tells who is connected by the kernel's sockets.
pub(crate) struct PublishPort(TcpListener);

impl PublishPort {
    pub async fn open() -> Self {
        Self(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap())
    }

    /// The master's settings.
    pub fn settings(&self) -> Value {
        json!({"publish_port": self.0.local_addr().unwrap().port()})
    }

    /// The connection of the minion with the address `127.0.1.<number>`, until it is dropped.
    pub async fn connect(&self, number: u8) -> TcpStream {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(SocketAddr::from(([127, 0, 1, number], 0))).unwrap();
        socket.connect(self.0.local_addr().unwrap()).await.unwrap()
    }
}

/// Has each gateway store what its master's files show now, and read what the others have stored.
pub(crate) async fn exchange(sites: &[&Site]) {
    for site in sites.iter().chain(sites) {
        site.gateway.registry.beat().await.unwrap();
    }
}

/// Settings under which `bob` has these rules, and `ann` may do anything, with minion keys too.
pub(crate) fn with_bobs_rules(rules: Value) -> Value {
    json!({
        "netapi_enable_clients": ["local", "runner", "wheel"],
        "external_auth": {"auto": {"ann": [".*", "@runner", "@wheel"], "bob": rules}},
    })
}

/// As in a query: `all`, or names joined by commas.
pub(crate) fn choice(names: &str) -> MasterChoice {
    MasterChoice::from_query(vec![names.into()]).unwrap()
}

impl Site {
    pub async fn views(&self, who: &Principal, names: &str, target: Option<&Target>) -> Views {
        self.gateway.registry.views(who, &choice(names), target).await.unwrap()
    }

    /// The path of a minion key, as in `minions_pre/web1`.
    pub fn key_file(&self, path: &str) -> std::path::PathBuf {
        self.config.master.pki_dir.join(path)
    }
}
