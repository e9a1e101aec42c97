//! The master's own settings, with Salt's defaults and derived paths.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::unistd::{Uid, User};
use serde_json::Value;

use super::TransportTls;
use super::section::{self, Section};
use crate::model::{Map, Nodegroups};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Transport {
    ZeroMq,
    Tcp,
}

#[derive(Clone, Debug)]
pub(crate) enum BusAddress {
    Unix(PathBuf),
    Loopback(u16),
}

/// Data that a setting can move out of the master's plain files.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Data {
    Jobs,
    Minions,
    Keys,
    Files,
    Tokens,
    /// Which ids a target can match, apart from the accepted keys.
    Targets,
    Presence,
}

/// Salt's own master cluster. Its peers share their minion keys, and repeat each other's events.
pub(crate) struct Cluster {
    pub id: String,
    pub pki_dir: PathBuf,
}

pub(crate) struct MasterSettings {
    /// Unset where Salt derives it from the host's name.
    pub id: Option<String>,
    pub user: String,
    pub transport: Transport,
    /// Only with `transport: tcp`.
    pub tls: Option<TransportTls>,
    pub address: IpAddr,
    pub ret_port: u16,
    pub publish_port: u16,
    pub bus_read: BusAddress,
    pub bus_write: BusAddress,
    pub root_dir: PathBuf,
    pub cachedir: PathBuf,
    pub pki_dir: PathBuf,
    pub pidfile: PathBuf,
    pub api_logfile: PathBuf,
    pub api_pidfile: PathBuf,
    extension_modules: PathBuf,
    module_dirs: Vec<PathBuf>,
    /// `runner_dirs` and its like, by the kind of module.
    kind_dirs: Vec<(&'static str, Vec<PathBuf>)>,
    pub hash_type: String,
    pub nodegroups: Nodegroups,
    pub order_masters: bool,
    pub cluster: Option<Cluster>,
    pub timeout: Duration,
    pub gather_job_timeout: Duration,
    pub syndic_wait: Duration,
    pub rest_timeout: Duration,
    pub max_event_size: usize,
    pub job_cache: bool,
    pub ext_job_cache: Option<String>,
    pub runner_returns: bool,
    pub store_endtime: bool,
    pub minion_data_cache: bool,
    pub preserve_minion_cache: bool,
    pub rotate_aes_key: bool,
    /// Each kind of data that is not in the usual files, with the setting that says so.
    pub moved: Vec<(Data, &'static str)>,
}

const HASH_TYPES: [&str; 6] = ["md5", "sha1", "sha224", "sha256", "sha384", "sha512"];

impl MasterSettings {
    pub(super) fn read(top: &Section) -> Self {
        let root_dir = top.path("root_dir").unwrap_or("/".into());
        let path = |key, default: &str| top.path(key).unwrap_or(default.into());
        let rooted = |path: PathBuf| match path.starts_with(&root_dir) {
            true => path,
            false => root_dir.join(path.strip_prefix("/").unwrap_or(&path)),
        };
        let cachedir = path("cachedir", "/var/cache/salt/master");
        let mut sock_dir = path("sock_dir", "/var/run/salt/master");
        if sock_dir.as_os_str().len() > cachedir.as_os_str().len() + 10 {
            sock_dir = cachedir.join(".salt-unix");
        }
        let bus_over_tcp = top.choice("ipc_mode", &[("ipc", false), ("tcp", true)]) == Some(true);
        let bus = |file: &str, port_key, port| match bus_over_tcp {
            true => BusAddress::Loopback(top.port(port_key).unwrap_or(port)),
            false => BusAddress::Unix(rooted(sock_dir.join(file))),
        };
        let paths =
            |key| top.texts(key).unwrap_or_default().into_iter().map(PathBuf::from).collect();
        let seconds = |key, default| top.seconds(key).unwrap_or(Duration::from_secs(default));
        let transports = [("zeromq", Transport::ZeroMq), ("tcp", Transport::Tcp)];
        let transport = top.choice("transport", &transports).unwrap_or(Transport::ZeroMq);
        let pki_dir = rooted(path("pki_dir", "/etc/salt/pki/master"));
        Self {
            id: id(top),
            user: top.text("user").unwrap_or_else(own_user),
            transport,
            tls: (transport == Transport::Tcp).then(|| TransportTls::read(top)).flatten(),
            address: top
                .parsed("interface", "an IP address", local_address)
                .unwrap_or(Ipv4Addr::LOCALHOST.into()),
            ret_port: top.port("ret_port").unwrap_or(4506),
            publish_port: top.port("publish_port").unwrap_or(4505),
            bus_read: bus("master_event_pub.ipc", "tcp_master_pub_port", 4512),
            bus_write: bus("master_event_pull.ipc", "tcp_master_pull_port", 4513),
            pidfile: rooted(path("pidfile", "/var/run/salt-master.pid")),
            api_logfile: rooted(path("api_logfile", "/var/log/salt/api")),
            api_pidfile: rooted(path("api_pidfile", "/var/run/salt-api.pid")),
            extension_modules: rooted(path("extension_modules", "/var/cache/salt/master/extmods")),
            module_dirs: paths("module_dirs"),
            kind_dirs: vec![
                ("runners", paths("runner_dirs")),
                ("wheel", paths("wheel_dirs")),
                ("auth", paths("auth_dirs")),
                ("returners", paths("returner_dirs")),
            ],
            cachedir: rooted(cachedir),
            hash_type: top
                .parsed("hash_type", &format!("one of {}", HASH_TYPES.join(", ")), |given| {
                    HASH_TYPES.into_iter().find(|name| {
                        given.as_str().is_some_and(|text| text.eq_ignore_ascii_case(name))
                    })
                })
                .unwrap_or("sha256")
                .into(),
            nodegroups: top
                .parsed("nodegroups", "a map of names to targets", nodegroups)
                .unwrap_or_default(),
            order_masters: top.flag("order_masters").unwrap_or(false),
            cluster: cluster(top, &pki_dir),
            timeout: seconds("timeout", 5),
            gather_job_timeout: seconds("gather_job_timeout", 10),
            syndic_wait: seconds("syndic_wait", 5),
            rest_timeout: seconds("rest_timeout", 300),
            max_event_size: top.count("max_event_size").unwrap_or(1 << 20),
            job_cache: top.flag("job_cache").unwrap_or(true),
            ext_job_cache: top.is_set("ext_job_cache").then(|| top.text("ext_job_cache")).flatten(),
            runner_returns: top.flag("runner_returns").unwrap_or(true),
            store_endtime: top.flag("job_cache_store_endtime").unwrap_or(false),
            minion_data_cache: top.flag("minion_data_cache").unwrap_or(true),
            preserve_minion_cache: top.flag("preserve_minion_cache").unwrap_or(false),
            rotate_aes_key: top.flag("rotate_aes_key").unwrap_or(true),
            moved: moved(top),
            pki_dir,
            root_dir,
        }
    }

    /// The folder that holds `minions`, `minions_pre` and the like.
    pub fn minion_keys_dir(&self) -> &Path {
        self.cluster.as_ref().map_or(&self.pki_dir, |cluster| &cluster.pki_dir)
    }

    /// The setting that has moved this data, if one has. Any files that remain are then stale.
    pub fn moved_by(&self, data: Data) -> Option<&'static str> {
        self.moved.iter().find(|(kind, _)| *kind == data).map(|(_, setting)| *setting)
    }

    pub fn keeps_minion_data_in_files(&self) -> bool {
        self.minion_data_cache && !self.has_other_cache()
    }

    /// Whether Salt's cache has another driver than plain files.
    pub fn has_other_cache(&self) -> bool {
        self.moved_by(Data::Minions).is_some()
    }

    /// The setting that keeps the gateway from matching targets by the master's files, if there is
    /// one.
    pub fn hinders_matching(&self, reads_data: bool) -> Option<&'static str> {
        (self.moved_by(Data::Keys).or(self.moved_by(Data::Targets)))
            .or(self.moved_by(Data::Minions).filter(|_| reads_data))
    }

    /// A site's own module of this kind (`runners`, `wheel`, `auth`, `returners`) and name.
    pub fn site_module(&self, kind: &str, name: &str) -> Option<PathBuf> {
        let own = self
            .kind_dirs
            .iter()
            .filter(|(own, _)| *own == kind)
            .flat_map(|(_, dirs)| dirs.clone());
        let shared = (self.module_dirs.iter())
            .flat_map(|dir| [dir.join(kind), dir.join(format!("_{kind}"))])
            .chain([self.extension_modules.join(kind), self.cachedir.join("extmods").join(kind)]);
        let spellings =
            |dir: &Path| [dir.join(format!("{name}.py")), dir.join(name).join("__init__.py")];
        // Every call asks, and most of these folders do not exist.
        let folders = own.chain(shared).filter(|dir| dir.exists());
        folders.flat_map(|dir| spellings(&dir)).find(|file| file.exists())
    }
}

fn id(top: &Section) -> Option<String> {
    let id = top.text("id").filter(|id| !id.is_empty())?;
    let domain =
        top.text("append_domain").filter(|domain| !id.ends_with(domain) && !id.ends_with('.'));
    Some(domain.map_or(id.clone(), |domain| format!("{id}.{domain}")))
}

fn cluster(top: &Section, pki_dir: &Path) -> Option<Cluster> {
    let id = top.is_set("cluster_id").then(|| top.text("cluster_id"))??;
    // Salt puts no `root_dir` before this one.
    let shared = top.is_set("cluster_pki_dir").then(|| top.path("cluster_pki_dir")).flatten();
    Some(Cluster { id, pki_dir: shared.unwrap_or_else(|| pki_dir.into()) })
}

fn own_user() -> String {
    User::from_uid(Uid::effective()).ok().flatten().map_or("root".into(), |user| user.name)
}

fn local_address(value: &Value) -> Option<IpAddr> {
    let text = value.as_str()?.trim_matches(['[', ']']);
    let address = text.parse().ok().or_else(|| dns_lookup::lookup_host(text).ok()?.next())?;
    Some(match address {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        other => other,
    })
}

fn nodegroups(value: &Value) -> Option<Nodegroups> {
    let maps: Vec<&Map> = match value {
        Value::Array(list) => list.iter().map(Value::as_object).collect::<Option<_>>()?,
        single => vec![single.as_object()?],
    };
    // Salt reads a group of another shape as unknown, and so do we.
    let words = |group: &Value| match group {
        Value::String(text) => Some(text.split_whitespace().map(String::from).collect()),
        list => section::texts(list),
    };
    let groups =
        maps.into_iter().flatten().filter_map(|(name, group)| Some((name.clone(), words(group)?)));
    Some(Nodegroups(groups.collect()))
}

fn moved(top: &Section) -> Vec<(Data, &'static str)> {
    let usual: [(Data, &'static str, Value); 14] = [
        (Data::Jobs, "master_job_cache", "local_cache".into()),
        (Data::Jobs, "ext_job_cache", Value::Null),
        (Data::Minions, "cache", "localfs".into()),
        (Data::Minions, "pillar.cache_driver", "localfs".into()),
        (Data::Keys, "keys.cache_driver", "localfs_key".into()),
        (Data::Files, "fileserver_backend", ["roots"].into()),
        (Data::Tokens, "eauth_tokens", "localfs".into()),
        (Data::Tokens, "eauth_tokens.cache_driver", "localfs".into()),
        (Data::Tokens, "cache", "localfs".into()),
        (Data::Targets, "enable_ssh_minions", Value::Null),
        (Data::Presence, "enable_ssh_minions", Value::Null),
        (Data::Presence, "cluster_id", Value::Null),
        (Data::Presence, "con_cache", Value::Null),
        (Data::Presence, "detect_remote_minions", Value::Null),
    ];
    let differs = |key, usual: &Value| top.is_set(key) && top.value(key) != Some(usual);
    usual
        .iter()
        .filter(|(_, key, usual)| differs(key, usual))
        .map(|(data, key, _)| (*data, *key))
        .collect()
}
