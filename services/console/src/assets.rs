//! The styles, modules and icons, which are part of the program.

use actix_web::{HttpRequest, HttpResponse, http::header};
use dispatchd_domain::Code;
use dispatchd_gateway::{Refusal, header as header_of};
use rust_embed::Embed;

/// The types of `/assets/page.js`, for editors.
pub const PAGE_TYPES: &str = include_str!("../assets/page.d.ts");

#[derive(Embed)]
#[folder = "assets"]
struct Assets;

pub(crate) async fn get(request: HttpRequest) -> Result<HttpResponse, Refusal> {
    let name = request.match_info().query("name");
    let asset =
        Assets::get(name).ok_or_else(|| Code::NotFound.because("There is no such asset."))?;
    let tag = format!("\"{}\"", hex::encode(&asset.metadata.sha256_hash()[..8]));
    // A proxy that compresses makes the tag a weak one.
    let is_known = header_of(&request, "if-none-match").is_some_and(|known| known.contains(&tag));
    let mut response = if is_known { HttpResponse::NotModified() } else { HttpResponse::Ok() };
    response
        .insert_header((header::ETAG, tag))
        .insert_header((header::CACHE_CONTROL, "no-cache"))
        .insert_header((header::X_CONTENT_TYPE_OPTIONS, "nosniff"));
    Ok(if is_known {
        response.finish()
    } else {
        response.content_type(media_type(name)).body(asset.data.into_owned())
    })
}

pub(crate) fn media_type(name: &str) -> String {
    match mime_guess::from_path(name).first_or_octet_stream() {
        _ if name.ends_with(".d.ts") => "text/plain; charset=utf-8".to_owned(),
        text if text.type_() == mime_guess::mime::TEXT => format!("{text}; charset=utf-8"),
        other => other.to_string(),
    }
}
