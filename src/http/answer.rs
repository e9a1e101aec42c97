//! Sends answers, and bounds the memory of those that are in hand.
//!
//! A large one goes out in pieces, each made only when the client has taken the last. If it cannot
//! be finished, the connection is reset, so that no client takes a part for the whole.

#[cfg(test)]
mod tests;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::http::header;
use axum::response::Response;
use futures_util::stream;
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::ApiError;
use super::connections::Connection;
use super::place::RequestPermit;
use crate::background;
use crate::metrics::METRICS;
use crate::model::{AnswerWriter, Returned, Syntax};

/// An answer of up to this size is written as a whole, and has a `Content-Length`.
pub(super) const WHOLE_BYTES: usize = 1 << 20;
/// An answer that weighs no more is written without a blocking thread.
const LIGHT_BYTES: usize = 256 << 10;
const PIECE_BYTES: usize = 256 << 10;
/// hyper copies what it is given, and keeps that buffer for as long as the connection.
pub(super) const SLICE_BYTES: usize = 64 << 10;
/// How long a client may take over one slice.
const SLICE_WAIT: Duration = Duration::from_secs(60);

/// The body of an answer. An error means that nothing of it is sent.
pub(super) async fn write(
    place: &Arc<RequestPermit>,
    answer: Returned,
    syntax: Syntax,
) -> Result<Body, ApiError> {
    let weight = answer.weight();
    let is_light = weight <= LIGHT_BYTES && !answer.is_lazy();
    let mut writer = AnswerWriter::new(answer, syntax);
    let first = if is_light {
        writer.piece(usize::MAX)?
    } else {
        place.hold_answer(weight)?;
        // An answer that may not be refused starts small when there is no room.
        let enough = if place.has_room_for_answer() { WHOLE_BYTES } else { SLICE_BYTES };
        let first;
        (writer, first) = next_piece(place, writer, enough).await?;
        first
    };
    if writer.is_done() {
        place.hold_answer(first.len())?;
        return Ok(first.into());
    }
    place.hold_answer(weight + first.len())?;
    Ok(in_slices(Arc::clone(place), first.into(), Some((writer, weight))))
}

/// Counts any large answer to a user for as long as it is held, and hands it over in slices.
pub(super) async fn pace(
    place: Arc<RequestPermit>,
    response: Response,
) -> Result<Response, ApiError> {
    let length = response.body().size_hint().exact().and_then(|length| length.try_into().ok());
    let Some(length) = length.filter(|length| *length > SLICE_BYTES && place.is_of_user()) else {
        return Ok(response);
    };
    place.hold_answer(length)?;
    let (mut parts, body) = response.into_parts();
    let bytes = axum::body::to_bytes(body, length).await.map_err(|_| ApiError::crashed())?;
    parts.headers.insert(header::CONTENT_LENGTH, length.into());
    Ok(Response::from_parts(parts, in_slices(place, bytes, None)))
}

async fn next_piece(
    place: &RequestPermit,
    mut writer: AnswerWriter,
    enough: usize,
) -> Result<(AnswerWriter, Vec<u8>), ApiError> {
    let turn = place.turn_to_write().await?;
    let writing = background::blocking(move || {
        let _turn = turn;
        writer.piece(enough).map(|piece| (writer, piece))
    });
    Ok(writing.await?)
}

/// `rest` is the writer of what follows `first`, with its weight.
fn in_slices(place: Arc<RequestPermit>, first: Bytes, rest: Option<(AnswerWriter, usize)>) -> Body {
    let (sender, receiver) = mpsc::channel(1);
    let without_length = rest.is_some().then(|| place.connection());
    background::spawn(async move {
        match feed(&place, &sender, first, rest).await {
            Ok(()) | Err(Stopped::ClientLeft) => {}
            Err(Stopped::ClientStalled) => {
                METRICS.limited.count("slow_readers");
                tracing::info!("a client that does not read its answer is cut off");
                place.connection().evicted.cancel();
            }
            Err(Stopped::Failed(error)) => {
                tracing::warn!(cause = error.message, "an answer is broken off");
            }
        }
    });
    Body::from_stream(stream::try_unfold((receiver, without_length), next_slice))
}

/// `None` stands for the end, so that a task which fails or panics cannot seem to have finished.
type Slice = Option<Bytes>;
type Receiving = (mpsc::Receiver<Slice>, Option<Arc<Connection>>);

async fn next_slice((mut slices, connection): Receiving) -> io::Result<Option<(Bytes, Receiving)>> {
    connection.iter().for_each(|connection| connection.set_mid_answer(true));
    let slice = slices.recv().await.ok_or_else(|| io::Error::other("the answer is broken off"))?;
    connection.iter().for_each(|connection| connection.set_mid_answer(slice.is_some()));
    Ok(slice.map(|slice| (slice, (slices, connection))))
}

enum Stopped {
    ClientLeft,
    ClientStalled,
    Failed(ApiError),
}

async fn feed(
    place: &RequestPermit,
    slices: &mpsc::Sender<Slice>,
    mut piece: Bytes,
    mut rest: Option<(AnswerWriter, usize)>,
) -> Result<(), Stopped> {
    let send = async |slice| {
        let sent = timeout(SLICE_WAIT, slices.send(slice)).await;
        sent.map_err(|_| Stopped::ClientStalled)?.map_err(|_| Stopped::ClientLeft)
    };
    loop {
        while !piece.is_empty() {
            send(Some(piece.split_to(piece.len().min(SLICE_BYTES)))).await?;
        }
        let Some((writer, weight)) = rest.filter(|(writer, _)| !writer.is_done()) else {
            return send(None).await;
        };
        let enough = if place.has_room_for_answer() { PIECE_BYTES } else { SLICE_BYTES };
        let (writer, next) = tokio::select! {
            biased;
            () = slices.closed() => return Err(Stopped::ClientLeft),
            written = next_piece(place, writer, enough) => written.map_err(Stopped::Failed)?,
        };
        place.count_answer(weight + next.len());
        (piece, rest) = (next.into(), Some((writer, weight)));
    }
}
