//! When a job is due: a cron line or one time, in a time zone.

use croner::{
    Cron,
    parser::{CronParser, FixedTimeRule, Year},
};
use dispatchd_domain::{Result, Timestamp, abridge};
use jiff::{ZonedDateTime, civil::DateTime, tz::TimeZone};

use crate::problem::{Flaw, flaw, unknown};

/// No line that a person writes is longer.
const MAX_BYTES: usize = 200;

pub struct Schedule {
    times: Times,
    clock: Clock,
}

/// The clocks of one time zone. The zones are compiled in, so every replica agrees on them.
pub struct Clock(TimeZone);

enum Times {
    Cron(Box<Cron>),
    Once(Timestamp),
}

impl Schedule {
    pub fn parse(when: &str, zone: &str) -> Result<Self> {
        Ok(Self::read(when, Clock::read(zone)?)?)
    }

    pub(crate) fn read(when: &str, clock: Clock) -> Result<Self, Flaw> {
        let refusal = |cause: String| {
            flaw(
                format!("`{}` is not a schedule: {cause}", abridge(when, 80)),
                "Write minute, hour, day, month and weekday, as in `0 9 * * MON-FRI`; or @daily; or one time, as in 2027-03-05 09:00.",
            )
        };
        if when.len() > MAX_BYTES || !when.is_ascii() {
            return Err(refusal(format!("it must be up to {MAX_BYTES} ASCII characters")));
        }
        let is_date = when.get(..5).is_some_and(|start| {
            start
                .strip_suffix('-')
                .is_some_and(|year| year.bytes().all(|digit| digit.is_ascii_digit()))
        });
        if is_date {
            let at = when.parse().or_else(|_| clock.0.to_timestamp(when.parse::<DateTime>()?));
            let at = at.map_err(|error| refusal(error.to_string()))?;
            return Ok(Self { times: Times::Once(Timestamp(at.as_millisecond())), clock });
        }
        if when.contains(", ") {
            return Err(refusal("a list cannot have a space after its comma".to_owned()));
        }
        // As in Vixie cron, `30 1,2 * * *` names times of day, which a change of the clocks neither skips nor repeats.
        let parser = CronParser::builder()
            .year(Year::Disallowed)
            .sloppy_ranges(true)
            .fixed_time_rule(FixedTimeRule::NoWildcard);
        let cron = parser.build().parse(when).map_err(|error| refusal(error.to_string()))?;
        if let Some((step, field)) = overlong_step(when) {
            return Err(refusal(format!(
                "the count of {field}s starts again before a step of {step} is over"
            )));
        }
        let schedule = Self { times: Times::Cron(Box::new(cron)), clock };
        match schedule.after(Timestamp::now()) {
            Some(_) => Ok(schedule),
            None => Err(refusal("no day has that date".to_owned())),
        }
    }

    pub fn is_once(&self) -> bool {
        matches!(self.times, Times::Once(_))
    }

    /// The first time that is later than `moment`.
    pub fn after(&self, moment: Timestamp) -> Option<Timestamp> {
        match &self.times {
            Times::Once(at) => Some(*at).filter(|at| *at > moment),
            Times::Cron(cron) => {
                cron.find_next_occurrence(&self.clock.local(moment)?, false).ok().map(instant)
            }
        }
    }

    /// The last time that is not later than `moment`.
    pub fn latest(&self, moment: Timestamp) -> Option<Timestamp> {
        match &self.times {
            Times::Once(at) => Some(*at).filter(|at| *at <= moment),
            Times::Cron(cron) => {
                cron.find_previous_occurrence(&self.clock.local(moment)?, true).ok().map(instant)
            }
        }
    }

    pub fn times_after(&self, moment: Timestamp) -> impl Iterator<Item = Timestamp> {
        std::iter::successors(self.after(moment), |last| self.after(*last))
    }
}

impl Clock {
    pub const UTC: Self = Self(TimeZone::UTC);

    pub fn of(zone: &str) -> Result<Self> {
        Ok(Self::read(zone)?)
    }

    pub(crate) fn read(zone: &str) -> Result<Self, Flaw> {
        TimeZone::get(zone).map(Self).map_err(|_| {
            let known = Vec::from_iter(jiff::tz::db().available().map(|zone| zone.to_string()));
            let nearest =
                unknown("time zone", &abridge(zone, 80), known.iter().map(String::as_str));
            // The name that is nearest to `UTC+2` is two hours off.
            let is_offset = zone.contains(|c: char| c.is_ascii_digit());
            let hint = if is_offset { "An offset is not a zone." } else { &nearest.remedy };
            flaw(&nearest.message, format!("{hint} A zone is named like Europe/Berlin or UTC."))
        })
    }

    /// For people and models.
    pub fn spell(&self, moment: Timestamp) -> String {
        self.format(moment, "%A %Y-%m-%d %H:%M %Z")
    }

    /// As the schedule that has only this time.
    pub fn exactly(&self, moment: Timestamp) -> String {
        self.format(moment, "%Y-%m-%dT%H:%M:%S%:z")
    }

    fn format(&self, moment: Timestamp, format: &str) -> String {
        self.local(moment).map(|local| local.strftime(format).to_string()).unwrap_or_default()
    }

    fn local(&self, moment: Timestamp) -> Option<ZonedDateTime> {
        let second = jiff::Timestamp::from_second(moment.0.div_euclid(1000)).ok()?;
        Some(second.to_zoned_datetime(self.0.clone()))
    }
}

/// `*/90` looks like every 90 minutes, and is every hour.
fn overlong_step(line: &str) -> Option<(u32, &'static str)> {
    let mut fields =
        line.split_whitespace().rev().skip(2).zip([("day", 31), ("hour", 24), ("minute", 60)]);
    fields.find_map(|(text, (field, length))| {
        let step = text.rsplit_once('/')?.1.parse().ok()?;
        (step > length).then_some((step, field))
    })
}

fn instant(local: ZonedDateTime) -> Timestamp {
    Timestamp(local.timestamp().as_millisecond())
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    fn at(time: &str) -> Timestamp {
        Timestamp(time.parse::<jiff::Timestamp>().unwrap().as_millisecond())
    }

    fn next(when: &str, zone: &str, from: &str, count: usize) -> Vec<String> {
        let schedule = Schedule::parse(when, zone).unwrap();
        schedule.times_after(at(from)).take(count).map(|time| schedule.clock.spell(time)).collect()
    }

    #[test]
    fn daily_jobs_in_new_york_run_once_a_local_day_across_both_clock_changes() {
        let days = |when, from| next(when, "America/New_York", from, 3);
        let (spring, autumn) = ("2027-03-13T00:00Z", "2027-11-06T00:00Z");
        assert_eq!(
            days("30 1 * * *", spring),
            [
                "Saturday 2027-03-13 01:30 EST",
                "Sunday 2027-03-14 01:30 EST",
                "Monday 2027-03-15 01:30 EDT"
            ]
        );
        assert_eq!(
            days("30 2 * * *", spring),
            [
                "Saturday 2027-03-13 02:30 EST",
                "Sunday 2027-03-14 03:00 EDT",
                "Monday 2027-03-15 02:30 EDT"
            ]
        );
        assert_eq!(
            days("30 1 * * *", autumn),
            [
                "Saturday 2027-11-06 01:30 EDT",
                "Sunday 2027-11-07 01:30 EDT",
                "Monday 2027-11-08 01:30 EST"
            ]
        );
        assert_eq!(
            days("30 2 * * *", autumn),
            [
                "Saturday 2027-11-06 02:30 EDT",
                "Sunday 2027-11-07 02:30 EST",
                "Monday 2027-11-08 02:30 EST"
            ]
        );
    }

    #[test]
    fn the_usual_spellings_work() {
        let first = |when| next(when, "utc", "2027-01-01T12:00Z", 1).concat();
        for monday in [
            "0 9 * * MON",
            "0 9 * * mon",
            "0  9 * * 1",
            "2027-01-04 09:00",
            "2027-01-04T10:00+01:00",
        ] {
            assert_eq!(first(monday), "Monday 2027-01-04 09:00 UTC", "{monday}");
        }
        for sunday in ["0 0 * * 7", "0 0 * * 0", "0 0 * * Sun", "@weekly"] {
            assert_eq!(first(sunday), "Sunday 2027-01-03 00:00 UTC", "{sunday}");
        }
        for saturday in ["@daily", "@DAILY", "@midnight", "0 0 * * 6-7", "0 0 * * SAT-SUN"] {
            assert_eq!(first(saturday), "Saturday 2027-01-02 00:00 UTC", "{saturday}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_daily_job_is_due_once_a_day_from_wherever_one_looks(hour in 0..4, zone in "America/New_York|Europe/London|Australia/Lord_Howe", start in "2027-(03-13|03-27|04-02|10-01|10-30|11-06)T00:00Z", millis in 0..200_000_000_i64) {
            let schedule = Schedule::parse(&format!("30 {hour} * * *"), &zone).unwrap();
            let times = Vec::from_iter(schedule.times_after(Timestamp(at(&start).0 - 90_000_000)).take(6));
            let moment = Timestamp(at(&start).0 + millis);
            let next = times.partition_point(|time| *time <= moment);
            prop_assert_eq!((schedule.latest(moment), schedule.after(moment)), (Some(times[next - 1]), Some(times[next])));
            let dates = Vec::from_iter(times.iter().map(|time| schedule.clock.local(*time).unwrap().date()));
            prop_assert!(dates.windows(2).all(|pair| pair[0].tomorrow().unwrap() == pair[1]));
        }

        #[test]
        fn any_line_is_refused_or_only_moves_on(when in r"([*0-9/,#LWé?@-]{1,3} ){3,6}|20[0-9: T-]{0,16}") {
            if let Ok(schedule) = Schedule::parse(when.trim(), "UTC") {
                prop_assert!(schedule.after(Timestamp(1_500)).is_none_or(|time| time.0 > 1_500));
            }
        }
    }
}
