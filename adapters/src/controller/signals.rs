//! The signals that ask a process to end.

use futures::{Stream, StreamExt, future::pending, stream};
use std::io;

/// Resolves at the `nth` signal after its first poll, which installs the handlers.
pub(super) async fn signal(nth: usize) {
    match signals() {
        Ok(signals) => _ = signals.take(nth).count().await,
        Err(error) => {
            tracing::error!(%error, "signals cannot be listened for, and end the process as usual");
            pending().await
        }
    }
}

#[cfg(unix)]
fn signals() -> io::Result<impl Stream<Item = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(stream::select(
        stream::poll_fn(move |cx| interrupt.poll_recv(cx)),
        stream::poll_fn(move |cx| terminate.poll_recv(cx)),
    ))
}

#[cfg(windows)]
fn signals() -> io::Result<impl Stream<Item = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(stream::poll_fn(move |cx| interrupt.poll_recv(cx)))
}
