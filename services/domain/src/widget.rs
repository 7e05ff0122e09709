//! An action's result as people are shown it. These shapes are a file format.

use std::io::{self, Write};

use serde::{Deserialize, Serialize};
use tabwriter::TabWriter;

use crate::{Code, Result};

/// How many rows the text has. A chat message is no place for more.
const ROWS_IN_TEXT: usize = 20;
const BAR_CELLS: f64 = 20.0;

/// Each of its texts is one short line.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Widget {
    pub title: String,
    /// Each label with its value.
    pub figures: Vec<(String, String)>,
    pub chart: Option<Chart>,
    pub table: Option<Table>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub link: Option<Link>,
    /// The path of an extension's page, which the console shows in place.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub extension: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Link {
    pub label: String,
    /// With `http` or `https`, and with nothing in it that is not percent-encoded.
    pub url: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Table {
    pub columns: Vec<Column>,
    pub rows: Vec<Vec<String>>,
    /// With those that were left out.
    pub total: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Column {
    pub label: String,
    pub numeric: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Chart {
    pub style: ChartStyle,
    /// What the labels are.
    pub axis: String,
    pub labels: Vec<String>,
    pub series: Vec<Series>,
    /// The number of labels, with those that were left out.
    pub total: usize,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChartStyle {
    #[default]
    Bar,
    Line,
    Area,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Series {
    pub label: String,
    /// One for each of the chart's labels.
    pub values: Vec<Option<f64>>,
}

impl Widget {
    pub fn has_data(&self) -> bool {
        self.chart.is_some() || self.table.is_some() || !self.figures.is_empty()
    }

    /// For a terminal.
    pub fn text(&self) -> Result<String> {
        let link = self.link.as_ref().map(|Link { label, url }| format!("{label}: {url}"));
        Ok(Vec::from_iter(self.data_text()?.into_iter().chain(link)).join("\n\n"))
    }

    /// For a code block.
    pub fn data_text(&self) -> Result<Option<String>> {
        if !self.has_data() && self.link.is_some() {
            return Ok(None);
        }
        let figures = self.figures.iter().map(|(label, value)| format!("{label}: {value}"));
        let mut blocks =
            vec![Vec::from_iter([self.title.clone()].into_iter().chain(figures)).join("\n")];
        // A chart beside a table is of the same rows.
        let table = self.table.clone().or_else(|| self.chart.as_ref().map(Chart::with_bars));
        blocks.extend(table.as_ref().map(Table::text).transpose().map_err(|error| {
            Code::Internal.because(format!("A table cannot be laid out: {error}"))
        })?);
        Ok(Some(blocks.join("\n\n")))
    }
}

impl Table {
    fn text(&self) -> io::Result<String> {
        if self.rows.is_empty() {
            return Ok("No rows.".to_owned());
        }
        let (mut bytes, shown) = (Vec::new(), self.rows.len().min(ROWS_IN_TEXT));
        let heads = Vec::from_iter(self.columns.iter().map(|column| column.label.clone()));
        let mut aligned = TabWriter::new(&mut bytes);
        for row in [&heads].into_iter().chain(&self.rows[..shown]) {
            writeln!(aligned, "{}", row.join("\t").trim_end())?;
        }
        if self.total > shown {
            writeln!(aligned, "… and {} more", self.total - shown)?;
        }
        aligned.flush()?;
        Ok(String::from_utf8_lossy(&bytes).trim_end().to_owned())
    }
}

impl Chart {
    pub fn table(&self) -> Table {
        let series =
            self.series.iter().map(|series| Column { label: series.label.clone(), numeric: true });
        let row = |(place, label): (usize, &String)| {
            let values = self
                .series
                .iter()
                .map(|series| series.at(place).map(|value| value.to_string()).unwrap_or_default());
            [label.clone()].into_iter().chain(values).collect()
        };
        Table {
            columns: [Column { label: self.axis.clone(), numeric: false }]
                .into_iter()
                .chain(series)
                .collect(),
            rows: self.labels.iter().enumerate().map(row).collect(),
            total: self.total,
        }
    }

    /// Its table, with the first series drawn beside it.
    fn with_bars(&self) -> Table {
        let (mut table, Some(first)) = (self.table(), self.series.first()) else {
            return self.table();
        };
        let most =
            first.values.iter().flatten().fold(f64::MIN_POSITIVE, |most, value| value.max(most));
        for (place, row) in table.rows.iter_mut().enumerate() {
            row.push(
                "█"
                    .repeat(
                        (first.at(place).unwrap_or_default() / most * BAR_CELLS).ceil() as usize
                    ),
            );
        }
        table
    }
}

impl Series {
    pub fn at(&self, place: usize) -> Option<f64> {
        self.values.get(place).copied().flatten()
    }
}
