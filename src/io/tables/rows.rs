//! One file's ids and columns, before they are matched with those of the others.

use super::columns::Piece;
use super::sheet::{Named, Sheet};
use crate::io::numbering::Numbering;
use crate::io::text::Keys;
use crate::{Error, Result};

/// The roles of a table's key columns: its id or an edge's source, an edge's destination, the name
/// of its relation, and the id of its graph.
pub(super) const FIRST: usize = 0;
pub(super) const SECOND: usize = 1;
pub(super) const RELATION: usize = 2;
pub(super) const GRAPH: usize = 3;

pub(super) const REPEATED: &str =
    "is the id of an earlier row too; a column of ids has each only once";

/// All that one file holds.
pub(super) struct Rows<'a> {
    pub sheet: Sheet<'a>,
    /// For each role, its column and that column's ids.
    keys: [Option<(usize, Keys<'a>)>; 4],
    pub columns: Vec<Named<'a>>,
    /// For each role, the number of each row's id, once ids have been numbered.
    pub numbers: [Vec<u32>; 4],
}

pub(super) struct NodeRows<'a> {
    pub node_type: String,
    pub rows: Rows<'a>,
}

pub(super) struct EdgeRows<'a> {
    pub name: String,
    pub types: Option<[String; 2]>,
    pub rows: Rows<'a>,
}

impl<'a> Rows<'a> {
    pub fn read(
        sheet: Sheet<'a>,
        roles: [Option<usize>; 4],
        skipped: Option<usize>,
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        let (keys, columns) =
            sheet.read(&Vec::from_iter(roles.into_iter().flatten()), skipped, warnings)?;
        let mut keys = keys.into_iter();
        let keys = roles.map(|at| Some((at?, keys.next()?)));
        Ok(Self { sheet, keys, columns, numbers: Default::default() })
    }

    pub fn keys(&self, role: usize) -> Option<&Keys<'a>> {
        self.keys[role].as_ref().map(|own| &own.1)
    }

    pub fn len(&self) -> usize {
        self.keys(FIRST).map_or(0, Keys::len)
    }

    pub fn error(&self, role: usize, row: usize, problem: impl std::fmt::Display) -> Error {
        self.sheet.cell_error(row, self.keys[role].as_ref().map_or(0, |own| own.0), problem)
    }

    pub fn title(&self, role: usize) -> &str {
        self.keys[role].as_ref().map_or("", |own| &self.sheet.names[own.0])
    }

    /// The graph of a row; 0 in a table that does not say.
    pub fn graph(&self, row: usize) -> u32 {
        self.numbers[GRAPH].get(row).copied().unwrap_or(0)
    }

    pub fn piece(&mut self) -> Piece<'a> {
        Piece {
            source: self.sheet.source,
            rows: self.len(),
            columns: std::mem::take(&mut self.columns),
        }
    }
}

/// Numbers the ids that have these roles together, in all the tables that have them.
pub(super) fn number<'a, 'b: 'a>(
    tables: impl Iterator<Item = (&'a mut Rows<'b>, &'a [usize])>,
) -> Result<Numbering> {
    let mut tables: Vec<_> = tables.collect();
    let keys =
        tables.iter().flat_map(|(rows, roles)| roles.iter().filter_map(|&role| rows.keys(role)));
    let (numbering, numbers) = Numbering::with_numbers(&Vec::from_iter(keys))?;
    let mut numbers = numbers.into_iter();
    for (rows, roles) in &mut tables {
        for &role in roles.iter().filter(|&&role| rows.keys[role].is_some()) {
            rows.numbers[role] = numbers.next().unwrap_or_default();
        }
    }
    Ok(numbering)
}
