//! Parquet tables. They become CSV in memory, so that their columns mean what they do in text.

use std::panic::{AssertUnwindSafe, catch_unwind};

use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::Field;

use crate::Result;
use crate::io::budget;
use crate::io::source::Source;
use crate::io::stated::Stated;

pub(in crate::io) fn is_parquet(bytes: &[u8]) -> bool {
    bytes.starts_with(b"PAR1\x15") || (bytes.starts_with(b"PAR1") && bytes.ends_with(b"PAR1"))
}

/// Dates and times are counts of their own unit.
fn value(field: &Field) -> String {
    match field {
        Field::Null => String::new(),
        Field::Str(text) => text.clone(),
        Field::Bytes(bytes) => String::from_utf8_lossy(bytes.data()).into(),
        Field::Float(number) => format!("{number:?}"),
        Field::Double(number) => format!("{number:?}"),
        Field::Date(count) | Field::TimeMillis(count) => count.to_string(),
        Field::TimeMicros(count)
        | Field::TimestampMillis(count)
        | Field::TimestampMicros(count) => count.to_string(),
        Field::ListInternal(list) => {
            let item =
                |item: &Field| if *item == Field::Null { "null".into() } else { value(item) };
            format!("[{}]", Vec::from_iter(list.elements().iter().map(item)).join(", "))
        }
        other => other.to_string(),
    }
}

fn write_row(cells: impl Iterator<Item = String>, out: &mut String) {
    for (index, cell) in cells.enumerate() {
        out.extend((index > 0).then_some(','));
        out.extend(["\"", &cell.replace('"', "\"\""), "\""]);
    }
    out.push('\n');
}

/// Errors about its cells count the header as the first row.
pub(in crate::io) fn as_text(source: &Source) -> Result<Source> {
    let damaged = |cause: &dyn std::fmt::Display| {
        source.error(format!("the Parquet file cannot be read: {cause}"))
    };
    let convert = || {
        let bytes = bytes::Bytes::from_owner(source.clone());
        let reader = SerializedFileReader::new(bytes).map_err(|cause| damaged(&cause))?;
        let (columns, mut text) =
            (reader.metadata().file_metadata().schema().get_fields(), String::new());
        // pandas stores an index without a name under this one.
        let name = |name: &str| {
            if name.starts_with("__index_level_") { String::new() } else { name.into() }
        };
        let kept: Vec<_> = columns.iter().map(|column| name(column.name())).collect();
        write_row(kept.iter().filter(|name| !name.is_empty()).cloned(), &mut text);
        for row in reader.get_row_iter(None).map_err(|cause| damaged(&cause))? {
            let (row, room) = (row.map_err(|cause| damaged(&cause))?, text.capacity());
            let cells = row.get_column_iter().zip(&kept).filter(|(_, name)| !name.is_empty());
            write_row(cells.map(|((_, field), _)| value(field)), &mut text);
            if text.capacity() != room {
                budget::check("load", text.capacity(), 2)?;
            }
        }
        Source::new(&source.path, text.into_bytes())
    };
    // The library asserts on some damaged files.
    let text = catch_unwind(AssertUnwindSafe(convert)).map_err(|_| damaged(&"it is damaged"))??;
    let (separator, header, comment) = (Some(b','), Some(true), Some(None));
    Ok(text.stating(Stated {
        separator,
        header,
        comment,
        encoding: Some(encoding_rs::UTF_8),
        ..source.stated
    }))
}
