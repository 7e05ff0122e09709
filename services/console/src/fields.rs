//! The fields of a query or of a form.

use std::{convert::Infallible, str::FromStr};

use actix_web::{HttpRequest, web::Payload};
use dispatchd_domain::{Code, Error, Part, Result, abridge, plain_media_type};
use dispatchd_gateway::{bounded, header};
use futures::stream;

const MOST_FIELDS: usize = 100;

#[derive(Clone, Default)]
pub(crate) struct Fields {
    pairs: Vec<(String, String)>,
    pub(crate) files: Vec<Part>,
}

impl Fields {
    pub(crate) fn of_query(query: &[u8]) -> Self {
        Self {
            pairs: form_urlencoded::parse(query)
                .take(MOST_FIELDS)
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
            files: Vec::new(),
        }
    }

    pub(crate) async fn of_body(
        request: &HttpRequest,
        payload: Payload,
        limit: (usize, &str),
    ) -> Result<Self> {
        let body = bounded(request, payload, limit).await?;
        let Ok(boundary) =
            multer::parse_boundary(header(request, "content-type").unwrap_or_default())
        else {
            return Ok(Self::of_query(&body));
        };
        let unreadable = |error: multer::Error| {
            Code::InvalidInput.because(format!("The form cannot be read: {error}."))
        };
        let (mut form, mut fields) = (
            multer::Multipart::new(stream::iter([Ok::<_, Infallible>(body)]), boundary),
            Self::default(),
        );
        while let Some(field) = form.next_field().await.map_err(unreadable)? {
            if field.index() >= MOST_FIELDS {
                return Err(Code::TooLarge
                    .because(format!("A form may have {MOST_FIELDS} fields and files.")));
            }
            match field.file_name().map(str::to_owned) {
                None => fields.pairs.push((
                    field.name().unwrap_or_default().to_owned(),
                    field.text().await.map_err(unreadable)?,
                )),
                // What a browser sends when no file is chosen.
                Some(name) if name.is_empty() => {}
                Some(name) => {
                    // Browsers go by what is installed: with Excel, a CSV file is one of its own.
                    let guessed = mime_guess::from_path(&name)
                        .first_raw()
                        .filter(|kind| Part::can_hold(kind));
                    let media_type = plain_media_type(
                        guessed.or(field.content_type().map(AsRef::as_ref)).unwrap_or_default(),
                    );
                    fields.files.extend(Part::of_file(
                        Some(&name),
                        media_type,
                        field.bytes().await.map_err(unreadable)?.into(),
                    ));
                }
            }
        }
        Ok(fields)
    }

    /// As it was sent, and empty if it was not.
    pub(crate) fn raw(&self, name: &str) -> &str {
        self.pairs.iter().find(|(key, _)| key == name).map_or("", |(_, value)| value)
    }

    pub(crate) fn text(&self, name: &str) -> &str {
        self.raw(name).trim()
    }

    pub(crate) fn given(&self, name: &str) -> Option<&str> {
        Some(self.text(name)).filter(|text| !text.is_empty())
    }

    pub(crate) fn all(&self, name: &str) -> Vec<String> {
        self.pairs.iter().filter(|(key, _)| key == name).map(|(_, value)| value.clone()).collect()
    }

    pub(crate) fn has(&self, name: &str, value: &str) -> bool {
        self.pairs().any(|pair| pair == (name, value))
    }

    pub(crate) fn parsed<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        self.given(name).map(|text| text.parse().map_err(|_| self.wrong(name))).transpose()
    }

    pub(crate) fn wrong(&self, name: &str) -> Error {
        Code::InvalidInput.because(format!(
            "{:?} is not a value that `{name}` can have.",
            abridge(self.text(name), 80)
        ))
    }

    pub(crate) fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.pairs.iter().map(|(name, value)| (name.as_str(), value.as_str()))
    }
}

impl<'a> FromIterator<(&'a str, &'a str)> for Fields {
    fn from_iter<I: IntoIterator<Item = (&'a str, &'a str)>>(pairs: I) -> Self {
        Self {
            pairs: pairs
                .into_iter()
                .map(|(name, value)| (name.to_owned(), value.to_owned()))
                .collect(),
            files: Vec::new(),
        }
    }
}

/// Fields with no value are left out.
pub(crate) fn with_query<'a>(
    path: &str,
    fields: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> String {
    let mut query = form_urlencoded::Serializer::new(String::new());
    match query.extend_pairs(fields.into_iter().filter(|(_, value)| !value.is_empty())).finish() {
        none if none.is_empty() => path.to_owned(),
        query => format!("{path}?{query}"),
    }
}
