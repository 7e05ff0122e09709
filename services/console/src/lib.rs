//! The interface for people: pages that are rendered here, and plain modules that keep them alive.
//!
//! A page is a view of `admin`'s operations and holds no rules. A form posts to its own page, which
//! is shown again with what was typed if that fails.

mod assets;
mod fields;
mod pages;
mod painter;
mod routes;
mod serve;
mod shell;
mod show;
mod visit;

pub use crate::{
    assets::PAGE_TYPES,
    painter::PAINTER,
    routes::{paths, register},
};
