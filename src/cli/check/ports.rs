//! Each port: its address, its certificate, its files and its settings.

use std::io;
use std::net::ToSocketAddrs;
use std::time::{Duration, SystemTime};

use nix::unistd::AccessFlags;
use socket2::{Domain, Socket, Type};

use super::Report;
use crate::cli::{Options, serve};
use crate::config::{Config, Listener, TlsFiles};
use crate::http::tls;

const EXPIRES_SOON: Duration = Duration::from_secs(14 * 86_400);

pub(super) fn check(report: &mut Report, options: &Options, config: &Config) {
    let listeners = serve::listeners(options, config).unwrap_or_else(|error| {
        report.problem(error, "give --listen once for each section that is to be served");
        config.listeners.clone()
    });
    for listener in &listeners {
        let section = listener.flavor.section();
        address(report, listener);
        match &listener.tls {
            Some(files) => certificate(report, files),
            None => report.note(format!("`{section}` has no TLS: passwords travel in the clear")),
        }
        let served = [
            ("app", &listener.app),
            ("static", &listener.static_dir),
            ("favicon", &listener.favicon),
        ];
        for (key, path) in served.into_iter().filter_map(|(key, path)| Some((key, path.as_ref()?)))
        {
            let remedy = "correct the path, or remove the setting";
            report.needs(&format!("`{section}.{key}`"), path, AccessFlags::R_OK, remedy);
        }
        listener.ignored_settings().for_each(|sentence| report.note(sentence));
    }
}

/// Checks that the address can be bound. It does not listen, so no client can connect.
fn address(report: &mut Report, listener: &Listener) {
    let bind = || {
        let address = listener.address().to_socket_addrs()?.next();
        let address = address.ok_or(io::ErrorKind::AddrNotAvailable)?;
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        socket.bind(&address.into())
    };
    let place = format!("{}:{}", listener.host, listener.port);
    match bind() {
        Ok(()) => report.ok(format!("`{}` can be served at {place}", listener.flavor.section())),
        // Most often by salt-api, or by the saltgate whose next config this is.
        Err(error) if error.kind() == io::ErrorKind::AddrInUse => report.note(format!(
            "{place} is in use, as it is while salt-api or saltgate runs; a second server needs --listen"
        )),
        Err(error) => report.problem(
            format!("cannot listen on {place}: {error}"),
            "name an address of this host; a port below 1024 needs root",
        ),
    }
}

fn certificate(report: &mut Report, files: &TlsFiles) {
    // The config's own report names a file that cannot be opened.
    let named = [Some(&files.certificate), Some(&files.key), files.chain.as_ref()];
    if named.into_iter().flatten().any(|file| std::fs::File::open(file).is_err()) {
        return;
    }
    if let Err(error) = tls::acceptor(files) {
        let remedy = "name a PEM certificate and its private key, without a passphrase: RSA of at least 2048 bits, ECDSA or Ed25519";
        report.problem(error, remedy);
    }
    let Some((from, until)) = tls::validity(files) else { return };
    let name = format!("the certificate {}", files.certificate.display());
    let now = SystemTime::now();
    let day = |time| jiff::Timestamp::try_from(time).unwrap_or(jiff::Timestamp::MAX).strftime("%F");
    if until < now {
        report.problem(
            format!("{name} expired on {}", day(until)),
            "renew it; saltgate picks up the new files",
        );
    } else if from > now {
        let what = format!("{name} is not valid before {}", day(from));
        report.problem(what, "set this host's clock, or have it issued again");
    } else if until < now + EXPIRES_SOON {
        report.note(format!("{name} expires soon, on {}", day(until)));
    } else {
        report.ok(format!("{name} is valid until {}", day(until)));
    }
}
