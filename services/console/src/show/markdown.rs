//! A model's Markdown as HTML in which nothing runs and nothing is fetched.

use pulldown_cmark::{
    Alignment, Event, HeadingLevel, Options, Parser, Tag, TagEnd, html::push_html,
};

use super::Markup;

pub(crate) fn markdown(text: &str) -> Markup {
    let options =
        Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    // For each link that is open, whether it is kept.
    let mut links = Vec::new();
    let events = Parser::new_ext(text, options).flat_map(|event| {
        let markup = |html: &'static str| Some(Event::InlineHtml(html.into()));
        match event {
            Event::Html(text) | Event::InlineHtml(text) => [Some(Event::Text(text)), None],
            Event::Start(Tag::HtmlBlock) => [Some(Event::Start(Tag::Paragraph)), None],
            Event::End(TagEnd::HtmlBlock) => [Some(Event::End(TagEnd::Paragraph)), None],
            Event::SoftBreak => [Some(Event::HardBreak), None],
            Event::TaskListMarker(is_done) => [markup(if is_done { "☑ " } else { "☐ " }), None],
            // The page has headings of its own, which these must not outrank.
            Event::Start(Tag::Heading { level, .. }) => [
                markup(if level <= HeadingLevel::H2 {
                    r#"<p class="heading">"#
                } else {
                    r#"<p class="heading minor">"#
                }),
                None,
            ],
            Event::End(TagEnd::Heading(_)) => [markup("</p>"), None],
            // Alignment would be an inline style.
            Event::Start(Tag::Table(columns)) => [
                markup(r#"<div class="scroll" tabindex="0">"#),
                Some(Event::Start(Tag::Table(vec![Alignment::None; columns.len()]))),
            ],
            Event::End(TagEnd::Table) => [Some(event), markup("</div>")],
            // An image is a link to it, since its address could carry data away.
            Event::Start(Tag::Image { link_type, dest_url, title, id }) => {
                links.push(is_harmless(&dest_url) && !links.contains(&true));
                let link = Event::Start(Tag::Link { link_type, dest_url, title, id });
                [(links.last() == Some(&true)).then_some(link), markup("[Image] ")]
            }
            Event::Start(Tag::Link { ref dest_url, link_type, .. }) => {
                links.push(
                    (is_harmless(dest_url) || link_type == pulldown_cmark::LinkType::Email)
                        && !links.contains(&true),
                );
                [(links.last() == Some(&true)).then_some(event), None]
            }
            Event::End(TagEnd::Link | TagEnd::Image) => {
                [(links.pop() == Some(true)).then_some(Event::End(TagEnd::Link)), None]
            }
            other => [Some(other), None],
        }
    });
    let mut html = String::new();
    push_html(&mut html, events.flatten());
    Markup(html)
}

fn is_harmless(url: &str) -> bool {
    let has = |scheme: &str| {
        url.get(..scheme.len()).is_some_and(|start| start.eq_ignore_ascii_case(scheme))
    };
    ["https://", "http://", "mailto:"].into_iter().any(has) || dispatchd_domain::is_local_path(url)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    const TAGS: [&str; 20] = [
        "a",
        "blockquote",
        "br",
        "code",
        "del",
        "div",
        "em",
        "hr",
        "li",
        "ol",
        "p",
        "pre",
        "strong",
        "table",
        "tbody",
        "td",
        "th",
        "thead",
        "tr",
        "ul",
    ];

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 2000, ..ProptestConfig::default() })]
        #[test]
        fn no_text_makes_a_tag_or_a_link_that_is_not_ours(
            text in r#"(<script>|<img src=x onerror=y>|<!--|!\[|\[|\]\(|\)|\]: |javascript:|data:|//e\.test|https://e\.test|"|<|>|\n|\n\n|```|# |- \[x\] |\|a\|\n\|-:\|\n|&#106;| |a){0,12}"#,
        ) {
            let html = super::markdown(&text).into_string();
            for tag in html.split('<').skip(1).map(|rest| rest.split('>').next().unwrap()) {
                prop_assert!(TAGS.contains(&tag.trim_start_matches('/').split(' ').next().unwrap()), "{html}");
                let outside = String::from_iter(tag.split('"').step_by(2));
                prop_assert!(!outside.contains(" on") && !outside.contains("style") && !outside.contains("src"), "{html}");
                prop_assert!(!tag.starts_with("a ") || tag.starts_with(r#"a href="https://"#), "{html}");
            }
        }
    }
}
