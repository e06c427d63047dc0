//! Propagates a W3C trace context from a delivery to what it publishes.

use cuestream_actors::Fields;

use crate::codec::entry::{header, with_header};

const PARENT_HEADER: &str = "traceparent";
const STATE_HEADER: &str = "tracestate";

tokio::task_local! {
    /// The fields of the entry that is being handled, if it is part of a trace.
    pub(crate) static CURRENT_PARENT: Fields;
}

#[inline]
pub(crate) fn is_traced(fields: &Fields) -> bool {
    header(fields, PARENT_HEADER).is_some()
}

/// The entry that is being handled, if it is part of a trace.
pub(crate) fn get_current_parent() -> Option<Fields> {
    CURRENT_PARENT.try_with(Clone::clone).ok()
}

/// Copies the trace headers of `parent` to `fields`, unless `fields` have their own.
pub(crate) fn propagate_context(parent: &Fields, fields: &mut Fields) {
    if is_traced(parent) && !is_traced(fields) {
        for name in [PARENT_HEADER, STATE_HEADER] {
            if let Some(value) = header(parent, name) {
                *fields = with_header(fields, name, value);
            }
        }
    }
}
