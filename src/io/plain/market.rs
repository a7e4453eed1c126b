//! Matrix Market files.

use crate::io::budget;
use crate::io::numbering::Numbering;
use crate::io::sparse::Sparse;
use crate::io::text::{Dialect, Kind, SPACES, Table, Text};
use crate::{DType, HeteroGraph, Ids, Result, Tensor};

pub(super) fn is_market(text: &Text) -> bool {
    let banner = text.content.trim_start().trim_start_matches('%');
    text.content.trim_start().starts_with('%')
        && banner.get(..12).is_some_and(|word| word.eq_ignore_ascii_case("MatrixMarket"))
}

pub(super) fn read(text: &Text) -> Result<HeteroGraph> {
    let banner = text.content.trim_start().split(['\n', '\r']).next().unwrap_or_default();
    let banner = banner.to_lowercase();
    let (has_values, mirror) = match banner.split_whitespace().skip(1).collect::<Vec<_>>()[..] {
        ["matrix", "coordinate", field @ ("pattern" | "integer" | "real" | "double"), symmetry] => {
            let mirror = match symmetry {
                "general" => None,
                "symmetric" | "hermitian" => Some(1.0),
                "skew-symmetric" => Some(-1.0),
                _ => return Err(text.error(0, "the symmetry is not one that Matrix Market has")),
            };
            (field != "pattern", mirror)
        }
        _ => {
            return Err(text.source.error(
                "of Matrix Market's forms, only `matrix coordinate` with real, integer or pattern \
                 entries is a graph; scipy.io.mmwrite writes that for a real sparse matrix",
            ));
        }
    };
    let dialect = Dialect::new(SPACES, true);
    let sizes = dialect.rows(&text.content, 0).next();
    let numbers = sizes.as_ref().and_then(|row| row.whole_numbers());
    let (Some(sizes), Some(&[rows, columns, entries])) = (sizes, numbers.as_deref()) else {
        return Err(text.source.error("the line with the rows, columns and entries is missing"));
    };
    let names = ["row", "column", "value"][..2 + usize::from(has_values)].iter();
    let table =
        Table { text, dialect, start: sizes.end, names: names.map(|&name| name.into()).collect() };
    let kinds = [(0, Kind::Integers), (1, Kind::Integers), (2, Kind::Values)];
    let mut read = table.read(&kinds[..table.names.len()])?;
    if read[0].rows() != entries {
        let problem = format!("{entries} entries are announced, but {} follow", read[0].rows());
        return Err(text.error(sizes.start, problem));
    }
    let values = read.split_off(2).pop().map(|values| values.into_tensor(false)).transpose()?;
    let mut places = [Vec::new(), Vec::new()];
    for (axis, (column, len)) in read.into_iter().zip([rows, columns]).enumerate() {
        let outside = |row| table.cell_error(row, axis, format!("is not from 1 to {len}"));
        places[axis] =
            Numbering::Range { first: 1, len }.apply(&column.into_keys()).map_err(outside)?;
    }
    let mut matrix = Sparse { shape: [rows, columns], places, values };
    if let Some(sign) = mirror {
        if rows != columns {
            return Err(text.error(sizes.start, "a symmetric matrix must be square"));
        }
        add_mirrored(&mut matrix, sign)?;
    }
    matrix.into_graph()
}

/// A symmetric matrix stores one triangle. This appends the other, with its values times `sign`.
fn add_mirrored(
    Sparse { places: [rows, columns], values, .. }: &mut Sparse,
    sign: f64,
) -> Result<()> {
    budget::check("load", rows.len(), 24)?;
    let off_diagonal: Vec<_> = (0..rows.len()).filter(|&at| rows[at] != columns[at]).collect();
    for &at in &off_diagonal {
        rows.push(columns[at]);
        columns.push(rows[at]);
    }
    if let Some(values) = values {
        let mut mirrored = values.gather(&Ids::new(&off_diagonal)?)?;
        if sign < 0.0 {
            mirrored = mirrored.cast(DType::F64)?.mul(sign)?.cast(values.dtype())?;
        }
        *values = Tensor::concat(&[&*values, &mirrored], 0)?;
    }
    Ok(())
}
