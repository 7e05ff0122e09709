//! Rows for a spreadsheet.

use actix_web::{HttpResponse, HttpResponseBuilder, http::header::ContentDisposition};
use dispatchd_domain::{Code, Result};

/// By which Excel knows that it is UTF-8.
pub(crate) const BOM: &[u8] = "\u{feff}".as_bytes();

pub(crate) fn download(name: &str) -> HttpResponseBuilder {
    let mut response = HttpResponse::Ok();
    response
        .content_type("text/csv; charset=utf-8")
        .insert_header(ContentDisposition::attachment(format!("{name}.csv")));
    response
}

pub(crate) fn row(cells: impl IntoIterator<Item = impl AsRef<str>>) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut writer = csv::WriterBuilder::new()
        .quote_style(csv::QuoteStyle::Always)
        .terminator(csv::Terminator::CRLF)
        .buffer_capacity(512)
        .from_writer(&mut bytes);
    let written = writer
        .write_record(cells.into_iter().map(|cell| inert(cell.as_ref())))
        .and_then(|()| Ok(writer.flush()?));
    drop(writer);
    written
        .map(|()| bytes)
        .map_err(|error| Code::Internal.because(format!("A row cannot be written: {error}")))
}

/// With an apostrophe before what a spreadsheet would take for a formula.
fn inert(cell: &str) -> String {
    let is_number = cell.parse::<f64>().is_ok_and(f64::is_finite);
    let is_formula = cell.starts_with(['\t', '\r'])
        || cell.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    if is_formula && !is_number { format!("'{cell}") } else { cell.to_owned() }
}
