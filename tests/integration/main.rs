//! Tests of the built program, and of the store's contract. One binary, since each costs a link.
//!
//! Those marked `ignore` need Postgres, NATS, mail servers, Python, bubblewrap, Chromium or grpcurl, which `tests/run` provides.

#![cfg(test)]

#[macro_use]
mod support;

mod a2a;
mod a2a_bindings;
mod a2a_sdks;
mod access;
mod actions;
mod approvals;
mod audit;
mod authorization;
mod backup;
mod brokering;
mod browser;
mod budgets;
mod channel_admin;
mod channel_buttons;
mod channel_faults;
mod channel_sdks;
mod channels;
mod chaos;
mod chat;
mod cli;
mod cluster;
mod code_mode;
mod connect;
mod connections;
mod console;
mod control;
mod delegation;
mod docs;
mod durability;
mod evals;
mod event_jobs;
mod events;
mod faults;
mod fsync;
mod identity;
mod jobs;
mod layout;
mod live;
mod long_conversations;
mod mail;
mod master_key;
mod mcp_client;
mod mcp_sdks;
mod mcp_server;
mod messages;
mod models;
mod oauth_server;
mod oidc;
mod overload;
mod push;
mod remote_agents;
mod remote_faults;
mod resources;
mod retention;
mod roles;
mod sandbox;
mod sandbox_files;
mod sandbox_limits;
mod scripts;
mod secrets;
mod secure_links;
mod sign_in;
mod sign_in_providers;
mod slack;
mod sql_tools;
mod stopping;
mod store;
mod tasks;
mod teams;
mod telegram;
mod telemetry;
mod web;
mod widgets;
mod workspace;
