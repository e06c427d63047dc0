//! The user-facing interface: compiler errors, runtimes, options, codecs, `testing` and the
//! example.

mod broker;
mod codecs;
mod compile_errors;
mod example;
mod first_program;
mod flat_fields;
mod flat_shapes;
mod options;
#[cfg(unix)]
mod process;
mod runtimes;
mod spawning;
mod support;
mod testing;
