//! The columns of a data set, by the table that they are in.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use super::bad_data;
use crate::io::heading::{Heading, Meaning, Owner};
use crate::io::text::{number, plain_name};
use crate::io::{self, Dataset, budget, excerpt};
use crate::{DType, Device, Error, Features, HeteroGraph, Result, Tensor};

/// One column, with a row for each node, edge or graph.
#[derive(Clone)]
pub struct Field {
    pub name: String,
    pub tensor: Tensor,
    pub heading: Arc<Heading>,
}

impl Field {
    pub fn new(name: &str, tensor: Tensor, meaning: Meaning) -> Self {
        Self { name: name.into(), tensor, heading: Arc::new(meaning.into()) }
    }

    pub fn width(&self) -> usize {
        self.tensor.shape()[1..].iter().product()
    }

    /// The names that its values stand for, if it is text.
    pub fn text(&self) -> Option<&[String]> {
        if let Meaning::Text(names) = &self.heading.meaning { Some(names) } else { None }
    }

    /// A row of numbers for each row: in 16 bits if it is stored so, and else in `f32`.
    pub fn matrix(&self) -> Result<Tensor> {
        let own = self.tensor.dtype();
        self.tensor.flatten()?.cast(if own.is_half() { own } else { DType::F32 })
    }

    /// The tensor's elements: for text, places among [`text`](Self::text), and -1 for a gap.
    pub fn raw(&self) -> Result<Vec<f64>> {
        self.tensor.to(&Device::cpu())?.cast(DType::F64)?.to_vec()
    }

    /// The elements, with NaN for a gap. Text must be numbers, or words such as `yes` and `false`.
    pub fn numbers(&self) -> Result<Vec<f64>> {
        let Some(names) = self.text() else { return self.raw() };
        let refusal = |name: &String| match &self.heading.doubt {
            Some(doubt) => bad_data(doubt),
            None => self.error(format!(
                "holds text, such as `{}`, where numbers are needed",
                excerpt(name)
            )),
        };
        let values = names.iter().map(|name| number(name).ok_or_else(|| refusal(name)));
        self.looked_up(&values.collect::<Result<Vec<f64>>>()?)
    }

    /// The elements of text, given a value for each of its names, with NaN for a gap.
    fn looked_up(&self, values: &[f64]) -> Result<Vec<f64>> {
        let value = |&place: &f64| if place >= 0.0 { values[place as usize] } else { f64::NAN };
        Ok(self.raw()?.iter().map(value).collect())
    }

    /// The column as times, if it is text whose cells all have this form.
    pub fn as_dates(&self, form: &str) -> Result<Option<Self>> {
        let read = |names: &[String]| -> Option<Vec<f64>> {
            names.iter().map(|name| io::tables::date_in_form(form, name)).collect()
        };
        let Some(times) = self.text().and_then(read) else { return Ok(None) };
        let tensor =
            Tensor::from_vec(self.looked_up(&times)?, self.tensor.shape(), &Device::cpu())?;
        Ok(Some(Self::new(&self.name, tensor, Meaning::Time)))
    }

    /// Whether it is text, but all of the kind of `yes` and `false`.
    pub fn is_yes_or_no(&self) -> bool {
        let is_word = |name: &String| {
            name.starts_with(char::is_alphabetic) && matches!(number(name), Some(0.0 | 1.0))
        };
        self.text().is_some_and(|names| names.iter().all(is_word))
    }

    /// An error about the column, which `problem` continues.
    pub fn error(&self, problem: impl std::fmt::Display) -> Error {
        let name = excerpt(&self.name);
        match &self.heading.files {
            Some(files) => bad_data(format!("{files}: the column `{name}` {problem}")),
            None => bad_data(format!("`{name}` {problem}")),
        }
    }
}

#[derive(Clone, Default)]
pub struct Frame {
    pub rows: usize,
    pub fields: BTreeMap<String, Field>,
}

pub fn is_file(name: &str) -> bool {
    name.ends_with(".npy")
}

impl Frame {
    fn new<'a>(
        rows: usize,
        tensors: impl Iterator<Item = (&'a str, &'a Tensor)>,
        headings: Option<&BTreeMap<String, Arc<Heading>>>,
    ) -> Self {
        let field = |(name, tensor): (&str, &Tensor)| {
            let heading = headings.and_then(|all| all.get(name)).cloned().unwrap_or_default();
            (name.into(), Field { name: name.into(), tensor: tensor.clone(), heading })
        };
        Self {
            rows,
            fields: tensors.filter(|own| own.1.shape().first() == Some(&rows)).map(field).collect(),
        }
    }

    pub fn add(&mut self, field: Field) {
        self.fields.insert(field.name.clone(), field);
    }

    /// The column of this name, which may be spelled as in the file's header.
    pub fn find(&self, name: &str) -> Option<&Field> {
        self.fields.get(name).or_else(|| self.fields.get(&plain_name(name)))
    }

    /// Likewise, or a mapped .npy file.
    pub fn get(&self, name: &str) -> Result<Field> {
        if !is_file(name) {
            let missing = || Error::not_found("feature", name, self.fields.keys());
            return self.find(name).cloned().ok_or_else(missing);
        }
        let tensor = io::map_npy(name)?;
        if tensor.shape().first() != Some(&self.rows) {
            let (shape, rows) = (tensor.shape(), self.rows);
            let problem = format!("shape {shape:?} does not have a row for each of {rows} nodes");
            return Err(Error::format(Path::new(name), problem));
        }
        Ok(Field::new(name, tensor, Meaning::Numbers))
    }
}

/// A data set as one graph. Several graphs are its members.
pub struct Source {
    pub graph: HeteroGraph,
    /// For each node type.
    pub nodes: Vec<Frame>,
    pub graphs: Frame,
    pub is_several: bool,
    /// What it was made from, without the graphs.
    pub dataset: Dataset,
}

impl Source {
    /// With `merges_types`, each graph's node types and relations become one.
    pub fn new(mut dataset: Dataset, is_batch: bool, merges_types: bool) -> Result<Self> {
        let mut graphs = std::mem::take(&mut dataset.graphs);
        let has_types = |graph: &&mut HeteroGraph| {
            graph.relations().len() != 1 || graph.node_types().len() != 1
        };
        for graph in graphs.iter_mut().filter(|_| merges_types).filter(has_types) {
            *graph = graph.to_homogeneous()?;
        }
        let is_several = graphs.len() > 1;
        let graph = match graphs.len() {
            0 => return Err(bad_data("the file holds no graph")),
            1 if !is_batch => graphs.remove(0),
            _ => HeteroGraph::batch(&graphs)?,
        };
        // Every way of training needs some bytes for each node, and a file can claim billions.
        budget::check("train", graph.num_nodes(), 64)?;
        if let Some(names) = dataset.graph_names.as_ref().filter(|_| is_batch)
            && names.len() != graph.batch_size()
        {
            let (names, graphs) = (names.len(), graph.batch_size());
            return Err(bad_data(format!("there are {names} graph names for {graphs} graphs")));
        }
        let nodes = graph.node_types().iter().map(|name| {
            let table = graph.nodes(name)?;
            Ok(Frame::new(
                table.rows(),
                table.iter(),
                dataset.headings.get(&Owner::Nodes(name.clone())),
            ))
        });
        let nodes = nodes.collect::<Result<_>>()?;
        let labels = dataset.labels.iter().map(|(name, tensor)| (&**name, tensor));
        let graphs = Frame::new(graph.batch_size(), labels, dataset.headings.get(&Owner::Graphs));
        Ok(Self { graph, nodes, graphs, is_several, dataset })
    }

    pub fn frame(&self, node_type: &str) -> Result<&Frame> {
        Ok(&self.nodes[self.graph.type_index(node_type)?])
    }

    /// The columns of all relations' edges, one relation after another. A column that a relation
    /// lacks has gaps there.
    pub fn edges(&self, warnings: &mut Vec<String>) -> Result<Frame> {
        let tables = self.graph.relations().iter().map(|own| self.graph.edges(own));
        let tables: Vec<&Features> = tables.collect::<Result<_>>()?;
        let mut firsts = BTreeMap::<&str, (&Tensor, bool)>::new();
        for (name, tensor) in tables.iter().flat_map(|table| table.iter()) {
            let first = firsts.entry(name).or_insert((tensor, true));
            first.1 &= first.0.shape()[1..] == tensor.shape()[1..];
        }
        let (headings, cpu) = (self.dataset.headings.get(&Owner::Edges), &Device::cpu());
        let mut joined = BTreeMap::new();
        for (name, (first, has_one_shape)) in firsts {
            if !has_one_shape {
                warnings.push(format!(
                    "the edge column `{name}` is left out, as its width differs between relations"
                ));
                continue;
            }
            let is_alike =
                |table: &&Features| table.get(name).is_ok_and(|own| own.dtype() == first.dtype());
            let dtype = if tables.iter().all(is_alike) { first.dtype() } else { DType::F64 };
            let part = |table: &&Features| match table.get(name) {
                Ok(own) => own.to(cpu)?.cast(dtype),
                Err(_) => Tensor::full(
                    &crate::shape::with_rows(table.rows(), &first.shape()[1..]),
                    f64::NAN,
                    dtype,
                    cpu,
                ),
            };
            let mut parts = tables.iter().map(part).collect::<Result<Vec<_>>>()?;
            let all = if parts.len() == 1 {
                parts.remove(0)
            } else {
                Tensor::concat(&Vec::from_iter(&parts), 0)?
            };
            joined.insert(name, all);
        }
        Ok(Frame::new(
            self.graph.num_edges(),
            joined.iter().map(|(name, own)| (*name, own)),
            headings,
        ))
    }
}

/// A row's id in the user's file.
pub fn row_name(nodes: &Features, row: usize) -> String {
    nodes.row_names().map_or_else(|| row.to_string(), |names| names[row].clone())
}
