//! The columns of a Parquet file.

use std::borrow::Cow;
use std::cell::Cell;
use std::fmt::Display;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use parquet::basic::{ConvertedType, LogicalType, TimeUnit, Type};
use parquet::column::reader::get_typed_column_reader;
use parquet::data_type::{self as types, DataType};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::schema::types::ColumnDescriptor;

use super::values::Values;
use crate::io::budget;
use crate::io::source::{Source, excerpt};
use crate::{Error, Result};

/// The rows that are decoded at a time.
const BATCH: usize = 1 << 12;

pub(super) struct Parquet<'a> {
    source: &'a Source,
    reader: SerializedFileReader<bytes::Bytes>,
    /// The name of each column that can be read, and its number among the file's leaves.
    pub columns: Vec<(String, usize)>,
}

/// A column's values. One for each row, unless it holds lists.
struct Leaf<T> {
    values: Vec<Option<T>>,
    /// The length of each row's list. A missing one is empty.
    lengths: Option<Vec<usize>>,
}

fn damaged(source: &Source, cause: impl Display) -> Error {
    source.error(format!("the Parquet file cannot be read: {cause}"))
}

/// Runs a call into the library, which asserts on some damaged files. Such a panic becomes an
/// error, and its message is kept from the terminal.
fn guarded<T>(source: &Source, call: impl FnOnce() -> Result<T>) -> Result<T> {
    thread_local!(static IS_GUARDED: Cell<bool> = const { Cell::new(false) });
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let earlier = panic::take_hook();
        panic::set_hook(Box::new(move |about| {
            if !IS_GUARDED.get() {
                earlier(about);
            }
        }));
    });
    let before = IS_GUARDED.replace(true);
    let result = panic::catch_unwind(AssertUnwindSafe(call));
    IS_GUARDED.set(before);
    result.map_err(|_| damaged(source, "it is damaged"))?
}

/// What turns a stored integer into a number: its units in one, and whether that is a date.
fn unit(about: &ColumnDescriptor) -> Option<(f64, bool)> {
    let per_second = |unit: &TimeUnit| match unit {
        TimeUnit::MILLIS => 1e3,
        TimeUnit::MICROS => 1e6,
        TimeUnit::NANOS => 1e9,
    };
    match (about.logical_type_ref(), about.converted_type()) {
        (Some(LogicalType::Timestamp(own)), _) => Some((per_second(&own.unit), true)),
        (Some(LogicalType::Time(own)), _) => Some((per_second(&own.unit), false)),
        (_, ConvertedType::DATE) => Some((1.0 / 86_400.0, true)),
        (_, ConvertedType::TIMESTAMP_MILLIS) => Some((1e3, true)),
        (_, ConvertedType::TIMESTAMP_MICROS) => Some((1e6, true)),
        (_, ConvertedType::DECIMAL) => Some((10f64.powi(about.type_scale()), false)),
        _ => None,
    }
}

/// A decimal's digits are a signed big-endian integer of any length.
fn unscaled(bytes: &[u8]) -> f64 {
    let start = if bytes.first().is_some_and(|&byte| byte >= 0x80) { -1.0 } else { 0.0 };
    bytes.iter().fold(start, |value, &byte| value * 256.0 + f64::from(byte))
}

fn uuid(bytes: &[u8]) -> String {
    let dash = |at: usize| if matches!(at, 4 | 6 | 8 | 10) { "-" } else { "" };
    bytes.iter().enumerate().map(|(at, byte)| format!("{}{byte:02x}", dash(at))).collect()
}

impl<T> Leaf<T> {
    fn map<U>(self, convert: impl Fn(T) -> U) -> Leaf<U> {
        let values = self.values.into_iter().map(|value| value.map(&convert)).collect();
        Leaf { values, lengths: self.lengths }
    }
}

impl Leaf<String> {
    /// A list becomes its items with a bar between them.
    fn text<'a>(self) -> Values<'a> {
        let mut cells = self.values.into_iter().map(Option::unwrap_or_default);
        Values::Text(match self.lengths {
            None => cells.map(Cow::Owned).collect(),
            Some(lengths) => {
                let join = |&len: &usize| Vec::from_iter(cells.by_ref().take(len)).join("|").into();
                lengths.iter().map(join).collect()
            }
        })
    }
}

impl Leaf<f64> {
    fn numbers<'a>(self, is_whole: bool) -> Result<Values<'a>> {
        let Some(lengths) = &self.lengths else {
            return Ok(Values::Numbers(
                self.values.iter().map(|own| own.unwrap_or(f64::NAN)).collect(),
            ));
        };
        let width = lengths.iter().copied().max().unwrap_or(0);
        if width == 0 || lengths.iter().any(|&len| len != 0 && len != width) {
            return Ok(self.map(|number| number.to_string()).text());
        }
        let mut items = self.values.iter().map(|own| own.map_or(f32::NAN, |own| own as f32));
        let mut elements = budget::vec(lengths.len().saturating_mul(width))?;
        for (row, &len) in lengths.iter().enumerate() {
            elements.extend(items.by_ref().take(len));
            elements.resize((row + 1) * width, f32::NAN);
        }
        let is_whole = is_whole && elements.iter().all(|own| own.abs() <= 16_777_216.0);
        Ok(Values::Vectors(elements, [width][..].into(), is_whole))
    }
}

impl<'a> Parquet<'a> {
    pub fn open(source: &'a Source, warnings: &mut Vec<String>) -> Result<Self> {
        let bytes = bytes::Bytes::from_owner(source.clone());
        let open = || SerializedFileReader::new(bytes).map_err(|cause| damaged(source, cause));
        let reader = guarded(source, open)?;
        let (schema, mut columns) = (reader.metadata().file_metadata().schema_descr(), Vec::new());
        let leaves: Vec<usize> = (0..schema.num_columns()).collect();
        let root = |leaf: &usize| schema.get_column_root_idx(*leaf);
        for leaves in leaves.chunk_by(|a, b| root(a) == root(b)) {
            let name = schema.get_column_root(leaves[0]).name();
            match *leaves {
                // pandas stores an index without a name under this one.
                _ if name.starts_with("__index_level_") => {}
                [leaf] if schema.column(leaf).max_rep_level() <= 1 => {
                    columns.push((name.into(), leaf))
                }
                _ => {
                    let problem =
                        format!("the column `{}` is nested, and is left out", excerpt(name));
                    warnings.push(source.error(problem).to_string());
                }
            }
        }
        Ok(Self { source, reader, columns })
    }

    fn leaf<T: DataType, U>(&self, leaf: usize, convert: impl Fn(&T::T) -> U) -> Result<Leaf<U>> {
        let failed = |cause| damaged(self.source, cause);
        let about = self.reader.metadata().file_metadata().schema_descr().column(leaf);
        let (present, listed) = (about.max_def_level(), about.repeated_ancestor_def_level());
        let mut out =
            Leaf { values: Vec::new(), lengths: (about.max_rep_level() > 0).then(Vec::new) };
        let (mut depths, mut repeats, mut stored) = (Vec::new(), Vec::new(), Vec::new());
        for group in 0..self.reader.num_row_groups() {
            let group = self.reader.get_row_group(group).map_err(failed)?;
            let mut reader =
                get_typed_column_reader::<T>(group.get_column_reader(leaf).map_err(failed)?);
            loop {
                let (_, _, levels) = reader
                    .read_records(BATCH, Some(&mut depths), Some(&mut repeats), &mut stored)
                    .map_err(failed)?;
                if levels == 0 {
                    break;
                }
                budget::reserve(&mut out.values, levels, 2 * size_of::<Option<U>>())?;
                let mut values = stored.iter().map(&convert);
                for level in 0..levels {
                    let depth = depths.get(level).copied().unwrap_or(present);
                    if let Some(lengths) = &mut out.lengths {
                        if repeats.get(level).is_none_or(|&repeat| repeat == 0) {
                            budget::reserve(lengths, 1, 32)?;
                            lengths.push(0);
                        }
                        if depth < listed {
                            continue;
                        }
                        lengths.last_mut().into_iter().for_each(|len| *len += 1);
                    }
                    out.values.push(if depth == present { values.next() } else { None });
                }
                [&mut depths, &mut repeats].into_iter().for_each(Vec::clear);
                stored.clear();
            }
        }
        let rows = out.lengths.as_ref().map_or(out.values.len(), Vec::len);
        match self.reader.metadata().file_metadata().num_rows() {
            stated if stated == rows as i64 => Ok(out),
            stated => Err(damaged(self.source, format!("a column has {rows} of {stated} rows"))),
        }
    }

    /// The column at `position` among [`columns`](Self::columns).
    pub fn read(&self, position: usize) -> Result<Values<'static>> {
        guarded(self.source, || self.decode(self.columns[position].1))
    }

    fn decode(&self, leaf: usize) -> Result<Values<'static>> {
        let about = self.reader.metadata().file_metadata().schema_descr().column(leaf);
        let is_unsigned =
            matches!(about.converted_type(), ConvertedType::UINT_32 | ConvertedType::UINT_64);
        let integers = match about.physical_type() {
            Type::INT32 if is_unsigned => {
                self.leaf::<types::Int32Type, _>(leaf, |&own| i64::from(own as u32))?
            }
            Type::INT32 => self.leaf::<types::Int32Type, _>(leaf, |&own| i64::from(own))?,
            Type::INT64 => self.leaf::<types::Int64Type, _>(leaf, |&own| own)?,
            Type::INT96 => {
                let seconds =
                    self.leaf::<types::Int96Type, _>(leaf, |own| own.to_micros() as f64 / 1e6)?;
                return seconds.numbers(false).map(as_times);
            }
            Type::FLOAT => {
                return self.leaf::<types::FloatType, _>(leaf, |&own| own.into())?.numbers(false);
            }
            Type::DOUBLE => {
                return self.leaf::<types::DoubleType, _>(leaf, |&own| own)?.numbers(false);
            }
            Type::BOOLEAN => {
                let bits = self.leaf::<types::BoolType, _>(leaf, |&own| own)?;
                return match bits.lengths {
                    Some(_) => bits.map(f64::from).numbers(true),
                    None => Ok(bits.map(|bit| bit.to_string()).text()),
                };
            }
            Type::BYTE_ARRAY | Type::FIXED_LEN_BYTE_ARRAY => {
                return self.decode_bytes(leaf, &about);
            }
        };
        let is_huge = |own: &i64| own.unsigned_abs() > 1 << 53;
        let is_any = |test: &dyn Fn(&i64) -> bool| integers.values.iter().flatten().any(test);
        match unit(&about) {
            Some((unit, is_date)) => {
                let numbers = integers.map(|own| own as f64 / unit).numbers(false)?;
                Ok(if is_date { as_times(numbers) } else { numbers })
            }
            None if is_unsigned && is_any(&|own| *own < 0) => {
                Ok(integers.map(|own| (own as u64).to_string()).text())
            }
            None if integers.lengths.is_none() && integers.values.iter().all(Option::is_some) => {
                Ok(Values::Whole(integers.values.into_iter().flatten().collect()))
            }
            None if is_any(&is_huge) => Ok(integers.map(|own| own.to_string()).text()),
            None => integers.map(|own| own as f64).numbers(true),
        }
    }

    fn decode_bytes(&self, leaf: usize, about: &ColumnDescriptor) -> Result<Values<'static>> {
        fn read<U>(
            file: &Parquet,
            leaf: usize,
            kind: Type,
            convert: impl Fn(&[u8]) -> U,
        ) -> Result<Leaf<U>> {
            match kind {
                Type::BYTE_ARRAY => {
                    file.leaf::<types::ByteArrayType, _>(leaf, |own| convert(own.data()))
                }
                _ => file.leaf::<types::FixedLenByteArrayType, _>(leaf, |own| convert(own.data())),
            }
        }
        let kind = about.physical_type();
        let half =
            |bytes: &[u8]| half::f16::from_le_bytes(bytes.try_into().unwrap_or_default()).to_f64();
        match (about.logical_type_ref(), unit(about)) {
            (_, Some((unit, _))) => {
                read(self, leaf, kind, |own| unscaled(own) / unit)?.numbers(false)
            }
            (Some(LogicalType::Float16), _) => read(self, leaf, kind, half)?.numbers(false),
            (Some(LogicalType::Uuid), _) => Ok(read(self, leaf, kind, uuid)?.text()),
            _ => {
                // Bytes that are no text must still stay apart.
                let text = |own: &[u8]| match str::from_utf8(own) {
                    Ok(text) => text.into(),
                    Err(_) => own.escape_ascii().to_string(),
                };
                Ok(read(self, leaf, kind, text)?.text())
            }
        }
    }
}

fn as_times(values: Values) -> Values {
    if let Values::Numbers(seconds) = values { Values::Times(seconds, None) } else { values }
}
