//! `chatUI`: a result as a table, a chart or both.

use dispatchd_domain::{Chart, ChartStyle, Column, Series, Table, Widget, abridge};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{Template, document::Document, front_matter::Names, problem::unknown};

const MAX_ROWS: usize = 200;
const MAX_COLUMNS: usize = 20;
const MAX_SERIES: usize = 6;
const CELL_BYTES: usize = 200;

const RENDERERS: [(&str, Renderer); 3] = [
    ("data-table", Renderer::Table),
    ("data-chart", Renderer::Chart),
    ("data-insights", Renderer::Insights),
];
const STYLES: [(&str, ChartStyle); 3] =
    [("bar", ChartStyle::Bar), ("line", ChartStyle::Line), ("area", ChartStyle::Area)];

#[derive(Debug)]
pub struct ChatUi {
    renderer: Renderer,
    title: String,
    style: ChartStyle,
    x: Option<String>,
    y: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Renderer {
    Table,
    Chart,
    Insights,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged)]
pub(super) enum ChatUiFile {
    Renderer(String),
    Settings(Settings),
}

#[derive(Default, Deserialize, JsonSchema)]
#[schemars(deny_unknown_fields)]
pub(super) struct Settings {
    /// data-table, data-chart or data-insights.
    renderer: String,
    /// The default is the action's name.
    title: Option<String>,
    /// bar, line or area.
    r#type: Option<String>,
    /// The field that a chart has along its axis. The default is the first.
    x: Option<String>,
    /// A list of the fields that a chart draws. The default is every other that holds numbers.
    y: Option<Names>,
}

/// Each field's key with its label.
type Fields<'a> = Vec<(&'a str, String)>;

impl ChatUiFile {
    pub(super) fn resolve(self, action: &str, document: &mut Document<'_>) -> Option<ChatUi> {
        let Settings { renderer, title, r#type, x, y } = match self {
            Self::Renderer(renderer) => Settings { renderer, ..Settings::default() },
            Self::Settings(settings) => settings,
        };
        let renderer = renderer.trim_start_matches("core.");
        let renderer = named(RENDERERS, renderer)
            .ok_or_else(|| unknown("renderer", renderer, RENDERERS.map(|(name, _)| name)));
        let style = r#type.map_or(Ok(ChartStyle::default()), |style| {
            named(STYLES, &style)
                .ok_or_else(|| unknown("type of chart", &style, STYLES.map(|(name, _)| name)))
        });
        Some(ChatUi {
            renderer: document.check("/chatUI", renderer)?,
            style: document.check("/chatUI/type", style)?,
            title: title.unwrap_or_else(|| label(action)),
            x,
            y: y.into_iter().flat_map(|names| names.placed("")).map(|(_, name)| name).collect(),
        })
    }
}

impl ChatUi {
    /// A result is a list of rows, an object with one, or agent-native's `table`, `chartSeries` and `summary`.
    /// What has no numbers to draw is a table, and what has no rows is figures.
    pub fn widget(&self, result: &Value) -> Widget {
        let (table, chart) = (&result["table"], &result["chartSeries"]);
        let inner = result.as_object().into_iter().flat_map(Map::values);
        let rows = [result, &table["rows"], &chart["data"]]
            .into_iter()
            .chain(inner)
            .find_map(Value::as_array);
        let points = chart["data"].as_array().or(rows).filter(|_| self.renderer != Renderer::Table);
        let drawn = points.and_then(|points| self.chart(chart, points));
        let rows = rows.filter(|_| self.renderer != Renderer::Chart || drawn.is_none());
        let titles =
            [result, &result["display"], table, chart].map(|titled| titled["title"].as_str());
        let is_shaped = table.is_object() || chart.is_object();
        Widget {
            link: None,
            extension: None,
            title: abridge(
                titles.into_iter().flatten().find(|_| is_shaped).unwrap_or(&self.title),
                CELL_BYTES,
            ),
            figures: match &result["summary"] {
                summary @ Value::Object(_) => figures(summary),
                _ if is_shaped => Vec::new(),
                _ => figures(result),
            },
            chart: drawn,
            table: rows.map(|rows| tabulate(table, rows)),
        }
    }

    fn chart(&self, given: &Value, rows: &[Value]) -> Option<Chart> {
        let (total, rows) = (rows.len(), &rows[..rows.len().min(MAX_ROWS)]);
        let fields = fields_of(rows);
        let x =
            given["xKey"].as_str().or(self.x.as_deref()).or(fields.first().map(|(key, _)| *key))?;
        let chosen = declared(&given["series"]).unwrap_or_else(|| match self.y.is_empty() {
            true => fields.into_iter().filter(|(key, _)| *key != x).collect(),
            false => self.y.iter().map(|key| (key.as_str(), label(key))).collect(),
        });
        let series = chosen.into_iter().filter(|(key, _)| is_numeric(rows, key)).take(MAX_SERIES);
        let series = Vec::from_iter(series.map(|(key, label)| Series {
            label,
            values: rows.iter().map(|row| number(&row[key])).collect(),
        }));
        (!series.is_empty()).then(|| Chart {
            style: given["type"]
                .as_str()
                .and_then(|style| named(STYLES, style))
                .unwrap_or(self.style),
            axis: label(x),
            labels: rows.iter().map(|row| cell(&row[x])).collect(),
            series,
            total,
        })
    }
}

fn tabulate(given: &Value, rows: &[Value]) -> Table {
    let total = given["totalRows"]
        .as_u64()
        .and_then(|total| total.try_into().ok())
        .unwrap_or(0)
        .max(rows.len());
    let rows = &rows[..rows.len().min(MAX_ROWS)];
    let fields = declared(&given["columns"]).unwrap_or_else(|| fields_of(rows));
    if fields.is_empty() {
        let columns = vec![Column { label: "Value".to_owned(), numeric: false }];
        return Table { columns, rows: rows.iter().map(|row| vec![cell(row)]).collect(), total };
    }
    Table {
        rows: rows
            .iter()
            .map(|row| fields.iter().map(|(key, _)| cell(&row[key])).collect())
            .collect(),
        columns: fields
            .into_iter()
            .map(|(key, label)| Column { label, numeric: is_numeric(rows, key) })
            .collect(),
        total,
    }
}

fn figures(result: &Value) -> Vec<(String, String)> {
    match result {
        Value::Object(fields) => {
            let plain = fields.iter().filter(|(_, value)| !value.is_array() && !value.is_object());
            plain.take(MAX_COLUMNS).map(|(key, value)| (label(key), cell(value))).collect()
        }
        Value::Array(_) | Value::Null => Vec::new(),
        plain => vec![("Result".to_owned(), cell(plain))],
    }
}

/// In the order in which they first come.
fn fields_of(rows: &[Value]) -> Fields<'_> {
    let mut fields = Fields::new();
    for key in rows.iter().filter_map(Value::as_object).flat_map(Map::keys) {
        if fields.len() < MAX_COLUMNS && fields.iter().all(|(known, _)| known != key) {
            fields.push((key, label(key)));
        }
    }
    fields
}

fn declared<'a>(list: &'a Value) -> Option<Fields<'a>> {
    let field = |field: &'a Value| {
        let key = field["key"].as_str()?;
        Some((
            key,
            field["label"].as_str().map_or_else(|| label(key), |given| abridge(given, CELL_BYTES)),
        ))
    };
    Some(list.as_array()?.iter().filter_map(field).take(MAX_COLUMNS).collect())
}

fn is_numeric(rows: &[Value], key: &str) -> bool {
    let mut values = rows.iter().map(|row| &row[key]).filter(|value| !value.is_null()).peekable();
    values.peek().is_some() && values.all(|value| number(value).is_some())
}

/// Postgres and many services give decimals as text.
fn number(value: &Value) -> Option<f64> {
    value
        .as_f64()
        .or_else(|| value.as_str()?.trim().parse().ok())
        .filter(|number| number.is_finite())
}

fn cell(value: &Value) -> String {
    if value.is_null() { String::new() } else { abridge(&Template::text_of(value), CELL_BYTES) }
}

/// `paid_cents` and `paidCents` as "Paid cents".
fn label(key: &str) -> String {
    let (mut label, mut is_in_word) = (String::new(), false);
    for c in abridge(key, CELL_BYTES).chars() {
        match c {
            '_' | '-' => label.push(' '),
            _ if label.is_empty() => label.extend(c.to_uppercase()),
            _ if c.is_uppercase() && is_in_word => {
                label.extend([' '].into_iter().chain(c.to_lowercase()))
            }
            _ => label.push(c),
        }
        is_in_word = c.is_lowercase();
    }
    label
}

fn named<T>(known: [(&str, T); 3], name: &str) -> Option<T> {
    known
        .into_iter()
        .find(|(known, _)| known.eq_ignore_ascii_case(name.trim()))
        .map(|(_, thing)| thing)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn json() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![
            Just(Value::Null),
            any::<f64>().prop_map(Value::from),
            "(1|-2.5|inf|\t|\n|é|bar|a){0,2}".prop_map(Value::from)
        ];
        leaf.prop_recursive(4, 60, 5, |inner| {
            let key = "a|b|key|rows|data|table|chartSeries|series|columns|summary|xKey";
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..5).prop_map(Value::from),
                prop::collection::vec((key, inner), 0..5).prop_map(Value::from_iter),
            ]
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]
        #[test]
        fn any_result_makes_a_widget_whose_parts_agree(result in json(), renderer in 0..3_usize) {
            let ui = ChatUi { renderer: RENDERERS[renderer].1, title: "T".into(), style: ChartStyle::Bar, x: None, y: Vec::new() };
            let widget = ui.widget(&result);
            for table in widget.table.clone().into_iter().chain(widget.chart.as_ref().map(Chart::table)) {
                prop_assert!(table.rows.iter().all(|row| row.len() == table.columns.len()));
                prop_assert!(table.rows.iter().flatten().all(|cell| !cell.contains(char::is_control)));
                prop_assert!(table.total >= table.rows.len());
            }
            prop_assert!(widget.text().unwrap().starts_with('T'));
        }
    }
}
