//! The signals that request a shutdown.

use std::time::{Duration, Instant};

use cuestream_actors::runtime;
use tokio::sync::mpsc;

use crate::{Error, Result};

/// Signals within this interval of one that counted are ignored. A wrapper process and its
/// supervisor each send one for the same request.
const DEBOUNCE_INTERVAL: Duration = Duration::from_millis(250);

/// Returns a channel that receives a message for each SIGINT or SIGTERM, debounced.
pub(super) async fn listen() -> Result<mpsc::Receiver<()>> {
    let register = async {
        #[cfg(unix)]
        let sources = {
            use tokio::signal::unix::{SignalKind, signal};
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?)
        };
        #[cfg(windows)]
        let sources = (tokio::signal::windows::ctrl_c()?, tokio::signal::windows::ctrl_shutdown()?);

        let ((mut interrupt, mut terminate), (sender, receiver)) = (sources, mpsc::channel(2));
        tokio::spawn(async move {
            let mut last_counted = None::<Instant>;
            loop {
                tokio::select! {
                    _ = interrupt.recv() => {}
                    _ = terminate.recv() => {}
                    () = sender.closed() => return,
                }
                if last_counted.is_none_or(|time| time.elapsed() >= DEBOUNCE_INTERVAL) {
                    last_counted = Some(Instant::now());
                    let _ = sender.try_send(());
                }
            }
        });
        std::io::Result::Ok(receiver)
    };
    let registered = runtime::shared().run(register).await;
    registered.map_err(|error| Error::Invalid(format!("cannot listen for signals: {error}")))
}
