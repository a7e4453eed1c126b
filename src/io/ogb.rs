//! The raw folders of the Open Graph Benchmark.

use std::collections::BTreeMap;
use std::iter::repeat_n;

use super::array::tensor_ids;
use super::flat::{self, FlatRelation, Part, mask};
use super::folder::Folder;
use super::heading::{Meaning, Owner};
use super::npy::Npy;
use super::source::{Source, blame, excerpt};
use super::text::{Keys, Kind, Table, Text, read_matrix, read_pairs};
use super::{Dataset, budget, detect, npz};
use crate::graph::{EDGES, NODES};
use crate::{Result, Tensor};

/// Some sets store each edge once. The files do not say which, and the `ogb` package has a table.
/// These splits belong only to such sets, and the second list only to the others and to `collab`.
const UNDIRECTED_SPLITS: &str = "scaffold species sales_ranking throughput target";
const DIRECTED_SPLITS: &str = "time project spatial";
/// The same sets by their names and those of their archives.
const UNDIRECTED_NAMES: &str = "proteins products ppa ppassoc ppi_medium collab ddi bace bbbp \
    clintox muv pcba sider tox21 toxcast hiv esol freesolv lipo lipophilicity chembl";

const SPLITS: [(&str, &str); 3] =
    [("train", "train_mask"), ("valid", "val_mask"), ("test", "test_mask")];

/// Whether these are the files of a `raw` folder.
pub(super) fn is_raw(names: &[String]) -> bool {
    let marks = ["num-node-list.csv", "triplet-type-list.csv", "data.npz", "edge_index_dict.npz"];
    names.iter().any(|name| marks.contains(&name.to_lowercase().trim_end_matches(".gz")))
}

/// The files decide. Only a folder that has lost its split is known by its name.
fn is_undirected(root: &Folder, relations: &[FlatRelation]) -> bool {
    let splits = root.child("split");
    let has_any = |names: &str| {
        names.split(' ').any(|name| splits.as_ref().is_some_and(|own| own.child(name).is_some()))
    };
    if has_any(UNDIRECTED_SPLITS) {
        return true;
    }
    if has_any(DIRECTED_SPLITS) {
        return matches!(relations, [own] if own.edges.features.keys().eq(["weight", "year"]));
    }
    let path = root.path.canonicalize().unwrap_or_else(|_| root.path.clone());
    let name =
        path.file_name().unwrap_or_default().to_string_lossy().to_lowercase().replace('-', "_");
    // The `ogb` package adds these to the folders of its own loaders.
    let name = name.trim_end_matches("_dgl").trim_end_matches("_pyg");
    let prefixes = ["ogbn_", "ogbl_", "ogbg_mol", "ogbg_"];
    let name = prefixes.iter().find_map(|it| name.strip_prefix(it)).unwrap_or(name);
    UNDIRECTED_NAMES.split(' ').any(|own| own == name)
}

struct Reader {
    nodes: Vec<(String, Part)>,
    relations: Vec<FlatRelation>,
    labels: BTreeMap<String, Tensor>,
    warnings: Vec<String>,
}

/// `root` holds `raw` and `split`.
pub(super) fn read(root: &Folder, raw: &Folder) -> Result<Dataset> {
    let (nodes, relations, labels, warnings) = Default::default();
    let mut reader = Reader { nodes, relations, labels, warnings };
    if let Some(triplets) = raw.find("triplet-type-list.csv")? {
        reader.heterogeneous(raw, &triplets)?;
    } else if let Some(data) = raw.find("data.npz")? {
        reader.binary(raw, &data).map_err(blame(&data.path))?;
    } else if raw.has_file("edge_index_dict.npz") {
        return Err(raw.error("OGB's binary form is read only for graphs with one node type"));
    } else {
        let mut nodes = Part::new(reader.counts(&raw.open("num-node-list.csv")?)?);
        reader.features(&mut nodes, raw, "node")?;
        reader.nodes.push((NODES.into(), nodes));
        reader.relation(raw, [NODES, EDGES, NODES].map(Into::into))?;
    }
    let count = reader.nodes.first().map_or(0, |(_, part)| part.counts.len());
    if let Some(source) = raw.find("graph-label.csv")? {
        reader.graph_labels(&source, count)?;
    }
    if let Some(splits) = root.child("split") {
        reader.split(&splits, count)?;
    }
    let Reader { nodes, mut relations, labels, warnings } = reader;
    // A fault is reported with the files' own numbers of edges, so those of a faulty set stay.
    if let [(_, part)] = &nodes[..]
        && is_undirected(root, &relations)
    {
        let mut sound = relations.iter_mut().filter(|own| is_sound(own, &part.counts));
        sound.try_for_each(add_inverse_edges)?;
    }
    let mut dataset = Dataset { labels, warnings, ..Dataset::default() };
    // Atoms, bonds and the nodes of syntax trees are lists of categories.
    let has_codes = |part: &Part| {
        count > 1 && part.features.get("feat").is_some_and(|own| !own.dtype().is_float())
    };
    for (name, part) in &nodes {
        let owner = Owner::Nodes(name.clone());
        if has_codes(part) {
            dataset.set_heading(&owner, "feat", Meaning::Codes.into());
        }
        // The benchmarks split their nodes by these.
        ["species", "year"]
            .iter()
            .for_each(|name| dataset.set_heading(&owner, name, Meaning::Aside.into()));
    }
    if relations.iter().any(|own| has_codes(&own.edges)) {
        dataset.set_heading(&Owner::Edges, "feat", Meaning::Codes.into());
    }
    Ok(Dataset { graphs: flat::split(count, nodes, relations)?, ..dataset })
}

/// Whether the edges are as many as announced, and each stays among the `nodes` of its graph.
fn is_sound(FlatRelation { ends, edges, .. }: &FlatRelation, nodes: &[usize]) -> bool {
    let limits = || edges.counts.iter().zip(nodes).flat_map(|(&len, &limit)| repeat_n(limit, len));
    let fits = |ids: &Vec<u32>| ids.iter().zip(limits()).all(|(&id, limit)| (id as usize) < limit);
    edges.rows() == ends[0].len() && ends.iter().all(fits)
}

/// Puts each edge's reverse directly after it.
fn add_inverse_edges(FlatRelation { ends, edges, .. }: &mut FlatRelation) -> Result<()> {
    budget::check("load", ends[0].len(), 24)?;
    let weave = |a: &[u32], b: &[u32]| a.iter().zip(b).flat_map(|(&a, &b)| [a, b]).collect();
    *ends = [weave(&ends[0], &ends[1]), weave(&ends[1], &ends[0])];
    if !edges.features.is_empty() {
        edges.reorder(&(0..edges.rows() as u32).flat_map(|edge| [edge; 2]).collect::<Vec<_>>())?;
    }
    edges.counts.iter_mut().for_each(|count| *count *= 2);
    Ok(())
}

fn sizes(tensor: &Tensor) -> Result<Vec<usize>> {
    Ok(tensor_ids(tensor, "the counts")?.into_iter().map(|count| count as usize).collect())
}

/// One class for each node, as a vector.
fn node_labels(labels: Tensor) -> Result<Tensor> {
    if let [rows, 1] = *labels.shape() { labels.reshape(&[rows]) } else { Ok(labels) }
}

impl Reader {
    fn counts(&mut self, source: &Source) -> Result<Vec<usize>> {
        sizes(&read_matrix(source, Kind::Integers, &mut self.warnings)?)
            .map_err(blame(&source.path))
    }

    /// A matrix in which whole rows may be missing.
    fn sparse_matrix(&mut self, source: &Source) -> Result<Tensor> {
        let text = Text::decode(source, &mut self.warnings)?;
        let table = Table::of_numbers(&text, true, &mut self.warnings);
        let width = table.names.len();
        let mut rows = table.dialect.rows(&text.content, table.start);
        if width > 1 && rows.all(|row| row.width() < width) {
            let doubt = "each row ends in a separator, which was read as a missing value";
            self.warnings.push(source.error(doubt).to_string());
        }
        table.matrix(Kind::Values)
    }

    /// Reads `node-feat`, `node-label`, `node_year` and the like, under the names after `kind`.
    fn features(&mut self, part: &mut Part, folder: &Folder, kind: &str) -> Result<()> {
        for file in folder.names()? {
            let lower = file.to_lowercase();
            let stem = lower.trim_end_matches(".gz").strip_suffix(".csv").unwrap_or_default();
            let Some(name) = stem.strip_prefix(kind).and_then(|it| it.strip_prefix(['-', '_']))
            else {
                continue;
            };
            let source = folder.open(&file)?;
            let tensor = match name {
                "label" => node_labels(self.sparse_matrix(&source)?)?,
                _ => read_matrix(&source, Kind::Values, &mut self.warnings)?,
            };
            part.insert(name, tensor).map_err(blame(&source.path))?;
        }
        Ok(())
    }

    fn relation(&mut self, folder: &Folder, names: [String; 3]) -> Result<()> {
        let ends = read_pairs(&folder.open("edge.csv")?, &mut self.warnings)?;
        let mut edges = Part::new(self.counts(&folder.open("num-edge-list.csv")?)?);
        self.features(&mut edges, folder, "edge")?;
        self.relations.push(FlatRelation { names, ends, edges });
        Ok(())
    }

    fn heterogeneous(&mut self, raw: &Folder, triplets: &Source) -> Result<()> {
        let source = raw.open("num-node-dict.csv")?;
        let text = Text::decode(&source, &mut self.warnings)?;
        let dialect = text.dialect();
        let sample = dialect.sample(&text.content);
        let table = Table::below(
            &text,
            dialect,
            sample.first().ok_or_else(|| source.error("the file is empty"))?,
        );
        let counts = table.matrix(Kind::Integers)?;
        for (column, name) in table.names.iter().enumerate() {
            let mut part =
                Part::new(sizes(&counts.narrow(1, column, 1)?).map_err(blame(&source.path))?);
            for group in ["node-feat", "node-label"] {
                if let Some(folder) = raw.child(group).and_then(|group| group.child(name)) {
                    self.features(&mut part, &folder, "node")?;
                }
            }
            self.nodes.push((name.clone(), part));
        }
        self.nodes.sort_by(|a, b| a.0.cmp(&b.0));

        let text = Text::decode(triplets, &mut self.warnings)?;
        let table =
            Table { text: &text, dialect: text.dialect(), start: 0, names: vec![String::new(); 3] };
        let mut keys: Vec<[String; 3]> = Vec::new();
        for (at, column) in
            table.read(&[0, 1, 2].map(|at| (at, Kind::Text)))?.into_iter().enumerate()
        {
            keys.resize(column.rows(), Default::default());
            if let Keys::Text(cells) = column.into_keys() {
                keys.iter_mut().zip(cells).for_each(|(key, cell)| key[at] = cell.into());
            }
        }
        keys.sort();
        for key in keys {
            let name = key.join("___");
            let missing =
                || raw.error(format!("the folder `relations/{}` is missing", excerpt(&name)));
            let folder =
                raw.child("relations").and_then(|it| it.child(&name)).ok_or_else(missing)?;
            self.relation(&folder, key)?;
        }
        Ok(())
    }

    fn binary(&mut self, raw: &Folder, data: &Source) -> Result<()> {
        let archive = Folder::zip(data)?;
        let (src, dst) = Npy::parse(archive.open("edge_index.npy")?.bytes())?.endpoints(false)?;
        let tensor = |name: &str| super::npy::read(&archive.open(&format!("{name}.npy"))?);
        let mut nodes = Part::new(sizes(&tensor("num_nodes_list")?)?);
        let mut edges = Part::new(sizes(&tensor("num_edges_list")?)?);
        for name in archive.names()?.iter().filter_map(|name| name.strip_suffix(".npy")) {
            match name.split_once('_') {
                Some(("node", field)) => nodes.insert(field, tensor(name)?)?,
                Some(("edge", field)) if field != "index" => edges.insert(field, tensor(name)?)?,
                _ => {}
            }
        }
        let labels = |kind: &str| match raw.find(&format!("{kind}-label.npz"))? {
            Some(file) => npz::read_tensors(&Folder::zip(&file)?).map(|it| it.into_values().next()),
            None => Ok(None),
        };
        if let Some(labels) = labels("node")? {
            nodes.insert("label", node_labels(labels)?)?;
        }
        self.labels.extend(labels("graph")?.map(|labels| ("labels".into(), labels)));
        self.nodes.push((NODES.into(), nodes));
        let names = [NODES, EDGES, NODES].map(Into::into);
        self.relations.push(FlatRelation { names, ends: [src, dst], edges });
        Ok(())
    }

    fn graph_labels(&mut self, source: &Source, count: usize) -> Result<()> {
        let text = Text::decode(source, &mut Vec::new())?;
        let sample = text.dialect().sample(&text.content);
        if !sample.is_empty() && !sample.iter().any(|row| super::text::is_value(&row.cells[0])) {
            self.warnings.push(source.error("the labels are text, and are left out").to_string());
            return Ok(());
        }
        let mut part = Part::new(vec![count]);
        part.insert("labels", self.sparse_matrix(source)?).map_err(blame(&source.path))?;
        self.labels.append(&mut part.features);
        Ok(())
    }

    /// The first split: masks on the nodes of a single graph, masks among the labels for many
    /// graphs, and the tensors of a link prediction split among the labels.
    fn split(&mut self, splits: &Folder, count: usize) -> Result<()> {
        let all = splits.children()?;
        let Some((name, folder)) = all.first_key_value() else { return Ok(()) };
        if all.len() > 1 {
            self.warnings.push(
                splits.error(format!("of several splits, `{}` is used", excerpt(name))).to_string(),
            );
        }
        for (file, field) in SPLITS {
            let mut read = |folder: &Folder, rows| {
                let Some(source) = folder.find(&format!("{file}.csv"))? else { return Ok(None) };
                let ids = read_matrix(&source, Kind::Integers, &mut self.warnings)?;
                let masked = tensor_ids(&ids, "the ids").and_then(|ids| mask(rows, ids));
                masked.map(Some).map_err(blame(&source.path))
            };
            if count > 1 {
                self.labels.extend(read(folder, count)?.map(|mask| (field.into(), mask)));
            }
            for (kind, part) in self.nodes.iter_mut().filter(|_| count == 1) {
                let own = if kind == NODES { Some(folder.clone()) } else { folder.child(kind) };
                if let Some(mask) = own.map(|own| read(&own, part.rows())).transpose()?.flatten() {
                    part.insert(field, mask)?;
                }
            }
        }
        for stem in ["train", "valid", "test", "split_dict"] {
            let Some(source) = folder.find(&format!("{stem}.pt"))? else { continue };
            let prefix = if stem == "split_dict" { String::new() } else { format!("{stem}.") };
            let tensors = detect::tensors(&source)?.into_iter();
            self.labels.extend(tensors.map(|(name, tensor)| (format!("{prefix}{name}"), tensor)));
        }
        Ok(())
    }
}
