//! What model calls have cost, against the budgets.

use actix_web::HttpResponse;
use askama::Template;
use dispatchd_agents::Spending;
use dispatchd_domain::{
    Chart, ChartStyle, Code, Paging, Period, Result, Series, Span, Unit, Usage, Widget,
};
use dispatchd_store::{Grouping, TaskSearch, UsageTotal};
use jiff::{ToSpan, civil::Date, tz::TimeZone};

use crate::{
    shell::Shell,
    show::{Markup, amount, chart::widget},
    visit::{Visit, page},
};

const DAYS: usize = 30;
const MOST_BARS: usize = 8;

#[derive(Template)]
#[template(path = "settings/spend.html")]
struct SpendPage<'a> {
    v: &'a Visit,
    shell: Shell,
    budgets: Vec<Spending>,
    /// None if nothing has been spent.
    charts: Vec<Markup>,
}

pub(crate) async fn show(v: &Visit) -> Result<HttpResponse> {
    let (session, shell) = (v.session()?, v.shell("/settings", "Spend").await?);
    let budgets = session.budget_list().await?;
    let mut days = Vec::from_iter(
        jiff::Timestamp::now().to_zoned_datetime(TimeZone::UTC).date().series(-1.day()).take(DAYS),
    );
    days.reverse();
    let search = TaskSearch {
        period: Period { start: days.first().copied().map(midnight).transpose()?, end: None },
        ..TaskSearch::default()
    };
    let totals = async |grouping| {
        session
            .usage_list(search.clone(), grouping, &Paging { size: u16::MAX, after: None })
            .await
            .map(|page| page.items)
    };
    let (by_day, mut all) = (totals(Grouping::Day).await?, Usage::default());
    by_day.iter().for_each(|total| all += total.usage);
    if all.tokens() == 0 {
        return page(&SpendPage { v, shell, budgets, charts: Vec::new() });
    }
    let unit = if all.usd > 0.0 { Unit::Usd } else { Unit::Tokens };
    let on = |day: &Date| {
        by_day
            .iter()
            .find(|total| total.key == day.to_string())
            .map_or(0.0, |total| unit.of(&total.usage))
    };
    let figures = [
        ("Spent", Unit::Usd.spell(all.usd)),
        ("Tokens in", amount(all.input as f64)),
        ("Tokens out", amount(all.output as f64)),
        ("Tasks", by_day.iter().map(|total| total.tasks).sum::<i64>().to_string()),
    ];
    let daily = bars(
        "The last 30 days",
        "Day",
        unit,
        days.iter().map(|day| (day.strftime("%b %-d").to_string(), on(day))).collect(),
    );
    let widgets = [
        Widget { figures: figures.map(|(label, value)| (label.to_owned(), value)).into(), ..daily },
        bars("By app", "App", unit, greatest(totals(Grouping::App).await?, unit)),
        bars("By person", "Person", unit, greatest(totals(Grouping::Subject).await?, unit)),
    ];
    let charts = widgets
        .iter()
        .enumerate()
        .map(|(place, each)| widget(each, &format!("spend-{place}"), None))
        .collect::<Result<_>>()?;
    page(&SpendPage { v, shell, budgets, charts })
}

pub(crate) fn midnight(day: Date) -> Result<dispatchd_domain::Timestamp> {
    let start = day
        .to_zoned_datetime(TimeZone::UTC)
        .map_err(|error| Code::InvalidInput.because(format!("{day} is out of range: {error}")))?;
    Ok(dispatchd_domain::Timestamp(start.timestamp().as_millisecond()))
}

fn greatest(totals: Vec<UsageTotal>, unit: Unit) -> Vec<(String, f64)> {
    let mut spent =
        Vec::from_iter(totals.into_iter().map(|total| (total.key, unit.of(&total.usage))));
    spent.sort_by(|(_, a), (_, b)| b.total_cmp(a));
    spent.truncate(MOST_BARS);
    spent
}

fn bars(title: &str, axis: &str, unit: Unit, spent: Vec<(String, f64)>) -> Widget {
    let (labels, values): (Vec<_>, _) =
        spent.into_iter().map(|(label, value)| (label, Some((value * 1e4).round() / 1e4))).unzip();
    let series = vec![Series {
        label: if unit == Unit::Usd { "US dollars" } else { "Tokens" }.to_owned(),
        values,
    }];
    let chart = Chart {
        style: ChartStyle::Bar,
        axis: axis.to_owned(),
        total: labels.len(),
        labels,
        series,
    };
    Widget { title: title.to_owned(), chart: Some(chart), ..Widget::default() }
}

fn period(spending: &Spending) -> &'static str {
    match spending.budget.span {
        Span::Month => "This month",
        Span::UserDay => "Each person, today",
        Span::AppDay => "Each app, today",
        Span::Task => "Each task",
    }
}
