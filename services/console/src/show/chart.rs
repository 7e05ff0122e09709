//! Widgets, with their charts drawn as SVG. Across is in percent, so that a chart fits any width and its text does not stretch.

use askama::Template;
use dispatchd_domain::{Chart, ChartStyle, Result, Table, Widget, abridge};

use super::{Markup, amount, list, render};

/// The plot's, in pixels.
const HEIGHT: f64 = 180.0;
const MOST_LABELS: usize = 8;
/// How many letters fit below a plot on a phone.
const LABEL_ROOM: usize = 48;
/// Sums of numbers up to this do not overflow.
const LARGEST: f64 = 1e100;

#[derive(Template)]
#[template(path = "parts/widget.html")]
struct WidgetView<'a> {
    widget: &'a Widget,
    drawing: Option<Drawing<'a>>,
    table: Option<Table>,
    id: &'a str,
    download: Option<&'a str>,
}

struct Drawing<'a> {
    chart: &'a Chart,
    /// Each with its height.
    ticks: Vec<(f64, String)>,
    slots: Vec<Slot>,
    marks: Vec<Marks>,
}

/// The room for one label.
struct Slot {
    x: f64,
    width: f64,
    label: Option<String>,
    /// Whether its label is left out where there is little room.
    is_minor: bool,
    tip: String,
}

/// One series.
#[derive(Default)]
struct Marks {
    /// x, y, width and height.
    bars: Vec<[f64; 4]>,
    dots: Vec<(f64, f64)>,
    line: String,
    area: String,
}

/// `id` tells it from the others on its page.
pub(crate) fn widget(widget: &Widget, id: &str, download: Option<&str>) -> Result<Markup> {
    let table = widget.table.clone().or_else(|| widget.chart.as_ref().map(Chart::table));
    render(&WidgetView { widget, drawing: widget.chart.as_ref().map(draw), table, id, download })
}

fn draw(chart: &Chart) -> Drawing<'_> {
    let (scale, width) = (Scale::of(chart), 100.0 / chart.labels.len().max(1) as f64);
    let every = chart.labels.len().div_ceil(MOST_LABELS);
    let slot = |(place, label): (usize, &String)| {
        let values = chart
            .series
            .iter()
            .filter_map(|series| Some(format!("{}: {}", series.label, series.at(place)?)));
        Slot {
            x: place as f64 * width,
            width,
            label: (place % every == 0)
                .then(|| abridge(label, (LABEL_ROOM / chart.labels.len()).max(12))),
            is_minor: chart.labels.len() > MOST_LABELS / 2 && place / every % 2 == 1,
            tip: format!("{label}\n{}", list(values, "\n")),
        }
    };
    let marks = |(order, series): (usize, &dispatchd_domain::Series)| {
        let points =
            series.values.iter().enumerate().filter_map(|(place, value)| {
                Some(((place as f64 + 0.5) * width, scale.y((*value)?)))
            });
        let (points, zero) = (Vec::from_iter(points), scale.y(0.0));
        if chart.style == ChartStyle::Bar {
            let (count, each) =
                (chart.series.len() as f64, (width * 0.72 / chart.series.len() as f64).min(9.0));
            let bar = |(x, y): &(f64, f64)| {
                [
                    x + each * (order as f64 - count / 2.0),
                    y.min(zero),
                    each * 0.94,
                    (y - zero).abs(),
                ]
            };
            return Marks { bars: points.iter().map(bar).collect(), ..Marks::default() };
        }
        let line = list(points.iter().map(|(x, y)| format!("{x:.2},{y:.1}")), " ");
        let ends = points.first().zip(points.last()).filter(|_| chart.style == ChartStyle::Area);
        let area = ends.map(|((first, _), (last, _))| {
            format!("{first:.2},{zero:.1} {line} {last:.2},{zero:.1}")
        });
        Marks {
            dots: if points.len() <= 40 { points } else { Vec::new() },
            line,
            area: area.unwrap_or_default(),
            bars: Vec::new(),
        }
    };
    Drawing {
        chart,
        ticks: (scale.lowest..=scale.highest)
            .map(|n| f64::from(n) * scale.step)
            .map(|value| (scale.y(value), amount(value)))
            .collect(),
        slots: chart.labels.iter().enumerate().map(slot).collect(),
        marks: chart.series.iter().enumerate().map(marks).collect(),
    }
}

/// From one multiple of a round step to another, with zero between them.
struct Scale {
    step: f64,
    lowest: i32,
    highest: i32,
}

impl Scale {
    fn of(chart: &Chart) -> Self {
        let values = chart
            .series
            .iter()
            .flat_map(|series| series.values.iter().flatten())
            .map(|value| value.clamp(-LARGEST, LARGEST));
        let (least, most) = values
            .fold((0.0_f64, 0.0_f64), |(least, most), value| (least.min(value), most.max(value)));
        let rough = if most - least > 1.0 / LARGEST { (most - least) / 4.0 } else { 1.0 };
        let power = 10_f64.powf(rough.log10().floor());
        let step = [1.0, 2.0, 5.0]
            .into_iter()
            .map(|n| n * power)
            .find(|step| *step >= rough)
            .unwrap_or(10.0 * power);
        let lowest = (least / step).floor() as i32;
        Self { step, lowest, highest: ((most / step).ceil() as i32).max(lowest + 1) }
    }

    fn y(&self, value: f64) -> f64 {
        let steps = value.clamp(-LARGEST, LARGEST) / self.step;
        HEIGHT * (f64::from(self.highest) - steps) / f64::from(self.highest - self.lowest)
    }
}

#[cfg(test)]
mod tests {
    use dispatchd_domain::Series;
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]
        #[test]
        fn any_numbers_are_drawn_inside_the_plot(values in prop::collection::vec(prop::option::of(prop_oneof![any::<f64>(), -9.0..9.0]), 0..30)) {
            let labels = vec![String::new(); values.len()];
            let chart = Chart { style: ChartStyle::Bar, axis: String::new(), total: labels.len(), labels, series: vec![Series { label: String::new(), values }] };
            let drawing = draw(&chart);
            prop_assert!((2..=7).contains(&drawing.ticks.len()));
            for [x, y, width, height] in &drawing.marks[0].bars {
                prop_assert!(*x >= 0.0 && x + width <= 100.0 && *y > -0.01 && y + height < HEIGHT + 0.01);
            }
        }
    }
}
