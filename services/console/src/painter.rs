//! Tables and charts as an MCP App.

use askama::Template;
use dispatchd_gateway::Painter;

use crate::show::{Markup, chart::widget, render};

pub const PAINTER: Painter = Painter {
    page: || render(&View).map(Markup::into_string),
    widget: |shown| widget(shown, "widget", None).map(Markup::into_string),
};

/// A host lets it load nothing, so all is in it.
#[derive(Template)]
#[template(path = "widget_view.html")]
struct View;

impl View {
    const STYLES: [&str; 3] = [
        include_str!("../assets/base.css"),
        include_str!("../assets/console.css"),
        include_str!("../assets/chat.css"),
    ];
    const SCRIPT: &str = include_str!("../inline/widget.js");
}
