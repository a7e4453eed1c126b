//! The building blocks of DGL's files, read without copying their data.

use super::{CLASSES, COO, CSR, METAGRAPH, TENSOR};
use crate::io::array::{Array, expand_offsets};
use crate::io::budget;
use crate::io::cursor::Cursor;
use crate::io::source::excerpt;
use crate::shape::MAX_RANK;
use crate::{Error, Result};

pub(super) type Dict<'a> = Vec<(&'a str, Array<'a>)>;

pub(super) fn magic(cursor: &mut Cursor, expected: u64, what: &str) -> Result<()> {
    let start = cursor.clone();
    if cursor.u64(what)? == expected {
        return Ok(());
    }
    Err(start.error(format!("{what} should start here; the file is damaged")))
}

pub(super) fn size(cursor: &mut Cursor, what: &str) -> Result<usize> {
    let value = cursor.u64(what)? as i64;
    usize::try_from(value).map_err(|_| cursor.error(format!("{what} is {value}")))
}

/// A count, then that many items. Each takes 8 bytes or more.
pub(super) fn list<'a, T>(
    cursor: &mut Cursor<'a>,
    what: &str,
    mut item: impl FnMut(&mut Cursor<'a>) -> Result<T>,
) -> Result<Vec<T>> {
    let count = cursor.u64(what)?;
    if count > cursor.rest().len() as u64 / 8 {
        return Err(cursor.error(format!(
            "{what} has {count} entries, but {} bytes are left; the file is cut or damaged",
            cursor.rest().len()
        )));
    }
    (0..count).map(|_| item(cursor)).collect()
}

pub(super) fn name<'a>(cursor: &mut Cursor<'a>) -> Result<&'a str> {
    let len = cursor.u64("a name")?;
    let bytes = cursor.take(len, "a name")?;
    str::from_utf8(bytes)
        .map_err(|_| cursor.error(format!("the name `{}` is not UTF-8", excerpt(bytes))))
}

pub(super) fn tensor<'a>(cursor: &mut Cursor<'a>) -> Result<Array<'a>> {
    let what = "a tensor";
    magic(cursor, TENSOR, what)?;
    // A reserved word and the device.
    cursor.take(16, what)?;
    let rank = cursor.u32(what)? as usize;
    if rank > MAX_RANK {
        return Err(cursor.error(format!("a tensor has {rank} axes; the most is {MAX_RANK}")));
    }
    let (class, bits, lanes) = (cursor.u8(what)?, cursor.u8(what)?, cursor.u16(what)?);
    let matches = |(dtype, known): &(crate::DType, u8)| {
        (*known, 8 * dtype.size(), 1) == (class, bits.into(), lanes)
    };
    let Some((dtype, _)) = CLASSES.into_iter().find(matches) else {
        let problem = format!("unknown element type (class {class}, {bits} bits, {lanes} lanes)");
        return Err(cursor.error(problem));
    };
    let shape = (0..rank).map(|_| size(cursor, "a tensor's size")).collect::<Result<_>>()?;
    let len = cursor.u64(what)?;
    Array::new(dtype, shape, cursor.take(len, "a tensor's data")?)
}

pub(super) fn dict<'a>(cursor: &mut Cursor<'a>) -> Result<Dict<'a>> {
    let mut dict = list(cursor, "a set of tensors", |cursor| Ok((name(cursor)?, tensor(cursor)?)))?;
    dict.sort_by_key(|(name, _)| *name);
    match dict.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        Some(pair) => Err(cursor.error(format!("two tensors are named `{}`", excerpt(pair[0].0)))),
        None => Ok(dict),
    }
}

/// A sparse matrix whose entries are edges.
pub(super) struct Matrix<'a> {
    /// Rows and columns.
    pub size: [usize; 2],
    /// Whether `rows` holds each row's offset, not each entry's row.
    compressed: bool,
    rows: Array<'a>,
    columns: Array<'a>,
    /// Empty if entry `i` is edge `i`.
    edge_ids: Array<'a>,
}

impl<'a> Matrix<'a> {
    pub fn read(cursor: &mut Cursor<'a>, compressed: bool) -> Result<Self> {
        let what = if compressed { "a CSR matrix" } else { "a COO matrix" };
        magic(cursor, if compressed { CSR } else { COO }, what)?;
        let (columns, rows) = (size(cursor, "a column count")?, size(cursor, "a row count")?);
        let matrix = Self::arrays(cursor, [rows, columns], compressed)?;
        // Whether the entries are sorted.
        cursor.take(if compressed { 1 } else { 2 }, what)?;
        Ok(matrix)
    }

    pub fn metagraph(cursor: &mut Cursor<'a>) -> Result<Self> {
        magic(cursor, METAGRAPH, "a metagraph")?;
        Self::read(cursor, true)
    }

    /// The three tensors of a matrix whose size is stored elsewhere.
    pub fn arrays(cursor: &mut Cursor<'a>, size: [usize; 2], compressed: bool) -> Result<Self> {
        let (rows, columns, edge_ids) = (tensor(cursor)?, tensor(cursor)?, tensor(cursor)?);
        let entries = columns.len();
        let expected = if compressed { size[0].saturating_add(1) } else { entries };
        if rows.len() != expected || ![0, entries].contains(&edge_ids.len()) {
            return Err(cursor.error(format!(
                "a matrix of {} rows and {entries} entries has {} row fields and {} edge ids",
                size[0],
                rows.len(),
                edge_ids.len()
            )));
        }
        Ok(Self { size, compressed, rows, columns, edge_ids })
    }

    pub fn entries(&self) -> usize {
        self.columns.len()
    }

    /// The row and the column of each edge, in edge order.
    pub fn edges(&self) -> Result<(Vec<u32>, Vec<u32>)> {
        let rows = match self.compressed {
            true => expand_offsets(&self.rows.ids("the row offsets")?, self.entries())?,
            false => self.rows.ids("the endpoints")?,
        };
        let columns = self.columns.ids("the endpoints")?;
        let order = self.edge_ids.ids("the edge ids")?;
        if order.iter().enumerate().all(|(entry, &edge)| entry == edge as usize) {
            return Ok((rows, columns));
        }
        let scatter = |values: Vec<u32>| {
            // No id is this large, so a place that keeps it got no entry.
            let mut placed = budget::repeat(u32::MAX, values.len())?;
            for (&edge, value) in order.iter().zip(values) {
                if let Some(place) = placed.get_mut(edge as usize) {
                    *place = value;
                }
            }
            match placed.iter().position(|&value| value == u32::MAX) {
                Some(edge) => Err(Error::invalid("load", format!("no entry has edge id {edge}"))),
                None => Ok(placed),
            }
        };
        let (rows, columns) = rayon::join(|| scatter(rows), || scatter(columns));
        Ok((rows?, columns?))
    }
}
