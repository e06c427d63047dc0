//! The `cuestream` binary, against real servers and running services.

mod connecting;
mod dead_letters;
mod entries;
mod inspection;
mod replays;
mod seeking;
mod support;
mod terminal;
mod trimming;
mod views;
