//! PyG's `Data` in a file of `torch.save`: one, a list of them, or a collated data set.

use std::collections::BTreeMap;

use super::array::tensor_ids;
use super::flat::{self, FlatRelation, Part};
use super::folder::Folder;
use super::pickle::{Pickle, Ref, Value};
use super::source::excerpt;
use super::torch::{self, Stored, invalid};
use super::{Dataset, naming};
use crate::graph::{EDGES, NODES};
use crate::{Result, Tensor};

fn allowed(module: &str, name: &str) -> bool {
    match module {
        "torch_geometric.data.data" => matches!(name, "Data" | "DataEdgeAttr" | "DataTensorAttr"),
        "torch_geometric.data.storage" => name == "GlobalStorage",
        _ => torch::allowed(module, name),
    }
}

type Fields = BTreeMap<String, Ref>;

fn entries(pickle: &Pickle, dict: Ref) -> Option<Fields> {
    let named = |&[key, value]: &[Ref; 2]| Some((pickle.text(key).ok()?.into(), value));
    pickle.dict(dict).ok()?.iter().map(named).collect()
}

/// The attributes of a `Data` that has edges, or of its dictionary.
fn fields(pickle: &Pickle, value: Ref) -> Option<Fields> {
    let state = |value| entries(pickle, pickle.call(value).map_or(Some(value), |call| call.2)?);
    let own = state(value)?;
    // Before PyG 2 the attributes were the object's own.
    let fields = match own.get("_store") {
        Some(&store) => entries(pickle, *state(store)?.get("_mapping")?)?,
        None => own,
    };
    fields.contains_key("edge_index").then_some(fields)
}

/// An attribute of all graphs, one after another, with the rows that each has.
struct Field {
    tensor: Tensor,
    counts: Vec<usize>,
}

/// Graphs whose attributes are joined. The edges are `[edges, 2]`, numbered within each graph.
#[derive(Default)]
struct Collated {
    fields: BTreeMap<String, Field>,
    node_counts: Option<Vec<usize>>,
}

impl Collated {
    /// `slices` says where each graph's part of an attribute starts. Without it there is one graph.
    fn new(
        stored: &Stored,
        fields: &Fields,
        slices: Option<&Fields>,
        warnings: &mut Vec<String>,
    ) -> Result<Self> {
        let (pickle, mut all) = (&stored.pickle, Self::default());
        for (name, &value) in fields {
            match (&**name, slices) {
                ("_num_nodes", Some(_)) => all.node_counts = pickle.sizes(value).ok(),
                ("num_nodes" | "__num_nodes__", None) => {
                    all.node_counts = pickle.size(value).ok().map(|count| vec![count]);
                }
                ("num_nodes", Some(_)) => {}
                _ if stored.is_tensor(value) => {
                    let mut tensor = stored.tensor(value)?;
                    if name == "edge_index" && tensor.shape().len() == 2 {
                        tensor = tensor.t()?;
                    } else if tensor.shape().is_empty() {
                        tensor = tensor.reshape(&[1])?;
                    }
                    let counts = match slices.and_then(|slices| slices.get(name)) {
                        Some(&starts) => lengths(&stored.tensor(starts)?)?,
                        None => vec![tensor.shape()[0]],
                    };
                    all.fields.insert(name.clone(), Field { tensor, counts });
                }
                _ if matches!(pickle.get(value), Value::None) => {}
                _ => warnings.push(format!("`{}` is left out: it is no tensor", excerpt(name))),
            }
        }
        Ok(all)
    }

    fn join(members: Vec<Self>) -> Result<Self> {
        let field = |name: &String| {
            let lacking = || invalid(format!("only some of the graphs have `{}`", excerpt(name)));
            let parts = members.iter().map(|own| own.fields.get(name).ok_or_else(lacking));
            let parts = parts.collect::<Result<Vec<_>>>()?;
            let tensor = Tensor::concat(&Vec::from_iter(parts.iter().map(|own| &own.tensor)), 0)?;
            Ok((
                name.clone(),
                Field { tensor, counts: parts.iter().map(|own| own.counts[0]).collect() },
            ))
        };
        let names: std::collections::BTreeSet<_> =
            members.iter().flat_map(|own| own.fields.keys()).collect();
        let node_counts = members.iter().map(|own| Some(own.node_counts.as_ref()?[0])).collect();
        Ok(Self { fields: names.into_iter().map(field).collect::<Result<_>>()?, node_counts })
    }

    fn into_dataset(mut self, mut warnings: Vec<String>) -> Result<Dataset> {
        let index = self.fields.remove("edge_index");
        let Some(Field { tensor, counts }) = index.filter(|own| {
            own.tensor.shape()[1..] == [2]
                && own.counts.iter().sum::<usize>() == own.tensor.shape()[0]
        }) else {
            return Err(invalid("`edge_index` is not a tensor of shape [2, edges]"));
        };
        let ids = tensor_ids(&tensor, "the endpoints")?;
        let (src, dst) = ids.as_chunks().0.iter().map(|&[src, dst]| (src, dst)).unzip();
        let with_rows = || ["x", "pos", "z"].iter().find_map(|name| self.fields.get(*name));
        let reached = || {
            let mut rest = &ids[..];
            let largest = |&count: &usize| rest.split_off(..2 * count)?.iter().max();
            counts.iter().map(largest).map(|id| id.map_or(0, |&id| id as usize + 1)).collect()
        };
        let node_counts = self.node_counts.take();
        let node_counts = node_counts.or_else(|| Some(with_rows()?.counts.clone()));
        let mut nodes = Part::new(node_counts.unwrap_or_else(reached));
        let (graphs, mut edges, mut labels) = (counts.len(), Part::new(counts), BTreeMap::new());
        naming::rename(&mut self.fields);
        for (name, Field { tensor, counts }) in self.fields {
            match (counts == nodes.counts, counts == edges.counts) {
                (true, true) if naming::is_of_edges(&name)? => edges.insert(&name, tensor)?,
                (true, _) => nodes.insert(&name, tensor)?,
                (_, true) if name != "label" || counts.iter().any(|&count| count != 1) => {
                    edges.insert(&name, tensor)?;
                }
                _ if graphs == 1 || counts.iter().all(|&count| count == 1) => {
                    labels.insert(if name == "label" { "labels".into() } else { name }, tensor);
                }
                _ => warnings.push(format!(
                    "`{}` is left out: it has no row for each node, edge or graph",
                    excerpt(name)
                )),
            }
        }
        let names = [NODES, EDGES, NODES].map(Into::into);
        let relation = FlatRelation { names, ends: [src, dst], edges };
        let graphs = flat::split(graphs, vec![(NODES.into(), nodes)], vec![relation])?;
        Ok(Dataset { labels, warnings, ..Dataset::new(graphs) })
    }
}

fn lengths(starts: &Tensor) -> Result<Vec<usize>> {
    let starts = tensor_ids(starts, "the slices")?;
    let lengths = starts.windows(2).map(|pair| Some(pair[1].checked_sub(pair[0])? as usize));
    lengths.collect::<Option<_>>().ok_or_else(|| invalid("the slices do not rise"))
}

/// `None` if the archive holds no such graphs.
pub(super) fn read(contents: &Folder) -> Result<Option<Dataset>> {
    let index = contents.read("data.pkl")?;
    let Ok(stored) = Stored::read(contents, &index, &allowed) else { return Ok(None) };
    let (pickle, mut warnings) = (&stored.pickle, Vec::new());
    let items = pickle.list(pickle.root).unwrap_or(std::slice::from_ref(&pickle.root));
    let Some(first) = items.first().and_then(|&item| fields(pickle, item)) else { return Ok(None) };
    let collated = match items.get(1).map(|&item| (item, pickle.get(item))) {
        None | Some((_, Value::None)) => Collated::new(&stored, &first, None, &mut warnings)?,
        Some((second, Value::Dict(_))) if is_slices(&stored, second) => {
            Collated::new(&stored, &first, entries(pickle, second).as_ref(), &mut warnings)?
        }
        Some(_) => {
            let member = |&item: &Ref| {
                let fields = fields(pickle, item).ok_or_else(|| invalid("a graph has no edges"))?;
                Collated::new(&stored, &fields, None, &mut warnings)
            };
            Collated::join(items.iter().map(member).collect::<Result<_>>()?)?
        }
    };
    warnings.sort();
    warnings.dedup();
    collated.into_dataset(warnings).map(Some)
}

/// Slices have the keys of a graph's dictionary, but a single axis.
fn is_slices(stored: &Stored, dict: Ref) -> bool {
    let starts = fields(&stored.pickle, dict).and_then(|own| stored.tensor(own["edge_index"]).ok());
    starts.is_some_and(|starts| starts.shape().len() == 1)
}
