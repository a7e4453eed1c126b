//! Settings in YAML, with errors that name the key.

use std::fmt::Display;

use yaml_serde::Value;

use super::{Text, plain_name};
use crate::io::source::{Source, excerpt};
use crate::{Error, Result};

/// No list of files is this long.
const MAX_BYTES: usize = 1 << 20;
/// The parser refuses deeper nesting too, but only after a time that grows with its square.
const MAX_DEPTH: usize = 128;

/// A value in a YAML file.
#[derive(Clone)]
pub(in crate::io) struct Yaml<'a> {
    source: &'a Source,
    value: &'a Value,
    /// The way to it, such as `node_data[0].ntype`.
    place: String,
}

impl<'a> Yaml<'a> {
    pub fn parse(source: &Source, warnings: &mut Vec<String>) -> Result<Value> {
        let text = Text::decode(source, warnings)?;
        if text.content.len() > MAX_BYTES {
            return Err(source.error("the file is too large to be a data set's settings"));
        }
        let mut depth = 0usize;
        for (at, byte) in text.content.bytes().enumerate() {
            depth = (depth + usize::from(matches!(byte, b'[' | b'{')))
                .saturating_sub(matches!(byte, b']' | b'}').into());
            if depth > MAX_DEPTH {
                return Err(
                    text.error(at, format!("brackets are nested more than {MAX_DEPTH} deep"))
                );
            }
        }
        // What copying from a web page brings along: fences and no-break spaces.
        let lines =
            text.content.lines().map(|line| if line.starts_with("```") { "" } else { line });
        let content = lines.collect::<Vec<_>>().join("\n").replace(":\u{a0}", ": ");
        let invalid = |cause| source.error(format!("this is not valid YAML: {cause}"));
        let mut value: Value = yaml_serde::from_str(&content).map_err(invalid)?;
        value.apply_merge().map_err(invalid)?;
        match value {
            Value::Mapping(_) => Ok(value),
            Value::Null => Err(source.error("the file is empty")),
            _ => Err(source.error("the file must hold lines of `key: value`")),
        }
    }

    pub fn root(source: &'a Source, value: &'a Value) -> Self {
        Self { source, value, place: String::new() }
    }

    pub fn error(&self, problem: impl Display) -> Error {
        match self.place.is_empty() {
            true => self.source.error(problem),
            false => self.source.error(format!("`{}`: {problem}", self.place)),
        }
    }

    /// The value of `key`, in any letter case, unless it is absent or null.
    pub fn get(&self, key: &str) -> Option<Self> {
        let matches = |name: &Value| name.as_str().is_some_and(|name| plain_name(name) == key);
        let loosely = || Some(self.value.as_mapping()?.iter().find(|(name, _)| matches(name))?.1);
        let value = self.value.get(key).or_else(loosely).filter(|value| !value.is_null())?;
        let dot = if self.place.is_empty() { "" } else { "." };
        Some(Self { source: self.source, value, place: format!("{}{dot}{key}", self.place) })
    }

    pub fn require(&self, key: &str) -> Result<Self> {
        self.get(key).ok_or_else(|| self.error(format!("the key `{key}` is missing")))
    }

    /// The items of a list. Anything else counts as a list of one.
    pub fn items(&self) -> Vec<Self> {
        let Some(items) = self.value.as_sequence() else { return vec![self.clone()] };
        let item =
            |(index, value)| Self { value, place: format!("{}[{index}]", self.place), ..*self };
        items.iter().enumerate().filter(|(_, value)| !value.is_null()).map(item).collect()
    }

    /// The items of the list at `key`; none if it is absent.
    pub fn list(&self, key: &str) -> Vec<Self> {
        self.get(key).map_or(Vec::new(), |list| list.items())
    }

    pub fn text(&self) -> Result<String> {
        match self.value {
            Value::String(text) => Ok(text.clone()),
            Value::Number(number) => Ok(number.to_string()),
            Value::Bool(bit) => Ok(bit.to_string()),
            _ => Err(self.error("this must be a single value")),
        }
    }

    /// The text at `key`, or `default`.
    pub fn text_or(&self, key: &str, default: &str) -> Result<String> {
        self.get(key).map_or(Ok(default.into()), |value| value.text())
    }

    pub fn flag(&self, key: &str, default: bool) -> Result<bool> {
        let Some(value) = self.get(key) else { return Ok(default) };
        match &*value.text()?.to_lowercase() {
            "true" | "yes" | "on" | "1" => Ok(true),
            "false" | "no" | "off" | "0" => Ok(false),
            other => Err(value.error(format!("`{}` is neither true nor false", excerpt(other)))),
        }
    }
}
