//! Python pickles, read as inert data.
//!
//! A call in a pickle becomes a record of what would have been called. Nothing is ever run, and a
//! class that the caller has not listed stops the reading.

mod machine;
mod numpy;

use crate::io::cursor::Cursor;
use crate::{Error, Result};
pub(super) use numpy::NUMPY_CLASSES;

/// The place of a value in its [`Pickle`]. Values refer to each other by place, so that cycles and
/// deep nesting cost nothing.
pub(super) type Ref = usize;

pub(super) enum Value<'a> {
    Integer(i64),
    /// Text or bytes; Python 2 did not tell them apart.
    Bytes(&'a [u8]),
    Text(&'a [u8]),
    /// A list or a tuple.
    List(Vec<Ref>),
    /// Keys and values in turn.
    Dict(Vec<Ref>),
    /// A class or function, by module and name.
    Class(&'a str, &'a str),
    Call {
        class: Ref,
        arguments: Ref,
        state: Option<Ref>,
    },
    /// A reference to data outside the pickle.
    External(Ref),
    None,
    /// A float, or anything else that no reader needs.
    Other,
}

pub(super) struct Pickle<'a> {
    values: Vec<Value<'a>>,
    pub root: Ref,
}

/// Whether `bytes` start as a pickle of protocol 2 or later does.
pub(super) fn is_pickle(bytes: &[u8]) -> bool {
    matches!(bytes, [0x80, 2..=5, ..])
}

fn unexpected(what: &str) -> Error {
    Error::invalid("load", format!("the pickle does not hold {what} where it should"))
}

impl<'a> Pickle<'a> {
    /// Reads one pickle. `allowed` is asked about each class but Python's dictionaries and lists.
    pub fn read(cursor: &mut Cursor<'a>, allowed: &dyn Fn(&str, &str) -> bool) -> Result<Self> {
        machine::run(cursor, allowed)
    }

    /// The number of values, counting each once more for each place that it has in a container.
    pub fn len(&self) -> usize {
        let places = |value: &Value| match value {
            Value::List(items) | Value::Dict(items) => items.len(),
            _ => 0,
        };
        self.values.len() + self.values.iter().map(places).sum::<usize>()
    }

    pub fn get(&self, value: Ref) -> &Value<'a> {
        &self.values[value]
    }

    pub fn integer(&self, value: Ref) -> Result<i64> {
        match self.get(value) {
            Value::Integer(integer) => Ok(*integer),
            _ => Err(unexpected("an integer")),
        }
    }

    pub fn size(&self, value: Ref) -> Result<usize> {
        self.integer(value)?.try_into().map_err(|_| unexpected("a size"))
    }

    pub fn sizes(&self, value: Ref) -> Result<Vec<usize>> {
        self.list(value)?.iter().map(|&item| self.size(item)).collect()
    }

    pub fn text(&self, value: Ref) -> Result<&'a str> {
        match self.get(value) {
            Value::Bytes(bytes) | Value::Text(bytes) => {
                str::from_utf8(bytes).map_err(|_| unexpected("text"))
            }
            _ => Err(unexpected("text")),
        }
    }

    pub fn list(&self, value: Ref) -> Result<&[Ref]> {
        match self.get(value) {
            Value::List(items) => Ok(items),
            _ => Err(unexpected("a list")),
        }
    }

    /// The first `N` items of a list.
    pub fn items<const N: usize>(&self, value: Ref) -> Result<[Ref; N]> {
        self.list(value)?.first_chunk().copied().ok_or_else(|| unexpected("enough items"))
    }

    /// (key, value) pairs.
    pub fn dict(&self, value: Ref) -> Result<&[[Ref; 2]]> {
        match self.get(value) {
            Value::Dict(items) => Ok(items.as_chunks().0),
            _ => Err(unexpected("a dictionary")),
        }
    }

    /// The name of what is called, its arguments, and the state given to the result.
    pub fn call(&self, value: Ref) -> Option<(&'a str, Ref, Option<Ref>)> {
        let &Value::Call { class, arguments, state } = self.get(value) else { return None };
        let &Value::Class(_, name) = self.get(class) else { return None };
        Some((name, arguments, state))
    }
}
