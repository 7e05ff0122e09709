//! A module for each page. `show` answers GET, and `act` takes its forms.

pub(crate) mod account;
pub(crate) mod app;
pub(crate) mod approvals;
pub(crate) mod audit;
pub(crate) mod channels;
pub(crate) mod chat;
pub(crate) mod connect;
pub(crate) mod connections;
pub(crate) mod consent;
pub(crate) mod device;
pub(crate) mod editor;
pub(crate) mod files;
pub(crate) mod jobs;
pub(crate) mod join;
pub(crate) mod nodes;
pub(crate) mod people;
pub(crate) mod secrets;
pub(crate) mod sign_in;
pub(crate) mod spend;
pub(crate) mod stream;
pub(crate) mod task;
pub(crate) mod threads;
pub(crate) mod workspace;
