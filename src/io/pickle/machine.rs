//! The stack machine that a pickle is a program for, in protocols 2 to 5.

use std::collections::HashMap;

use super::{Pickle, Ref, Value};
use crate::io::budget;
use crate::io::cursor::Cursor;
use crate::io::source::excerpt;
use crate::{Error, Result};

const WHAT: &str = "the pickle";

struct Machine<'a, 'b> {
    cursor: &'b mut Cursor<'a>,
    allowed: &'b dyn Fn(&str, &str) -> bool,
    pickle: Pickle<'a>,
    stack: Vec<Ref>,
    marks: Vec<usize>,
    memo: HashMap<u32, Ref>,
}

pub(super) fn run<'a>(
    cursor: &mut Cursor<'a>,
    allowed: &dyn Fn(&str, &str) -> bool,
) -> Result<Pickle<'a>> {
    let (pickle, (stack, marks, memo)) =
        (Pickle { values: Vec::new(), root: 0 }, Default::default());
    let mut machine = Machine { cursor, allowed, pickle, stack, marks, memo };
    for steps in 1usize.. {
        // One byte can make a value, and the vectors double as they grow.
        if steps.is_power_of_two() {
            budget::check("load", steps, 2 * size_of::<Value>())?;
        }
        match machine.cursor.u8(WHAT)? {
            b'.' => break,
            code => machine.step(code)?,
        }
    }
    machine.pickle.root = machine.pop()?;
    Ok(machine.pickle)
}

fn is_dictionary(module: &str, name: &str) -> bool {
    module == "collections" && matches!(name, "OrderedDict" | "defaultdict")
}

impl<'a> Machine<'a, '_> {
    fn damaged(&self) -> Error {
        self.cursor.error("the pickle is damaged")
    }

    fn pop(&mut self) -> Result<Ref> {
        self.stack.pop().ok_or_else(|| self.damaged())
    }

    fn top(&self) -> Result<Ref> {
        self.stack.last().copied().ok_or_else(|| self.damaged())
    }

    fn pop_many(&mut self, count: usize) -> Result<Vec<Ref>> {
        let start = self.stack.len().checked_sub(count).ok_or_else(|| self.damaged())?;
        Ok(self.stack.split_off(start))
    }

    fn pop_to_mark(&mut self) -> Result<Vec<Ref>> {
        let count = self.marks.pop().and_then(|mark| self.stack.len().checked_sub(mark));
        self.pop_many(count.ok_or_else(|| self.damaged())?)
    }

    /// An unsigned number of `width` bytes.
    fn number(&mut self, width: u64) -> Result<u64> {
        let bytes = self.cursor.take(width, WHAT)?;
        Ok(bytes.iter().rev().fold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    /// Bytes that follow their count, which takes `width` bytes.
    fn counted(&mut self, width: u64) -> Result<&'a [u8]> {
        let len = self.number(width)?;
        self.cursor.take(len, WHAT)
    }

    fn line(&mut self) -> Result<&'a str> {
        let len = memchr::memchr(b'\n', self.cursor.rest()).ok_or_else(|| self.damaged())?;
        str::from_utf8(&self.cursor.take(len as u64 + 1, WHAT)?[..len]).map_err(|_| self.damaged())
    }

    fn class(&self, module: &'a str, name: &'a str) -> Result<Value<'a>> {
        let is_list = matches!(module, "builtins" | "__builtin__") && name == "list";
        if is_list || is_dictionary(module, name) || (self.allowed)(module, name) {
            return Ok(Value::Class(module, name));
        }
        let class = excerpt(format!("{module}.{name}"));
        Err(Error::invalid(
            "load",
            format!("the pickle refers to `{class}`, which is not plain data, and no code is run"),
        ))
    }

    fn call(&mut self) -> Result<Value<'a>> {
        let (arguments, class) = (self.pop()?, self.pop()?);
        let &Value::Class(module, name) = self.pickle.get(class) else {
            return Err(self.damaged());
        };
        if !is_dictionary(module, name) {
            return Ok(Value::Call { class, arguments, state: None });
        }
        // Python 2 gave an ordered dictionary its items as a list of pairs. The list is used up,
        // so that a small file cannot have it copied again and again.
        let given = match self.pickle.items(arguments).map(|[at]| &mut self.pickle.values[at]) {
            Ok(Value::List(pairs)) => std::mem::take(pairs),
            _ => Vec::new(),
        };
        let pairs = given.iter().map(|&pair| self.pickle.items::<2>(pair));
        let items = pairs.collect::<Result<Vec<_>>>()?.concat();
        Ok(Value::Dict(items))
    }

    /// Adds `items` to the list or dictionary on top of the stack.
    fn extend(&mut self, items: Vec<Ref>, are_pairs: bool) -> Result<()> {
        let top = self.top()?;
        match &mut self.pickle.values[top] {
            Value::List(list) if !are_pairs => list.extend(items),
            Value::Dict(dict) if are_pairs && items.len().is_multiple_of(2) => dict.extend(items),
            _ => return Err(self.damaged()),
        }
        Ok(())
    }

    fn step(&mut self, code: u8) -> Result<()> {
        match code {
            // PROTO, FRAME, MARK, POP, POP_MARK
            0x80 => drop(self.number(1)?),
            0x95 => drop(self.number(8)?),
            b'(' => self.marks.push(self.stack.len()),
            b'0' => drop(self.pop()?),
            b'1' => drop(self.pop_to_mark()?),
            // BINPUT, LONG_BINPUT, MEMOIZE
            b'q' | b'r' | 0x94 => {
                let key = match code {
                    0x94 => self.memo.len() as u64,
                    _ => self.number(if code == b'q' { 1 } else { 4 })?,
                };
                self.memo.insert(key as u32, self.top()?);
            }
            // BINGET, LONG_BINGET
            b'h' | b'j' => {
                let key = self.number(if code == b'h' { 1 } else { 4 })? as u32;
                self.stack.push(*self.memo.get(&key).ok_or_else(|| self.damaged())?);
            }
            // APPEND, SETITEM, APPENDS, SETITEMS, ADDITEMS
            b'a' => self.pop_many(1).and_then(|items| self.extend(items, false))?,
            b's' => self.pop_many(2).and_then(|items| self.extend(items, true))?,
            b'e' | b'u' | 0x90 => {
                self.pop_to_mark().and_then(|items| self.extend(items, code == b'u'))?
            }
            // BUILD. A dictionary's state is its attributes, which no reader needs.
            b'b' => {
                let (given, top) = (self.pop()?, self.top()?);
                if let Value::Call { state, .. } = &mut self.pickle.values[top] {
                    *state = Some(given);
                }
            }
            _ => {
                let value = self.value(code)?;
                self.stack.push(self.pickle.values.len());
                self.pickle.values.push(value);
            }
        }
        Ok(())
    }

    /// Carries out an instruction that makes a value.
    fn value(&mut self, code: u8) -> Result<Value<'a>> {
        Ok(match code {
            // NONE, BINFLOAT, NEWTRUE, NEWFALSE
            b'N' => Value::None,
            b'G' => self.number(8).map(|_| Value::Other)?,
            0x88 | 0x89 => Value::Integer((code == 0x88).into()),
            // BININT1, BININT2, BININT, INT, LONG1
            b'K' => Value::Integer(self.number(1)? as i64),
            b'M' => Value::Integer(self.number(2)? as i64),
            b'J' => Value::Integer((self.number(4)? as i32).into()),
            b'I' => Value::Integer(self.line()?.parse().map_err(|_| self.damaged())?),
            0x8a => match self.counted(1)? {
                bytes if bytes.len() > 8 => Value::Other,
                bytes => {
                    let sign = bytes.last().map_or(0, |&last| i64::from(last as i8 >> 7));
                    Value::Integer(
                        bytes.iter().rev().fold(sign, |all, &it| all << 8 | i64::from(it)),
                    )
                }
            },
            // The forms of BINSTRING, BINBYTES and BYTEARRAY, then of BINUNICODE
            b'U' | b'C' => Value::Bytes(self.counted(1)?),
            b'T' | b'B' => Value::Bytes(self.counted(4)?),
            0x8e | 0x96 => Value::Bytes(self.counted(8)?),
            0x8c => Value::Text(self.counted(1)?),
            b'X' => Value::Text(self.counted(4)?),
            0x8d => Value::Text(self.counted(8)?),
            // EMPTY_TUPLE, EMPTY_LIST, EMPTY_SET, TUPLE1 to TUPLE3, TUPLE, LIST, FROZENSET, EMPTY_DICT
            b')' | b']' | 0x8f => Value::List(Vec::new()),
            0x85..=0x87 => Value::List(self.pop_many(usize::from(code - 0x84))?),
            b't' | b'l' | 0x91 => Value::List(self.pop_to_mark()?),
            b'}' => Value::Dict(Vec::new()),
            // GLOBAL, STACK_GLOBAL
            b'c' => {
                let (module, name) = (self.line()?, self.line()?);
                self.class(module, name)?
            }
            0x93 => {
                let (name, module) = (self.pop()?, self.pop()?);
                self.class(self.pickle.text(module)?, self.pickle.text(name)?)?
            }
            // REDUCE, NEWOBJ, BINPERSID
            b'R' | 0x81 => self.call()?,
            b'Q' => Value::External(self.pop()?),
            _ => {
                return Err(self
                    .cursor
                    .error(format!("the pickle has the unsupported instruction {code:#04x}")));
            }
        })
    }
}
