//! Turning values into what people read. Text is escaped by the templates, and only [`Markup`] is not.

pub(crate) mod call;
pub(crate) mod chart;
pub(crate) mod csv;
mod markdown;
pub(crate) mod pause;
pub(crate) mod turn;
mod words;

use std::fmt;

use askama::{Template, filters::HtmlSafe};
use dispatchd_domain::{Code, Result};

pub(crate) use self::{markdown::markdown, words::*};

#[derive(Clone, PartialEq)]
pub(crate) struct Markup(String);

impl HtmlSafe for Markup {}

impl fmt::Display for Markup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl From<Markup> for actix_web::HttpResponse {
    fn from(Markup(html): Markup) -> Self {
        Self::Ok().content_type(actix_web::http::header::ContentType::html()).body(html)
    }
}

impl Markup {
    pub(crate) fn into_string(self) -> String {
        self.0
    }
}

pub(crate) fn render(template: &impl Template) -> Result<Markup> {
    template
        .render()
        .map(Markup)
        .map_err(|error| Code::Internal.because(format!("The page cannot be written: {error}")))
}
