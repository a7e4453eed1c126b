//! Finds the distinct values of long columns, in time that follows their length.
//!
//! One hash table for all of them would outgrow the processor's caches, and each lookup would take
//! longer the larger the file is. So the values are first dealt into parts by their hash. Each part
//! has a table that fits a cache, and its results are dealt back in the same order.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use rayon::prelude::*;

use super::budget;
use crate::Result;
use crate::topology::check_count;

/// The rows that one thread deals at a time.
const CHUNK: usize = 1 << 17;
/// A part gets about this many rows, until there are [`MOST_PARTS`].
const PART: usize = 1 << 14;
const MOST_PARTS: usize = 1 << 10;

/// Some rows of a column, in the order of their parts.
struct Dealt {
    column: usize,
    /// The part of each row.
    parts: Vec<u16>,
    /// Where each part starts in `ends`, and where the last one ends.
    starts: Vec<usize>,
    /// Where each value ends in `bytes`, after a zero.
    ends: Vec<usize>,
    bytes: Vec<u8>,
}

impl Dealt {
    fn new(
        column: usize,
        rows: std::ops::Range<usize>,
        count: usize,
        hasher: &RandomState,
        write: impl Fn(usize, usize, &mut Vec<u8>),
    ) -> Self {
        let (mut plain, mut bounds, mut starts) = (Vec::new(), vec![0], vec![0; count + 1]);
        let mut parts = Vec::with_capacity(rows.len());
        for row in rows {
            let start = plain.len();
            write(column, row, &mut plain);
            bounds.push(plain.len());
            let part = (hasher.hash_one(&plain[start..]) >> 32) as usize & (count - 1);
            parts.push(part as u16);
            starts[part + 1] += 1;
        }
        (0..count).for_each(|part| starts[part + 1] += starts[part]);
        let (mut next, mut order) = (starts.clone(), vec![0u32; parts.len()]);
        for (row, &part) in (0..).zip(&parts) {
            order[next[usize::from(part)]] = row;
            next[usize::from(part)] += 1;
        }
        let (mut bytes, mut ends) =
            (Vec::with_capacity(plain.len()), Vec::with_capacity(bounds.len()));
        ends.push(0);
        for row in order {
            bytes.extend_from_slice(&plain[bounds[row as usize]..bounds[row as usize + 1]]);
            ends.push(bytes.len());
        }
        Self { column, parts, starts, ends, bytes }
    }

    fn values(&self, part: usize) -> impl Iterator<Item = &[u8]> {
        let ends = &self.ends[self.starts[part]..=self.starts[part + 1]];
        ends.windows(2).map(|span| &self.bytes[span[0]..span[1]])
    }
}

/// The first bytes of a value, which spare most comparisons a visit to the rest.
fn prefix(value: &[u8]) -> u128 {
    let (mut bytes, len) = ([0; 16], value.len().min(16));
    bytes[..len].copy_from_slice(&value[..len]);
    u128::from_be_bytes(bytes)
}

/// The distinct values in order, and for each column the place of each row's value among them.
///
/// `write` appends the bytes of a column's row, and `read` makes a value of such bytes. They are
/// ordered by `size` if all have one, and else as bytes.
pub(super) fn number<T: Send>(
    lengths: &[usize],
    write: impl Fn(usize, usize, &mut Vec<u8>) + Sync,
    read: impl Fn(&[u8]) -> T + Sync,
    size: impl Fn(&[u8]) -> Option<f64>,
) -> Result<(Vec<T>, Vec<Vec<u32>>)> {
    let total: usize = lengths.iter().sum();
    budget::check("load", total, 40)?;
    let (count, hasher) =
        ((total / PART).next_power_of_two().min(MOST_PARTS), RandomState::default());
    let spans = lengths.iter().enumerate().flat_map(|(column, &len)| {
        (0..len).step_by(CHUNK).map(move |start| (column, start..len.min(start + CHUNK)))
    });
    let deal = |(column, rows)| Dealt::new(column, rows, count, &hasher, &write);
    let chunks: Vec<Dealt> = Vec::from_iter(spans).into_par_iter().map(deal).collect();

    // Each part numbers its own values, in the order that they come.
    let own_numbers = |part: usize| {
        let (mut seen, mut values) = (HashMap::<&[u8], u32>::default(), Vec::new());
        let numbers = chunks.iter().flat_map(|chunk| chunk.values(part)).map(|value| {
            *seen.entry(value).or_insert_with(|| {
                values.push(value);
                values.len() as u32 - 1
            })
        });
        let numbers: Vec<u32> = numbers.collect();
        (values, numbers)
    };
    let (values, mut numbers): (Vec<_>, Vec<_>) =
        (0..count).into_par_iter().map(own_numbers).unzip();
    let distinct = values.iter().map(Vec::len).sum();
    check_count("distinct ids", distinct)?;
    budget::check("load", distinct, 128)?;

    let mut sorted = Vec::with_capacity(distinct);
    sorted.extend(values.iter().flatten().zip(0u32..).map(|(&own, at)| (prefix(own), own, at)));
    sorted.par_sort_unstable();
    if sorted.iter().all(|own| size(own.1).is_some()) {
        sorted.sort_by(|a, b| size(a.1).unwrap_or(0.0).total_cmp(&size(b.1).unwrap_or(0.0)));
    }
    let mut places = vec![0; distinct];
    (0..).zip(&sorted).for_each(|(place, own)| places[own.2 as usize] = place);
    let mut first = 0;
    for (values, numbers) in values.iter().zip(&mut numbers) {
        numbers.iter_mut().for_each(|number| *number = places[first + *number as usize]);
        first += values.len();
    }

    let mut next: Vec<_> = numbers.iter().map(|numbers| numbers.iter().copied()).collect();
    let mut columns: Vec<Vec<u32>> = lengths.iter().map(|&len| Vec::with_capacity(len)).collect();
    for Dealt { column, parts, .. } in &chunks {
        columns[*column].extend(parts.iter().filter_map(|&part| next[usize::from(part)].next()));
    }
    Ok((sorted.par_iter().map(|own| read(own.1)).collect(), columns))
}
