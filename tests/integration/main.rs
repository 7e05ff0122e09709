//! Tests of the built program, and of the store's contract. One binary, since each costs a link.
//!
//! Those marked `ignore` need Postgres, NATS or Python, which `tests/run` provides.

#![cfg(test)]

#[macro_use]
mod support;

mod a2a;
mod access;
mod actions;
mod cli;
mod cluster;
mod delegation;
mod docs;
mod durability;
mod layout;
mod models;
mod store;
mod workspace;
