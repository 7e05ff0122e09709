//! Paging by key, so that a page costs the same wherever it lies in a list.

use crate::{Code, Error, Timestamp};

#[derive(Clone, Debug)]
pub struct Paging {
    pub size: u16,
    /// The key of the last item of the page before.
    pub after: Option<String>,
}

#[derive(Debug)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// What to give as [`Paging::after`] for the next page, if there is one.
    pub next: Option<String>,
}

impl Paging {
    pub fn foreign_token() -> Error {
        Code::InvalidInput.because("The page token is not one that this list gave.")
    }

    /// A page of a list that is in memory, in the order of its keys.
    pub fn of<T>(&self, all: impl IntoIterator<Item = (String, T)>) -> Page<T> {
        let is_past = |(key, _): &(String, T)| self.after.as_ref().is_none_or(|after| key > after);
        let mut rest: Vec<_> = all.into_iter().filter(is_past).collect();
        rest.sort_unstable_by(|(a, _), (b, _)| a.cmp(b));
        Page::cut(rest, self.size.into())
    }
}

impl<T> Page<T> {
    /// The first `length` of some keyed items. One more than that shows that the list goes on.
    pub fn cut(mut keyed: Vec<(String, T)>, length: usize) -> Self {
        let more = keyed.len() > length;
        keyed.truncate(length);
        let next = keyed.last().filter(|_| more).map(|(key, _)| key.clone());
        Self { items: keyed.into_iter().map(|(_, item)| item).collect(), next }
    }

    pub fn map<U>(self, convert: impl FnMut(T) -> U) -> Page<U> {
        Page { items: self.items.into_iter().map(convert).collect(), next: self.next }
    }
}

/// From a time, and up to but not including another.
#[derive(Clone, Copy, Debug, Default)]
pub struct Period {
    pub start: Option<Timestamp>,
    pub end: Option<Timestamp>,
}
