use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::json;

use super::*;

fn knowing(secret: &str) -> Redactor {
    let mut redactor = Redactor::default();
    redactor.add(secret);
    redactor
}

fn redacted(secret: &str, mut text: String) -> String {
    knowing(secret).text(&mut text);
    text
}

/// The ways in which real encoders write a text.
const ESCAPES: [fn(&str) -> String; 7] = [
    str::to_owned,
    |text| json!(text).to_string(),
    |text| json!(text).to_string().replace('/', "\\/").replace('&', "\\u0026"),
    |text| {
        let escape = |unit: u16| match u8::try_from(unit) {
            Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
            _ => format!("\\u{unit:04x}"),
        };
        json!(text).to_string().encode_utf16().map(escape).collect()
    },
    percent_encoded,
    |text| percent_encoded(text).replace("%20", "+").replace("%2F", "/"),
    |text| text.bytes().map(|byte| format!("%{byte:02x}")).collect(),
];

const SECRETS: &str = "QZ[a-fnu0-9%\\\\\"/&+=_ \né😀-]{0,20}[XYJK]{6}";

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 2000, ..ProptestConfig::default() })]

    #[test]
    fn a_secret_goes_whole_from_under_any_escapes(secret in SECRETS, layers in prop::collection::vec(0..ESCAPES.len(), 0..4)) {
        let escaped = |text: String| layers.iter().fold(text, |text, layer| ESCAPES[*layer](&text));
        let clean = redacted(&secret, escaped(format!("before:{secret}:after")));
        let (before, after) = clean.split_once(MARK).expect("it was not found");
        let whole = escaped("before::after".to_owned());
        prop_assert_eq!(format!("{before}{after}"), whole);
    }

    #[test]
    fn a_secret_is_found_anywhere_inside_base64(
        secret in SECRETS,
        before in ".{0,5}",
        after in ".{0,5}",
        url_safe: bool,
        width in 4_usize..80,
        inner in prop::collection::vec(0..ESCAPES.len(), 0..3),
        outer in 0..ESCAPES.len(),
    ) {
        let escaped = |text: String| inner.iter().fold(text, |text, layer| ESCAPES[*layer](&text));
        let data = escaped(format!("{before}:{secret}:{after}"));
        let encoded = if url_safe { URL_SAFE_NO_PAD.encode(&data) } else { STANDARD.encode(&data) };
        let lines: Vec<_> = encoded.as_bytes().chunks(width).map(String::from_utf8_lossy).collect();
        let clean = redacted(&secret, ESCAPES[outer](&format!("it is {}", lines.join("\r\n"))));

        let left = View::unescaped(clean.replace(MARK, "").as_bytes()).bytes;
        let digits = left.iter().filter(|byte| byte.is_ascii_alphanumeric()).count() - "itis".len();
        prop_assert!(clean.contains(MARK) && digits <= escaped(format!("{before}::{after}")).len() * 8 / 6 + 1, "{clean}");
    }

    #[test]
    fn other_text_stays_as_it_is(secret in SECRETS, text in "[a-fnu0-9%\\\\\"/ é😀]{0,40}") {
        prop_assert_eq!(redacted(&secret, text.clone()), text);
    }
}

#[test]
fn json_is_redacted_in_keys_numbers_and_across_leaves() {
    for (secret, mut value, expected) in [
        ("hunter2", json!({ "hunter2": ["a hunter2"] }), json!({ MARK: ["a [redacted]"] })),
        ("123456", json!({ "pin": 123_456, "n": 7 }), json!({ "pin": MARK, "n": 7 })),
        ("{\n  \"key\": \"abc\"\n}", json!([{ "key": "abc" }, 1]), json!("[[redacted],1]")),
        ("a/1", json!(["a/1", "a%2F1", "a1"]), json!([MARK, MARK, "a1"])),
        (
            r#"{"a":1,"key":"a-long-private-key"}"#,
            json!({ "key": "a-long-private-key", "a": 1 }),
            json!({ "key": MARK, "a": 1 }),
        ),
        (
            "12345678901234567890123",
            serde_json::from_str("[12345678901234567890123]").unwrap(),
            json!([MARK]),
        ),
        ("clé-secrète", json!(r"b'cl\xc3\xa9-secr\xc3\xa8te'"), json!("b'[redacted]'")),
        ("a,b", json!({ "n": 1 }), json!({ "n": 1 })),
    ] {
        knowing(secret).json(&mut value);
        assert_eq!(value, expected);
    }
}

#[test]
fn overlapping_secrets_leave_no_part() {
    let (mut redactor, mut text) = (knowing("abcdefgh"), "<abcdefghijkl>".to_owned());
    redactor.add("efghijkl");
    redactor.text(&mut text);
    assert_eq!(text, "<[redacted]>");
}

#[test]
fn a_secret_that_straddles_two_windows_goes_whole() {
    let secret = "the \"secret\" é";
    let spelt = percent_encoded(&STANDARD.encode(json!(secret).to_string()));
    for inside in [1, spelt.len() / 2, spelt.len() - 1] {
        let before = ".".repeat(WINDOW_BYTES - inside);
        assert_eq!(
            redacted(secret, format!("{before}{spelt}.")).replace(&before, ""),
            "I[redacted]Ig%3D%3D."
        );
    }
}
