//! One gateway's connection to the fake master.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::{FakeMaster, PublishFault, mark_of};
use crate::salt::wire::channel::check_deadline;
use crate::salt::wire::pack;
use crate::salt::{BusItem, MasterPort, RequestError};
use crate::share::Holder;

#[derive(Clone)]
pub(crate) struct FakeLink {
    master: Arc<FakeMaster>,
    is_cut: watch::Sender<bool>,
}

impl FakeLink {
    pub fn new(master: &Arc<FakeMaster>) -> Self {
        Self { master: Arc::clone(master), is_cut: watch::Sender::new(false) }
    }

    /// While it is cut, the master and its minions go on without this gateway.
    pub fn set_cut(&self, is_cut: bool) {
        self.is_cut.send_replace(is_cut);
    }

    fn check(&self) -> Result<(), RequestError> {
        match *self.is_cut.borrow() || !*self.master.is_up.borrow() {
            true => Err(RequestError::NotSent("nothing answers".into())),
            false => Ok(()),
        }
    }
}

impl MasterPort for FakeLink {
    fn connect<'a>(
        &'a self,
        _stamp: String,
        deliver: &'a mut (dyn FnMut(BusItem) + Send),
        on_ready: BoxFuture<'a, io::Result<()>>,
    ) -> BoxFuture<'a, io::Error> {
        Box::pin(async move {
            let mut is_cut = self.is_cut.subscribe();
            let mut is_up = self.master.is_up.subscribe();
            if let Err(error) = self.check() {
                return io::Error::other(error);
            }
            let mut bus = self.master.bus.subscribe();
            deliver(BusItem::Connected);
            let reading = async {
                on_ready.await.unwrap();
                loop {
                    let (tag, data) = bus.recv().await.unwrap();
                    deliver(BusItem::Event { tag, data });
                }
            };
            tokio::select! {
                biased;
                _ = is_cut.wait_for(|is_cut| *is_cut) => {}
                _ = is_up.wait_for(|is_up| !is_up) => {}
                () = reading => {}
            }
            io::Error::other("it closed its event bus")
        })
    }

    fn request<'a>(
        &'a self,
        _holder: &'a Holder,
        load: &'a Value,
        send_by: Option<Instant>,
        time_limit: Duration,
        disconnected: BoxFuture<'a, ()>,
    ) -> BoxFuture<'a, Result<Value, RequestError>> {
        Box::pin(async move {
            self.check()?;
            assert_eq!(load["cmd"], "publish", "the fake takes only publishes");
            let fault = self.master.faults.lock().remove(mark_of(load));
            if let Some(PublishFault::Queued { seconds }) = fault {
                sleep(Duration::from_secs(seconds)).await;
            }
            check_deadline(send_by)?;
            match fault {
                None | Some(PublishFault::Queued { .. }) => return Ok(self.master.publish(load)),
                Some(PublishFault::Rejected) => return Ok(json!({"error": {"message": "no"}})),
                Some(PublishFault::ReplyLost) => drop(self.master.publish(load)),
                Some(PublishFault::RequestLost) => {}
            }
            let _ = timeout(time_limit, disconnected).await;
            Err(RequestError::NoReply("the master did not reply".into()))
        })
    }

    fn fire<'a>(
        &'a self,
        tag: &'a str,
        packed: &'a [u8],
    ) -> BoxFuture<'a, Result<(), RequestError>> {
        Box::pin(async move {
            self.check()?;
            self.master.fire(tag.into(), pack::decode(packed).unwrap());
            Ok(())
        })
    }
}
