//! Prints cuestream's warnings and errors to standard error while there is no tracing subscriber.
//!
//! The global default subscriber can be set only once, and is left to the program. The fallback is
//! the thread-local default of cuestream's own threads, until the program creates a subscriber.

use std::cell::Cell;
use std::fmt::{self, Write as _};
use std::io::Write as _;
use std::sync::{Arc, LazyLock, OnceLock};

use cuestream_actors::runtime::Thread;
use tokio::sync::SetOnce;
use tracing::dispatcher::{self, DefaultGuard};
use tracing::field::Field;
use tracing::level_filters::LevelFilter;
use tracing::subscriber::NoSubscriber;
use tracing::{Dispatch, Event, Level, Metadata, Subscriber, span};

static FALLBACK: OnceLock<Dispatch> = OnceLock::new();
/// Set once the program has created a subscriber of its own.
static DISABLED: SetOnce<()> = SetOnce::const_new();
/// Each `App::run` in progress holds a clone.
static RUN_TOKEN: LazyLock<Arc<()>> = LazyLock::new(Arc::default);

thread_local! {
    static GUARD: Cell<Option<DefaultGuard>> = const { Cell::new(None) };
}

/// Enables the fallback, unless the program has a subscriber or receives events through `log`.
/// It prints until the returned token is dropped.
pub(super) fn enable() -> Arc<()> {
    // With a single dispatcher, tracing would disable a call site for good if a thread without
    // the fallback reached it first.
    static SECOND_DISPATCHER: LazyLock<Dispatch> =
        LazyLock::new(|| Dispatch::new(NoSubscriber::new()));

    let has_subscriber = LevelFilter::current() != LevelFilter::OFF
        || !dispatcher::get_default(Dispatch::is::<NoSubscriber>);
    if !has_subscriber && !is_forwarded_to_logger() {
        LazyLock::force(&SECOND_DISPATCHER);
        FALLBACK.get_or_init(|| Dispatch::new(StderrSubscriber));
    }
    RUN_TOKEN.clone()
}

/// Whether tracing's `log` feature sends events to a logger. Any subscriber would end that.
fn is_forwarded_to_logger() -> bool {
    // A disabled span keeps its metadata only with that feature.
    log::max_level() != log::LevelFilter::Off && tracing::trace_span!("probe").metadata().is_some()
}

/// Makes the fallback the default subscriber of `thread`, if it is enabled.
pub(super) fn install_on(thread: &Thread) {
    let Some(fallback) = FALLBACK.get() else { return };
    thread.spawn(async move || {
        if DISABLED.initialized() || !dispatcher::get_default(Dispatch::is::<NoSubscriber>) {
            return;
        }
        GUARD.set(Some(dispatcher::set_default(fallback)));
        DISABLED.wait().await;
        GUARD.take();
    });
}

struct StderrSubscriber;

impl Subscriber for StderrSubscriber {
    /// tracing calls this on every subscriber whenever another one is created.
    fn max_level_hint(&self) -> Option<LevelFilter> {
        if FALLBACK.get().is_some() {
            let _ = DISABLED.set(());
            // A handler that installs a subscriber may log before it yields.
            let _ = GUARD.try_with(Cell::take);
        }
        Some(LevelFilter::WARN)
    }

    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        let crate_name = metadata.target().split("::").next();
        metadata.is_event()
            && *metadata.level() <= Level::WARN
            && matches!(crate_name, Some("cuestream" | "cuestream_actors"))
    }

    fn event(&self, event: &Event<'_>) {
        if Arc::strong_count(&RUN_TOKEN) == 1 {
            return;
        }
        let (mut message, mut fields) = (String::new(), String::new());
        event.record(&mut |field: &Field, value: &dyn fmt::Debug| {
            let _ = match field.name() {
                "message" => write!(message, "{value:?}"),
                name => write!(fields, " {name}={value:?}"),
            };
        });
        let level = if *event.metadata().level() == Level::ERROR { "error" } else { "warning" };
        let mut line = format!("cuestream: {level}: ");
        for character in message.chars().chain(fields.chars()) {
            match character {
                '"' | '\'' | '\\' => line.push(character),
                _ => line.extend(character.escape_debug()),
            }
        }
        line.push('\n');
        let _ = std::io::stderr().write_all(line.as_bytes());
    }

    // Spans are never enabled.
    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }
    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}
