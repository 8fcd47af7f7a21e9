//! The signals that ask a process to end.

use futures::{Stream, StreamExt, channel::oneshot, future::pending, stream};
use std::{io, pin::pin};

/// Each resolves at its signal. Only polling the second installs the handlers and listens.
pub(super) fn first_and_second() -> (impl Future<Output = ()>, impl Future<Output = ()>) {
    let (on_first, first) = oneshot::channel::<()>();
    let first = async move {
        if first.await.is_err() {
            pending().await
        }
    };
    let second = async move {
        match signals() {
            Ok(signals) => {
                let mut signals = pin!(signals);
                signals.next().await;
                tracing::info!("shutting down; another signal cancels the reconciles under way");
                on_first.send(()).ok();
                signals.next().await;
            }
            Err(error) => {
                tracing::error!(%error, "signals cannot be listened for, and end the process as usual");
                pending().await
            }
        }
    };
    (first, second)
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
