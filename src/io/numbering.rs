//! Numbers the ids of a file from 0, in sorted order as DGL does.

use std::borrow::Cow;
use std::collections::HashMap;

use rayon::prelude::*;

use super::budget;
use super::text::{Keys, integer};
use crate::Result;

/// The distinct ids, each with its place in their order.
pub(super) enum Numbering<'a> {
    /// Every integer of a range.
    Range {
        first: i64,
        len: usize,
    },
    /// Ascending integers.
    Sorted(Vec<i64>),
    Text(HashMap<Cow<'a, str>, u32>),
}

impl<'a> Numbering<'a> {
    /// Numbers the ids in `columns`, which are all integers or all text. Numbers are ordered by
    /// value, and text by code point.
    pub fn new(columns: &[&Keys<'a>]) -> Result<Self> {
        let (mut integers, mut text) = (Vec::new(), HashMap::new());
        for column in columns {
            match column {
                Keys::Integers(values) => integers.push(&values[..]),
                Keys::Text(values) => values.iter().for_each(|id| _ = text.insert(id.clone(), 0)),
            }
        }
        if text.is_empty() {
            return Self::of_integers(&integers);
        }
        let mut order: Vec<_> = text.iter_mut().collect();
        order.par_sort_unstable_by(|a, b| a.0.cmp(b.0));
        // Fractions, and integers too large for an `i64`.
        let value = |id: &str| id.parse::<f64>().ok().filter(|value| value.is_finite());
        if order.iter().all(|(id, _)| value(id).is_some()) {
            order.sort_by(|a, b| value(a.0).unwrap_or(0.0).total_cmp(&value(b.0).unwrap_or(0.0)));
        }
        order.into_iter().zip(0..).for_each(|((_, place), number)| *place = number);
        Ok(Self::Text(text))
    }

    fn of_integers(columns: &[&[i64]]) -> Result<Self> {
        let all = || columns.iter().flat_map(|column| column.iter().copied());
        let count: usize = columns.iter().map(|column| column.len()).sum();
        let (first, last) = (all().min().unwrap_or(0), all().max().unwrap_or(0));
        let span = last.abs_diff(first);
        let sorted = if span / 8 < count as u64 {
            let mut used = budget::repeat(false, span as usize + 1)?;
            all().for_each(|id| used[id.abs_diff(first) as usize] = true);
            if used.iter().all(|&used| used) {
                return Ok(Self::Range { first, len: used.len() });
            }
            (first..=last).zip(used).filter_map(|(id, used)| used.then_some(id)).collect()
        } else {
            let mut sorted = budget::vec(count)?;
            sorted.extend(all());
            sorted.par_sort_unstable();
            sorted.dedup();
            sorted
        };
        Ok(Self::Sorted(sorted))
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Range { len, .. } => *len,
            Self::Sorted(ids) => ids.len(),
            Self::Text(ids) => ids.len(),
        }
    }

    pub fn is_text(&self) -> bool {
        matches!(self, Self::Text(_))
    }

    #[inline]
    fn of_integer(&self, id: i64) -> Option<u32> {
        match self {
            Self::Range { first, len } => (id >= *first && id.abs_diff(*first) < *len as u64)
                .then(|| id.abs_diff(*first) as u32),
            Self::Sorted(ids) => ids.binary_search(&id).ok().map(|place| place as u32),
            Self::Text(ids) => ids.get(&*id.to_string()).copied(),
        }
    }

    /// The number of each id, or the first row whose id is unknown.
    pub fn apply(&self, keys: &Keys) -> Result<Vec<u32>, usize> {
        const BATCH: usize = 1 << 14;
        let of_text = |id: &Cow<str>| match self {
            Self::Text(ids) => ids.get(&**id).copied(),
            _ => self.of_integer(integer(id)?),
        };
        let known = |number: Option<u32>| number.unwrap_or(u32::MAX);
        let numbers: Vec<u32> = match keys {
            Keys::Integers(ids) => {
                ids.par_iter().with_min_len(BATCH).map(|&id| known(self.of_integer(id))).collect()
            }
            Keys::Text(ids) => {
                ids.par_iter().with_min_len(BATCH).map(|id| known(of_text(id))).collect()
            }
        };
        numbers.iter().position(|&number| number == u32::MAX).map_or(Ok(numbers), Err)
    }

    /// For each number, the row of `keys` that has its id; or the first row that repeats an id.
    pub fn rows(&self, keys: &Keys) -> Result<Vec<usize>, usize> {
        let mut rows = vec![usize::MAX; self.len()];
        for (row, &number) in self.apply(keys)?.iter().enumerate() {
            if std::mem::replace(&mut rows[number as usize], row) != usize::MAX {
                return Err(row);
            }
        }
        Ok(rows)
    }

    /// The ids in order; `None` if they are their own numbers.
    pub fn names(&self) -> Option<Vec<String>> {
        match self {
            Self::Range { first: 0, .. } => None,
            Self::Range { first, len } => {
                Some((0..*len).map(|step| (first + step as i64).to_string()).collect())
            }
            Self::Sorted(ids) => {
                (!ids.is_empty()).then(|| ids.iter().map(i64::to_string).collect())
            }
            Self::Text(ids) => {
                let mut names = vec![String::new(); ids.len()];
                ids.iter().for_each(|(id, &place)| names[place as usize] = id.to_string());
                unless_plain(names)
            }
        }
    }
}

/// `names`, unless they are 0, 1, 2 and so on.
pub(super) fn unless_plain(names: Vec<String>) -> Option<Vec<String>> {
    let plain = names.iter().enumerate().all(|(row, name)| *name == row.to_string());
    (!plain).then_some(names)
}
