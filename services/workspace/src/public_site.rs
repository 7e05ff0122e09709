//! An app's `public/` folder, which anyone may read.

use std::{collections::BTreeMap, path::Path};

use regex::Regex;

use crate::{Loader, PageFile, files::Listing, front_matter::split_front_matter, problem::flaw};

/// So wide that no line is broken.
const MIRROR_WIDTH: usize = 100_000;

#[derive(Debug, Default)]
pub struct PublicSite {
    /// By their paths in the folder. Nothing but these is ever served.
    pub files: BTreeMap<String, PageFile>,
    /// By their addresses below the folder's, such as `guide`, `help/` or nothing.
    pub articles: BTreeMap<String, Article>,
}

#[derive(Debug)]
pub struct Article {
    /// The path of its file, with no ending.
    pub stem: String,
    pub title: String,
    pub description: String,
    pub markdown: String,
    /// The path of its HTML, unless it is written in Markdown alone.
    pub html: Option<String>,
}

impl Loader<'_> {
    pub(crate) fn public_site(&mut self, app: &Listing) -> PublicSite {
        let Some(top) = app.find("public") else { return PublicSite::default() };
        let mut site = PublicSite { files: self.page_files(&top.path), ..PublicSite::default() };
        let folder = self.files.root.join(&top.path);
        for path in site.files.keys().filter(|path| !is_inside(&folder, path)) {
            self.problems.reject(
                &format!("{}/{path}", top.path),
                flaw(
                    "it is a link that leads out of public/",
                    "Copy the file there, if anyone may read it.",
                ),
            );
        }

        // Markdown comes last, and is the mirror of an HTML page of the same name.
        for endings in [["html", "htm"], ["md", "markdown"]] {
            for (path, file) in &site.files {
                let Some((stem, _)) = path
                    .rsplit_once('.')
                    .filter(|(_, ending)| endings.contains(&ending.to_lowercase().as_str()))
                else {
                    continue;
                };
                let place = format!("{}/{path}", top.path);
                let Some(text) = self.read(&place) else { continue };
                let article = if file.scripts.is_some() {
                    of_html(stem, path, &text).map_err(|error| {
                        flaw(
                            format!("its HTML cannot be read: {error}"),
                            "Put a Markdown file in its place.",
                        )
                    })
                } else {
                    of_markdown(stem, &text).map_err(|error| {
                        flaw(
                            format!("its front matter cannot be read: {error}"),
                            "Put a value that holds a colon in quotes.",
                        )
                    })
                };
                match (article, site.articles.get_mut(address_of(stem))) {
                    (Ok(mirror), Some(page)) => page.markdown = mirror.markdown,
                    (Ok(article), None) => {
                        drop(site.articles.insert(address_of(stem).to_owned(), article))
                    }
                    (Err(unread), _) => self.problems.reject(&place, unread),
                }
            }
        }
        site
    }
}

fn is_inside(folder: &Path, path: &str) -> bool {
    !folder.is_symlink()
        && Option::zip(folder.canonicalize().ok(), folder.join(path).canonicalize().ok())
            .is_some_and(|(folder, file)| file.starts_with(folder))
}

fn address_of(stem: &str) -> &str {
    let (folder, name) = stem.split_at(stem.rfind('/').map_or(0, |slash| slash + 1));
    if name.eq_ignore_ascii_case("index") { folder } else { stem }
}

fn of_markdown(stem: &str, text: &str) -> Result<Article, serde_saphyr::Error> {
    let (front, body) = split_front_matter(text).unwrap_or((String::new(), text));
    let keys = serde_saphyr::from_str::<serde_json::Value>(&front)?;
    let key = |name: &str| keys[name].as_str().map(one_line);
    let heading = || body.lines().find_map(|line| line.strip_prefix("# ")).map(one_line);
    Ok(Article {
        stem: stem.to_owned(),
        title: key("title").or_else(heading).unwrap_or_else(|| stem.to_owned()),
        description: key("description").unwrap_or_default(),
        markdown: format!("{}\n", body.trim()),
        html: None,
    })
}

fn of_html(stem: &str, path: &str, html: &str) -> Result<Article, html2text::Error> {
    let read = |html: &str| {
        html2text::config::plain()
            .link_footnotes(true)
            .allow_width_overflow()
            .string_from_read(html.as_bytes(), MIRROR_WIDTH)
    };
    let find = |pattern: &str| {
        let found = Regex::new(pattern).ok()?.captures(html)?;
        Some(one_line(&read(found.iter().skip(1).flatten().next()?.as_str()).ok()?))
    };
    Ok(Article {
        stem: stem.to_owned(),
        title: find(r"(?is)<title[^>]*>(.*?)</title").unwrap_or_else(|| stem.to_owned()),
        description: find(
            r#"(?is)<meta\s+name=["']?description["']?\s+content=(?:"([^"]*)"|'([^']*)')"#,
        )
        .unwrap_or_default(),
        markdown: read(html)?,
        html: Some(path.to_owned()),
    })
}

fn one_line(text: &str) -> String {
    Vec::from_iter(text.split_whitespace()).join(" ")
}
