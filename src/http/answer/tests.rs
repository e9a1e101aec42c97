//! The bounds by themselves, on a paused clock. `compat/tests.rs` has them behind the routes.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use axum::http::StatusCode;
use futures_util::{FutureExt, StreamExt};
use serde_json::json;

use super::*;
use crate::http::Limits;
use crate::http::limits::ANSWER_BYTES;
use crate::model::{Identity, Lazy};
use crate::share::Holder;
use crate::testing::pass;

const MB: usize = 1 << 20;

async fn request(limits: &Arc<Limits>, name: &str) -> Arc<RequestPermit> {
    let from = [192, 0, 2, 1].into();
    let (connection, _) = limits.connections.admit(from).now_or_never().unwrap();
    let place = RequestPermit::enter(limits, 4096, connection, from).unwrap();
    let user = Identity { eauth: "pam".into(), name: name.into() };
    Arc::clone(&place).around(async { RequestPermit::charge(&user).unwrap() }).await;
    place
}

fn held(limits: &Limits, name: &str) -> usize {
    limits.answers.held_by(&Holder::named("pam", name))
}

/// 100 MB in 1,000 entries, and how many have been read.
fn fleet() -> (Lazy, Arc<AtomicUsize>) {
    let reads = Arc::new(AtomicUsize::new(0));
    let count = Arc::clone(&reads);
    let lazy = Lazy::by_id((0..1000).map(|id| id.to_string()).collect(), move |_| {
        count.fetch_add(1, Relaxed);
        Ok(Some(Returned::Json("1".repeat(100_000))))
    });
    (lazy, reads)
}

#[tokio::test(start_paused = true)]
async fn unread_answers_fill_one_share_and_leave_room_for_others() {
    let limits = Arc::new(Limits::new(65_536));
    let answer = async |name, answer: Returned| {
        write(&request(&limits, name).await, answer, Syntax::Json).await
    };
    let large = || fleet().0.holding(10 * MB).into();
    let mut unread = Vec::new();
    let refusal = loop {
        match answer("ann", large()).await {
            Ok(body) => unread.push(body),
            Err(refusal) => break refusal,
        }
    };
    assert_eq!((unread.len(), refusal.status), (6, StatusCode::SERVICE_UNAVAILABLE));
    assert!(refusal.message.contains("share of the 96 MiB of memory for answers"));
    assert!(answer("ann", json!("small").into()).await.is_ok());

    // After a job has gone out nothing is refused, and still the others keep their room.
    let acted = request(&limits, "ann").await;
    acted.set_has_acted(true);
    unread.push(write(&acted, fleet().0.holding(500 * MB).into(), Syntax::Json).await.unwrap());
    assert_eq!(held(&limits, "ann"), ANSWER_BYTES / 4 * 3);
    assert!(request(&limits, "ann").await.require_room_for_answer().is_err());
    assert!(answer("bob", large()).await.is_ok());

    drop((unread, acted));
    pass(1).await;
    assert_eq!((held(&limits, "ann"), held(&limits, "bob")), (0, 0));
    assert!(answer("ann", fleet().0.holding(500 * MB).into()).await.is_ok());
}

#[tokio::test(start_paused = true)]
async fn nothing_is_read_ahead_of_the_client_or_after_it_has_left() {
    let limits = Arc::new(Limits::new(65_536));
    let (lazy, reads) = fleet();
    let body = write(&request(&limits, "ann").await, lazy.into(), Syntax::Json).await.unwrap();
    let mut slices = body.into_data_stream();
    for _ in 0..2 * MB / SLICE_BYTES {
        slices.next().await.unwrap().unwrap();
    }
    pass(1).await;
    let while_there = reads.load(Relaxed);
    assert!(while_there < 26 && held(&limits, "ann") > 0, "{while_there}");
    drop(slices);
    pass(1).await;
    assert_eq!((reads.load(Relaxed), held(&limits, "ann")), (while_there, 0));
}

#[tokio::test(start_paused = true)]
async fn a_client_that_does_not_read_is_cut_off_and_its_page_released() {
    let limits = Arc::new(Limits::new(65_536));
    let place = request(&limits, "ann").await;
    let connection = place.connection();
    let response = pace(place, Response::new(vec![b'1'; 16 * MB].into())).await.unwrap();
    assert_eq!(response.headers()[header::CONTENT_LENGTH], (16 * MB).to_string());
    pass(SLICE_WAIT.as_secs() - 1).await;
    assert!(!connection.evicted.is_cancelled() && held(&limits, "ann") > 15 * MB);
    pass(2).await;
    assert!(connection.evicted.is_cancelled() && held(&limits, "ann") == 0);
    assert!(axum::body::to_bytes(response.into_body(), usize::MAX).await.is_err());
}
