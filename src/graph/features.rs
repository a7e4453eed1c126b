//! The named tensors of one node type or one relation.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use super::relation::Relation;
use crate::{Device, Error, Ids, Result, Tensor};

/// Named tensors that all have one row for each node of a type, or each edge of a relation.
#[derive(Clone, Debug)]
pub struct Features {
    rows: usize,
    pub(super) tensors: BTreeMap<String, Tensor>,
    row_names: Option<Arc<[String]>>,
    /// From each row to its member of a batch.
    pub(super) membership: OnceLock<Relation>,
}

impl Features {
    pub(crate) fn new(rows: usize) -> Self {
        Self { rows, tensors: BTreeMap::new(), row_names: None, membership: OnceLock::new() }
    }

    /// The number of nodes or edges.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// The feature called `name`.
    pub fn get(&self, name: &str) -> Result<&Tensor> {
        self.tensors.get(name).ok_or_else(|| Error::not_found("feature", name, self.tensors.keys()))
    }

    pub(crate) fn insert(&mut self, name: &str, tensor: Tensor) -> Result<()> {
        if tensor.shape().first() != Some(&self.rows) {
            let problem = format!(
                "feature `{name}` has shape {:?}, but needs {} rows",
                tensor.shape(),
                self.rows
            );
            return Err(Error::shape("insert", problem));
        }
        self.tensors.insert(name.into(), tensor);
        Ok(())
    }

    /// The features in name order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&str, &Tensor)> {
        self.tensors.iter().map(|(name, tensor)| (name.as_str(), tensor))
    }

    /// The id that each row had in the user's file, if those were not simply `0..rows`.
    pub fn row_names(&self) -> Option<&[String]> {
        self.row_names.as_deref()
    }

    pub(crate) fn set_row_names(&mut self, names: Option<Vec<String>>) -> Result<()> {
        if let Some(names) = names.as_ref().filter(|names| names.len() != self.rows) {
            return Err(Error::shape(
                "set_row_names",
                format!("{} names for {} rows", names.len(), self.rows),
            ));
        }
        self.row_names = names.map(Into::into);
        Ok(())
    }

    pub(crate) fn gather(&self, ids: &Ids) -> Result<Self> {
        let tensors =
            self.tensors.iter().map(|(name, tensor)| Ok((name.clone(), tensor.gather(ids)?)));
        let row_names =
            self.row_names.as_ref().map(|names| ids.iter().map(|id| names[id].clone()).collect());
        Ok(Self { tensors: tensors.collect::<Result<_>>()?, row_names, ..Self::new(ids.len()) })
    }

    /// The given rows, with their former numbers as the feature `_ID`, which is where `ids` are.
    pub(super) fn subset(&self, ids: &Ids) -> Result<Self> {
        let mut subset = self.gather(ids)?;
        subset.insert("_ID", ids.to_tensor(ids.home().unwrap_or(&Device::cpu()))?)?;
        Ok(subset)
    }

    /// The rows of all `parts`, with the features of the first that `wanted` accepts.
    pub(super) fn concat(parts: &[&Self], wanted: impl Fn(&str, &Tensor) -> bool) -> Result<Self> {
        let mut joined = Self::new(parts.iter().map(|part| part.rows).sum());
        for (name, _) in
            parts.iter().take(1).flat_map(|first| first.iter()).filter(|(name, t)| wanted(name, t))
        {
            let tensors = parts.iter().map(|part| part.get(name)).collect::<Result<Vec<_>>>()?;
            let tensor = Tensor::concat(&tensors, 0)
                .map_err(|error| error.within(format_args!("feature `{name}`")))?;
            joined.insert(name, tensor)?;
        }
        if parts.iter().any(|part| part.row_names.is_some()) {
            let name = |part: &Self, row: usize| {
                part.row_names().map_or_else(|| row.to_string(), |names| names[row].clone())
            };
            joined.row_names = Some(
                parts
                    .iter()
                    .flat_map(|part| (0..part.rows).map(move |row| name(part, row)))
                    .collect(),
            );
        }
        Ok(joined)
    }
}

/// Changes a graph's [`Features`], whose number of rows stays as it is.
#[derive(Debug)]
pub struct FeaturesMut<'a>(pub(crate) &'a mut Features);

impl FeaturesMut<'_> {
    /// Adds or replaces a feature.
    pub fn insert(&mut self, name: &str, tensor: Tensor) -> Result<()> {
        self.0.insert(name, tensor)
    }

    /// Takes a feature out.
    pub fn remove(&mut self, name: &str) -> Option<Tensor> {
        self.0.tensors.remove(name)
    }

    /// Sets or clears the [`row_names`](Features::row_names).
    pub fn set_row_names(&mut self, names: Option<Vec<String>>) -> Result<()> {
        self.0.set_row_names(names)
    }
}

impl std::ops::Deref for FeaturesMut<'_> {
    type Target = Features;

    fn deref(&self) -> &Features {
        self.0
    }
}
