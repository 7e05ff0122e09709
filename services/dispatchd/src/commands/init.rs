use std::{borrow::Cow, fs, path::Path};

use dispatchd_domain::{Code, Result};
use dispatchd_workspace::FileKind;
use rust_embed::Embed;
use serde_json::json;

use crate::{
    cli::{Init, Template},
    output,
    settings::Settings,
};

#[derive(Embed)]
#[folder = "templates/headless"]
#[exclude = ".dispatchd/*"]
struct Headless;

#[derive(Embed)]
#[folder = "templates/chat"]
#[exclude = ".dispatchd/*"]
struct Chat;

#[derive(Embed)]
#[folder = "templates/app"]
#[exclude = ".dispatchd/*"]
struct App;

#[derive(Embed)]
#[folder = "templates/shop"]
#[exclude = ".dispatchd/*"]
struct Shop;

type File = (String, Cow<'static, [u8]>);

pub(super) fn run(settings: &Settings, init: Init) -> Result<()> {
    let root = init.dir.as_ref().unwrap_or(&settings.workspace);
    let (mut files, prompt) = match init.template {
        Template::Headless => (files_of::<Headless>(), "Remember that the demo is on Friday"),
        Template::Chat => (files_of::<Chat>(), "Remember that I like short answers"),
        Template::App => (files_of::<App>(), "Add a task: book the venue"),
        Template::Shop => (files_of::<Shop>(), "Where is order 1042?"),
    };
    files.extend(FileKind::ALL.map(|kind| {
        (
            format!(".schemas/{}.json", kind.name()),
            format!("{:#}\n", kind.schema()).into_bytes().into(),
        )
    }));
    files.push((".schemas/dispatchd.d.ts".to_owned(), dispatchd_script::TYPES.as_bytes().into()));

    files.push((".schemas/page.d.ts".to_owned(), dispatchd_console::PAGE_TYPES.as_bytes().into()));
    let paths = files.iter().map(|(path, _)| path.as_str());
    if let Some(taken) = paths
        .clone()
        .chain(["dispatchd.yml"])
        .map(|path| root.join(path))
        .find(|path| path.exists())
    {
        return Err(Code::Misconfigured.because(format!(
            "{} exists already, so nothing was written. Name a new folder.",
            taken.display()
        )));
    }
    files.iter().try_for_each(|(path, bytes)| write(&root.join(path), bytes))?;

    if settings.json {
        return output::json(
            &json!({ "workspace": root.to_string_lossy(), "files": Vec::from_iter(paths) }),
        );
    }
    let flag = if root == Path::new(".") {
        String::new()
    } else {
        format!(" -w '{}'", root.to_string_lossy().replace('\'', r"'\''"))
    };
    output::result(format_args!(
        "Made a workspace in {}. Try it:\n  dispatchd{flag} invoke dispatch \"{prompt}\"",
        root.display()
    ))
}

fn files_of<T: Embed>() -> Vec<File> {
    T::iter().filter_map(|path| Some((path.to_string(), T::get(&path)?.data))).collect()
}

fn write(path: &Path, bytes: &[u8]) -> Result<()> {
    let written =
        path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(path, bytes));
    written.map_err(|error| {
        Code::Misconfigured.because(format!("{} cannot be written: {error}", path.display()))
    })
}
