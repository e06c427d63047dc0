//! The threads that actors run on, and the supervision of an actor.

mod inputs;
mod supervised;
mod thread;

pub(crate) use inputs::*;
pub(crate) use supervised::*;
pub use thread::*;
