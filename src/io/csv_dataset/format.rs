//! Ids and values as the text of cells, which pandas and Python read back unchanged.

use std::collections::HashSet;
use std::fmt::Write as _;

use crate::io::text::is_value;
use crate::{DType, Features, Result, Tensor};

/// Whether a spreadsheet would run this text, or drop its first character.
pub fn is_formula(text: &str) -> bool {
    text.trim_start().starts_with(['=', '+', '-', '@', '\'']) || text.starts_with(['\t', '\r'])
}

/// A YAML string that no version of YAML takes for a number or a bool.
pub(super) fn yaml_text(text: &str) -> String {
    let mut quoted = String::from('"');
    for letter in text.chars() {
        let _ = match letter {
            '"' | '\\' => write!(quoted, "\\{letter}"),
            ' '..='~' => write!(quoted, "{letter}"),
            _ => write!(quoted, "\\U{:08x}", u32::from(letter)),
        };
    }
    quoted + "\""
}

/// How a column of ids is written.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum IdStyle {
    /// The row numbers, not the names.
    Numbers,
    Names,
    /// Every name after an apostrophe, which leaves their order as it is.
    Escaped,
}

impl IdStyle {
    /// Names are written only if sorting them gives the nodes their present numbers.
    pub fn for_nodes(tables: &[&Features]) -> Self {
        let lists: Vec<&[String]> = tables.iter().filter_map(|table| table.row_names()).collect();
        let names = || lists.iter().flat_map(|list| list.iter());
        let number = |name: &String| name.parse::<i64>().ok();
        if lists.is_empty() {
            return Self::Numbers;
        }
        if names().all(|name| number(name).is_some())
            && lists.iter().all(|list| list.is_sorted_by(|a, b| number(a) < number(b)))
        {
            return Self::Names;
        }
        // As text, the row numbers of a graph without names are in order only up to 9.
        let ordered = |table: &&Features| {
            table.row_names().map_or(table.rows() <= 10, |list| list.is_sorted_by(|a, b| a < b))
        };
        if tables.iter().all(ordered) { Self::for_text(names()) } else { Self::Numbers }
    }

    pub fn for_graphs(names: &[String], graphs: usize) -> Self {
        let is_number = |name: &String| name.parse::<i64>().is_ok_and(|id| id.to_string() == *name);
        match names.iter().collect::<HashSet<_>>().len() == graphs && names.len() == graphs {
            true if names.iter().all(is_number) => Self::Names,
            true => Self::for_text(names.iter()),
            false => Self::Numbers,
        }
    }

    fn for_text<'a>(mut names: impl Iterator<Item = &'a String>) -> Self {
        if names.any(|name| is_formula(name) || is_value(name)) {
            Self::Escaped
        } else {
            Self::Names
        }
    }

    pub fn write(self, cell: &mut String, names: Option<&[String]>, row: usize) {
        if self == Self::Escaped {
            cell.push('\'');
        }
        let _ = match names.filter(|_| self != Self::Numbers) {
            Some(names) => cell.write_str(&names[row]),
            None => write!(cell, "{row}"),
        };
    }
}

enum Values {
    Bools(Vec<bool>),
    Signed(Vec<i64>),
    Unsigned(Vec<u64>),
    Singles(Vec<f32>),
    Doubles(Vec<f64>),
}

/// A feature, ready to be written row by row.
pub(super) struct Cells {
    values: Values,
    row_shape: Vec<usize>,
}

impl Cells {
    pub fn new(name: &str, tensor: &Tensor) -> Result<Self> {
        let cast = |dtype| tensor.detach().cast(dtype);
        let values = match tensor.dtype() {
            DType::Bool => Values::Bools(tensor.to_vec()?),
            // DGL's binary files hold masks as bytes.
            DType::U8 if name.ends_with("_mask") && tensor.to_bytes()?.iter().all(|&it| it < 2) => {
                Values::Bools(tensor.to_bytes()?.iter().map(|&byte| byte == 1).collect())
            }
            DType::U64 => Values::Unsigned(tensor.to_vec()?),
            DType::F64 => Values::Doubles(tensor.to_vec()?),
            dtype if dtype.is_float() => Values::Singles(cast(DType::F32)?.to_vec()?),
            _ => Values::Signed(cast(DType::I64)?.to_vec()?),
        };
        Ok(Self { values, row_shape: tensor.rows("save_csv")?.1.into() })
    }

    pub fn has_nan_in_vector(&self) -> bool {
        !self.row_shape.is_empty()
            && match &self.values {
                Values::Singles(values) => values.iter().any(|value| value.is_nan()),
                Values::Doubles(values) => values.iter().any(|value| value.is_nan()),
                _ => false,
            }
    }

    pub fn write(&self, cell: &mut String, row: usize) {
        self.nested(cell, row, &self.row_shape);
    }

    /// Item number `index` among those of shape `shape`.
    fn nested(&self, cell: &mut String, index: usize, shape: &[usize]) {
        let Some((&len, inner)) = shape.split_first() else { return self.scalar(cell, index) };
        cell.push('[');
        for item in 0..len {
            cell.push_str(if item == 0 { "" } else { ", " });
            self.nested(cell, index * len + item, inner);
        }
        cell.push(']');
    }

    fn scalar(&self, cell: &mut String, index: usize) {
        let double = |cell: &mut String, value: f64| match value {
            _ if value.is_nan() => cell.write_str("nan"),
            // Python has no literal for infinity, but this overflows to it.
            _ if value.is_infinite() && !self.row_shape.is_empty() => {
                write!(cell, "{}e999", value.signum())
            }
            _ => write!(cell, "{value:?}"),
        };
        let _ = match &self.values {
            Values::Bools(values) => cell.write_str(if values[index] { "True" } else { "False" }),
            Values::Signed(values) => write!(cell, "{}", values[index]),
            Values::Unsigned(values) => write!(cell, "{}", values[index]),
            Values::Doubles(values) => double(cell, values[index]),
            Values::Singles(values) => {
                let (value, start) = (values[index], cell.len());
                let _ = write!(cell, "{value:?}");
                // Readers round twice, through f64, which the shortest form does not always survive.
                let survives = cell[start..].parse::<f64>().is_ok_and(|read| read as f32 == value);
                if value.is_finite() && survives {
                    return;
                }
                cell.truncate(start);
                double(cell, value.into())
            }
        };
    }
}
