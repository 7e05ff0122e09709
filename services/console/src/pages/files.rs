//! The files of a task. None is ever shown as a page.

use actix_web::{
    HttpResponse,
    http::header::{Charset, ContentDisposition, ContentType, DispositionParam, ExtendedValue},
};
use base64::{Engine, engine::general_purpose::STANDARD};
use dispatchd_domain::{Chart, Code, Error, File, IMAGE_TYPES, Part, Result, Source};

use crate::{show::csv, visit::Visit};

/// One that came with the answer. A table or a chart is given as its rows.
pub(crate) async fn given(v: &Visit) -> Result<HttpResponse> {
    let files = v.session()?.thread_files(v.segment("id")).await?;
    let file = at(v, &files)?;
    let table = file.widget.as_ref().and_then(|widget| {
        widget.table.clone().or_else(|| widget.chart.as_ref().map(Chart::table))
    });
    let Some(table) = table else { return download(file) };
    let heads = csv::row(table.columns.iter().map(|column| &column.label));
    let rows = [Ok(csv::BOM.to_vec()), heads].into_iter().chain(table.rows.iter().map(csv::row));
    Ok(csv::download(file.name.trim_end_matches(".txt"))
        .body(rows.collect::<Result<Vec<_>>>()?.concat()))
}

/// One that came with the message.
pub(crate) async fn attached(v: &Visit) -> Result<HttpResponse> {
    let (_, task) = v.session()?.thread_task(v.segment("id")).await?;
    match at(v, &task.request.parts)? {
        Part::File { file, .. } => download(file),
        Part::Image { media_type, source: Source::Base64(encoded) }
            if IMAGE_TYPES.contains(&media_type.as_str()) =>
        {
            let bytes = STANDARD.decode(encoded).map_err(|error| {
                Code::Internal.because(format!("The stored image is damaged: {error}"))
            })?;
            Ok(HttpResponse::Ok().content_type(media_type.as_str()).body(bytes))
        }
        Part::Image { .. } | Part::Text(_) | Part::Data(_) => Err(missing()),
    }
}

fn at<'a, T>(v: &Visit, all: &'a [T]) -> Result<&'a T> {
    v.segment("place").parse().ok().and_then(|place: usize| all.get(place)).ok_or_else(missing)
}

fn download(file: &File) -> Result<HttpResponse> {
    let mut disposition =
        ContentDisposition::attachment(file.name.replace(|c: char| !c.is_ascii(), "_"));
    let name = ExtendedValue {
        charset: Charset::Ext("UTF-8".to_owned()),
        language_tag: None,
        value: file.name.clone().into(),
    };
    disposition.parameters.push(DispositionParam::FilenameExt(name));
    Ok(HttpResponse::Ok()
        .content_type(ContentType::octet_stream())
        .insert_header(disposition)
        .body(file.bytes()?))
}

fn missing() -> Error {
    Code::NotFound.because("The task has no such file.")
}
