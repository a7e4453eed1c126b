//! Numbers the ids of a file from 0, in sorted order as DGL does.

use std::borrow::Cow;
use std::sync::OnceLock;

use foldhash::HashMap;
use rayon::prelude::*;

use super::text::{Keys, integer};
use super::{budget, distinct};
use crate::Result;
use crate::topology::check_count;

/// The distinct ids, each with its place in their order.
pub(super) enum Numbering {
    /// Every integer of a range.
    Range { first: i64, len: usize },
    /// Ascending integers.
    Sorted(Vec<i64>),
    /// The ids in order, and their places once one has been looked up.
    Text(Vec<String>, OnceLock<HashMap<String, u32>>),
}

/// Flipping this bit makes an integer's big-endian bytes sort as its value does.
const SIGN: i64 = i64::MIN;

impl Numbering {
    /// Numbers the ids in `columns`. Numbers are ordered by value, and text by code point.
    pub fn new(columns: &[&Keys]) -> Result<Self> {
        match Self::range(columns)? {
            Some(range) => Ok(range),
            None => Ok(Self::with_numbers(columns)?.0),
        }
    }

    /// Like [`new`](Self::new), with the number of each id in each column. That is much quicker
    /// than [`apply`](Self::apply) on a large file.
    pub fn with_numbers(columns: &[&Keys]) -> Result<(Self, Vec<Vec<u32>>)> {
        let lengths: Vec<usize> = columns.iter().map(|column| column.len()).collect();
        if let Some(range) = Self::range(columns)? {
            check_count("ids", range.len())?;
            let numbers = columns.iter().map(|own| range.apply(own).unwrap_or_default()).collect();
            return Ok((range, numbers));
        }
        let has_text = columns.iter().any(|own| matches!(own, Keys::Text(ids) if !ids.is_empty()));
        let write = |column: usize, row: usize, out: &mut Vec<u8>| match columns[column] {
            Keys::Text(ids) => out.extend_from_slice(ids[row].as_bytes()),
            Keys::Integers(ids) if has_text => out.extend(ids[row].to_string().bytes()),
            Keys::Integers(ids) => out.extend((ids[row] ^ SIGN).to_be_bytes()),
        };
        if !has_text {
            let read =
                |bytes: &[u8]| i64::from_be_bytes(bytes.try_into().unwrap_or_default()) ^ SIGN;
            let (ids, numbers) = distinct::number(&lengths, write, read, |_| None)?;
            return Ok((Self::Sorted(ids), numbers));
        }
        // Fractions, and integers too large for an `i64`.
        let value =
            |id: &[u8]| str::from_utf8(id).ok()?.parse().ok().filter(|it: &f64| it.is_finite());
        let read = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        let (names, numbers) = distinct::number(&lengths, write, read, value)?;
        Ok((Self::Text(names, OnceLock::new()), numbers))
    }

    /// The usual case, which needs no table: integers without a gap.
    fn range(columns: &[&Keys]) -> Result<Option<Self>> {
        let mut integers = Vec::new();
        for column in columns.iter().filter(|column| column.len() > 0) {
            let Keys::Integers(ids) = column else { return Ok(None) };
            integers.push(&ids[..]);
        }
        let all = || integers.iter().flat_map(|column| column.iter().copied());
        let count: usize = integers.iter().map(|column| column.len()).sum();
        let (first, last) = (all().min().unwrap_or(0), all().max().unwrap_or(0));
        if last.abs_diff(first) >= count as u64 {
            return Ok(None);
        }
        let len = last.abs_diff(first) as usize + 1;
        let mut used = budget::repeat(0u64, len.div_ceil(64))?;
        all().map(|id| id.abs_diff(first)).for_each(|at| used[at as usize / 64] |= 1 << (at % 64));
        let distinct: usize = used.iter().map(|bits| bits.count_ones() as usize).sum();
        Ok((distinct == len).then_some(Self::Range { first, len }))
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Range { len, .. } => *len,
            Self::Sorted(ids) => ids.len(),
            Self::Text(ids, _) => ids.len(),
        }
    }

    pub fn is_text(&self) -> bool {
        matches!(self, Self::Text(..))
    }

    #[inline]
    fn of_integer(&self, id: i64) -> Option<u32> {
        match self {
            Self::Range { first, len } => (id >= *first && id.abs_diff(*first) < *len as u64)
                .then(|| id.abs_diff(*first) as u32),
            Self::Sorted(ids) => ids.binary_search(&id).ok().map(|place| place as u32),
            Self::Text(..) => self.of_text(&id.to_string()),
        }
    }

    fn of_text(&self, id: &str) -> Option<u32> {
        let Self::Text(ids, places) = self else { return self.of_integer(integer(id)?) };
        places.get_or_init(|| ids.iter().cloned().zip(0..).collect()).get(id).copied()
    }

    /// The number of each id, or the first row whose id is unknown.
    pub fn apply(&self, keys: &Keys) -> Result<Vec<u32>, usize> {
        const BATCH: usize = 1 << 14;
        let known = |number: Option<u32>| number.unwrap_or(u32::MAX);
        let numbers: Vec<u32> = match keys {
            Keys::Integers(ids) => {
                ids.par_iter().with_min_len(BATCH).map(|&id| known(self.of_integer(id))).collect()
            }
            Keys::Text(ids) => {
                let number = |id: &Cow<str>| known(self.of_text(id));
                ids.par_iter().with_min_len(BATCH).map(number).collect()
            }
        };
        numbers.iter().position(|&number| number == u32::MAX).map_or(Ok(numbers), Err)
    }

    /// For each number, the row of `keys` that has its id; or the first row that repeats an id.
    #[cfg(feature = "graphml")]
    pub fn rows(&self, keys: &Keys) -> Result<Vec<usize>, usize> {
        let mut rows = vec![usize::MAX; self.len()];
        for (row, &number) in self.apply(keys)?.iter().enumerate() {
            if std::mem::replace(&mut rows[number as usize], row) != usize::MAX {
                return Err(row);
            }
        }
        Ok(rows)
    }

    /// The id that has this number.
    pub fn name(&self, number: usize) -> String {
        match self {
            Self::Range { first, .. } => (first + number as i64).to_string(),
            Self::Sorted(ids) => ids[number].to_string(),
            Self::Text(ids, _) => ids[number].clone(),
        }
    }

    /// The ids in order.
    pub fn into_names(self) -> Vec<String> {
        match self {
            Self::Text(ids, _) => ids,
            _ => (0..self.len()).map(|number| self.name(number)).collect(),
        }
    }

    /// The ids in order; `None` if they are their own numbers.
    pub fn names(&self) -> Option<Vec<String>> {
        match self {
            Self::Range { first: 0, .. } => None,
            _ => unless_plain((0..self.len()).map(|number| self.name(number)).collect()),
        }
    }
}

/// `names`, unless they are 0, 1, 2 and so on.
pub(super) fn unless_plain(names: Vec<String>) -> Option<Vec<String>> {
    let plain = names.iter().enumerate().all(|(row, name)| *name == row.to_string());
    (!plain).then_some(names)
}
