//! Single sign-on through the user's browser, which brings a code to a loopback port (RFC 8252).
//!
//! The code is of use only with a secret that never leaves this process but for the gateway.

use std::io::{self, IsTerminal};
use std::net::Ipv4Addr;
use std::process::{Command, Stdio};
use std::time::Duration;

use reqwest::Url;
use saltgate_api::session::{Login, SignOn, SignOnProof, SignOnRequest};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::credentials::variable;
use crate::exit::{Error, Exit, Result};
use crate::gateway::Gateway;
use crate::output::Output;
use crate::prompt;

const TIME_TO_SIGN_ON: Duration = Duration::from_secs(600);
/// Browsers open spare connections and send nothing on them.
const TIME_TO_ASK: Duration = Duration::from_secs(2);
const LONGEST_REQUEST: u64 = 256 << 10;

/// The code is missing if the provider refused.
struct Callback(Option<String>);

pub async fn log_in(gateway: &Gateway<'_>, out: &Output, provider: &str) -> Result<Login> {
    let no_port =
        |error| Error::new(Exit::NotSent, format!("no local port can be opened: {error}"));
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(no_port)?;
    let request = SignOnRequest { port: listener.local_addr().map_err(no_port)?.port() };
    let SignOn { url, state, secret } = gateway.ask(&["oidc", provider, "login"], &request).await?;
    out.note(format!("To log in, open: {url}"));
    open_browser(&url);
    let waiting = async {
        tokio::select! {
            callback = from_browser(&listener, &state) => callback,
            Some(callback) = pasted(out, &state) => callback,
        }
    };
    let refused = |why| Error::new(Exit::Refused, why);
    let Callback(code) = timeout(TIME_TO_SIGN_ON, waiting)
        .await
        .map_err(|_| refused("nobody logged in within 10 minutes"))?;
    let code = code.ok_or_else(|| refused("the identity provider refused the login"))?;
    gateway.ask(&["oidc", provider, "session"], &SignOnProof { state, code, secret }).await
}

fn open_browser(url: &str) {
    let usual = if cfg!(target_os = "macos") { "open" } else { "xdg-open" };
    let program = variable("BROWSER").or_else(|| prompt::is_interactive().then(|| usual.into()));
    // An opener would also take a file, or another program's scheme.
    if let Some(program) =
        program.filter(|_| url.starts_with("https://") || url.starts_with("http://"))
    {
        let mut command = Command::new(program);
        command.arg(url).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
        // The address is on the screen too, so a failure does not matter.
        std::thread::spawn(move || command.status());
    }
}

/// `None` unless this address belongs to our login.
fn read_callback(address: &str, state: &str) -> Option<Callback> {
    let url = Url::parse("http://127.0.0.1").ok()?.join(address.trim()).ok()?;
    let field =
        |name| url.query_pairs().find(|(key, _)| key == name).map(|(_, it)| it.into_owned());
    (field("state")? == state).then(|| Callback(field("code")))
}

async fn from_browser(listener: &TcpListener, state: &str) -> Callback {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => {
                if let Ok(Some(callback)) = timeout(TIME_TO_ASK, answer(stream, state)).await {
                    return callback;
                }
            }
            Err(_) => tokio::time::sleep(TIME_TO_ASK).await,
        }
    }
}

async fn answer(mut stream: TcpStream, state: &str) -> Option<Callback> {
    let mut lines = BufReader::new((&mut stream).take(LONGEST_REQUEST)).lines();
    let first = lines.next_line().await.ok()??;
    // Closing with headers unread would reset the connection.
    while !lines.next_line().await.ok()??.is_empty() {}
    let callback = read_callback(first.split(' ').nth(1)?, state);
    let (status, text) = match callback {
        Some(_) => ("200 OK", "You can close this tab. saltctl shows whether the login worked."),
        None => ("404 Not Found", "This is not the login that saltctl is waiting for."),
    };
    let head = format!("HTTP/1.1 {status}\r\nContent-Type: text/plain\r\nConnection: close\r\n");
    let _ = stream
        .write_all(format!("{head}Content-Length: {}\r\n\r\n{text}", text.len()).as_bytes())
        .await;
    callback
}

/// For a browser on another computer, as over SSH, which cannot reach this one's loopback port.
async fn pasted(out: &Output, state: &str) -> Option<Callback> {
    if !io::stdin().is_terminal() {
        return None;
    }
    out.note("If the browser ends on a page that does not load, paste that page's address here.");
    let (sender, mut lines) = mpsc::channel(1);
    std::thread::spawn(move || {
        io::stdin()
            .lines()
            .map_while(io::Result::ok)
            .try_for_each(|line| sender.blocking_send(line))
    });
    loop {
        match read_callback(&lines.recv().await?, state) {
            Some(callback) => return Some(callback),
            None => out.note("That is not the address of this login."),
        }
    }
}
