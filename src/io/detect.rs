//! Tells a file's format from its content, and a folder's from its files.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::dataset::check_indices;
use super::folder::Folder;
use super::npy::Npy;
use super::source::{Source, blame, excerpt};
use super::stated::Stated;
use super::{
    Dataset, csv_dataset, dgl, graphbolt, identify, npy, npz, ogb, plain, planetoid, pyg,
    safetensors, tables, torch, tu,
};
use crate::graph::{EDGES, NODES};
use crate::{HeteroGraph, Result, Tensor};

/// How many folders that hold only another folder are entered.
const MAX_WRAPPERS: usize = 4;

fn is_zip(bytes: &[u8]) -> bool {
    matches!(bytes, [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..])
}

/// The graphs at `path`: those at `wanted`, or all.
pub(super) fn graphs(path: &Path, wanted: Option<&[usize]>, stated: Stated) -> Result<Dataset> {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let file_name = path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
    let read = || {
        if path.is_dir() {
            return folder(&Folder::directory(path, stated), MAX_WRAPPERS)?.select(wanted);
        }
        // One file of a folder's several stands for them all.
        let (source, around) = (Source::open(path)?.stating(stated), Folder::around(path, stated));
        if let Some(set) = planetoid::set_name(file_name) {
            return planetoid::read(&around, set)?.select(wanted);
        }
        let tu_set = tu::set_name(file_name).or_else(|| {
            let set = file_name.trim_end_matches(".gz").strip_suffix("_A.txt")?;
            around
                .find(&format!("{set}_graph_indicator.txt"))
                .is_ok_and(|it| it.is_some())
                .then_some(set)
        });
        match (tu_set, name.trim_end_matches(".gz")) {
            (Some(set), _) => tu::read(&around, set)?.select(wanted),
            (_, "metadata.yaml") => graphbolt::read(&around, &source)?.select(wanted),
            (_, name) if name.ends_with(".yaml") || name.ends_with(".yml") => {
                csv_dataset::read(&around, &source)?.select(wanted)
            }
            _ => file(&source, wanted, MAX_WRAPPERS),
        }
    };
    read().map_err(blame(path))
}

pub(super) fn file(source: &Source, wanted: Option<&[usize]>, wrappers: usize) -> Result<Dataset> {
    let bytes = source.bytes();
    if bytes.starts_with(&dgl::GRAPH_FILE.to_le_bytes()) {
        return dgl::read_graphs(bytes, wanted);
    }
    let dataset = match identify::describe(bytes) {
        _ if is_zip(bytes) => archive(&Folder::zip(source)?, wrappers)?,
        _ if bytes.starts_with(npy::MAGIC) => edge_array(source)?,
        _ if cfg!(feature = "parquet") && tables::is_parquet(bytes) => tables::edges(source)?,
        Some(what) if what.contains("tensor file") => {
            return Err(source.error(format!("this is {what}, not a graph")));
        }
        _ if bytes.len() < 8
            && !bytes.is_empty()
            && dgl::GRAPH_FILE.to_le_bytes().starts_with(bytes) =>
        {
            return Err(source.error("the file is cut within its first bytes"));
        }
        _ => plain::file(source)?,
    };
    dataset.select(wanted)
}

fn edge_array(source: &Source) -> Result<Dataset> {
    let array = Npy::parse(source.bytes())?;
    let shape = array.shape();
    if array.dtype().is_float() || !matches!(shape[..], [2, _] | [_, 2]) {
        let dtype = array.dtype();
        return Err(
            source.error(format!("this is a NumPy tensor file ({dtype} {shape:?}), not a graph"))
        );
    }
    let (src, dst) = array.endpoints(false)?;
    let nodes = src.iter().chain(&dst).max().map_or(0, |&largest| largest as usize + 1);
    let builder = HeteroGraph::builder().nodes(NODES, nodes);
    Ok(Dataset::new(vec![builder.owned_edges((NODES, EDGES, NODES), Ok((src, dst))).build()?]))
}

fn archive(archive: &Folder, wrappers: usize) -> Result<Dataset> {
    if let Some(contents) = torch::contents(archive)? {
        if let Some(dataset) = pyg::read(&contents)? {
            return Ok(dataset);
        }
        let graph = identify::pickled_graph(contents.read("data.pkl")?.bytes());
        let what = graph.unwrap_or("a PyTorch tensor file, not a graph".into());
        return Err(archive.error(format!("this is {what}")));
    }
    match &archive.names()?[..] {
        names if names.iter().any(|name| name == "[Content_Types].xml" || name == "mimetype") => {
            Err(archive.error("this is a spreadsheet or another office document; export it as CSV"))
        }
        names if !names.is_empty() && names.iter().all(|name| name.ends_with(".npy")) => {
            npz::read_graph(archive)
        }
        [name] if wrappers > 0 && archive.has_file(name) => {
            file(&archive.open(name)?, None, wrappers - 1)
        }
        _ => folder(archive, wrappers),
    }
}

fn folder(folder: &Folder, wrappers: usize) -> Result<Dataset> {
    let names = folder.names()?;
    for name in ["meta.yaml", "meta.yml"] {
        if let Some(meta) = folder.find(name)? {
            return csv_dataset::read(folder, &meta);
        }
    }
    if let Some(metadata) = folder.find("metadata.yaml")? {
        return graphbolt::read(folder, &metadata);
    }
    let raw = folder.child("raw");
    if let Some(raw) = &raw
        && ogb::is_raw(&raw.names()?)
    {
        return ogb::read(folder, raw);
    }
    if ogb::is_raw(&names) && folder.path.ends_with("raw") {
        return ogb::read(&folder.parent(), folder);
    }
    type Format = (fn(&str) -> Option<&str>, fn(&Folder, &str) -> Result<Dataset>, &'static str);
    let formats: [Format; 2] = [
        (tu::set_name, tu::read, "NAME_A.txt"),
        (planetoid::set_name, planetoid::read, "ind.NAME.graph"),
    ];
    for (set_name, read, example) in formats {
        let sets: BTreeSet<&str> = names.iter().filter_map(|name| set_name(name)).collect();
        match Vec::from_iter(sets)[..] {
            [] => {}
            [set] => return read(folder, set),
            ref sets => {
                let sets: Vec<String> = sets.iter().map(excerpt).collect();
                let sets = sets.join(", ");
                return Err(folder.error(format!(
                    "there are several data sets ({sets}); give the file {example} of one"
                )));
            }
        }
    }
    if let Some(dataset) = tables::folder(folder, &Default::default())? {
        return Ok(dataset);
    }
    if let Some(dataset) = plain::folder(folder)? {
        return Ok(dataset);
    }
    let inner = raw.or_else(|| if let [name] = &names[..] { folder.child(name) } else { None });
    match inner {
        Some(inner) if wrappers > 0 => self::folder(&inner, wrappers - 1),
        _ => Err(folder.error(
            "there is no data set here: no meta.yaml (CSVDataset), metadata.yaml (GraphBolt), raw \
             folder (OGB), NAME_graph_indicator.txt (TU), ind.NAME.graph (Planetoid), edges.csv or \
             train.txt (triples)",
        )),
    }
}

/// The named tensors of a file. A file of one tensor gives it the file's name.
pub(super) fn tensors(source: &Source) -> Result<BTreeMap<String, Tensor>> {
    let read = || match source.bytes() {
        bytes if is_zip(bytes) => {
            let archive = Folder::zip(source)?;
            match torch::contents(&archive)? {
                Some(contents) => torch::read_archive(&contents),
                None if archive.names()?.iter().all(|name| name.ends_with(".npy")) => {
                    npz::read_tensors(&archive)
                }
                None => Err(source.error("this zip archive is neither NumPy's nor PyTorch's")),
            }
        }
        bytes if bytes.starts_with(&dgl::TENSOR_FILE.to_le_bytes()) => dgl::read_tensors(bytes),
        bytes if bytes.starts_with(npy::MAGIC) => Ok([(String::new(), npy::read(source)?)].into()),
        bytes if safetensors::is_safetensors(bytes) => safetensors::read(source),
        bytes if torch::is_old_format(bytes) => torch::read_old_format(source),
        [] => Err(source.error("the file is empty")),
        bytes => {
            let what = identify::describe(bytes).unwrap_or("text".into());
            Err(source.error(format!("tensors were expected, but this is {what}")))
        }
    };
    let mut tensors = read().map_err(blame(&source.path))?;
    let is_named = safetensors::is_safetensors(source.bytes()) || tensors.len() != 1;
    if !is_named && let Some(tensor) = tensors.remove("") {
        let name = source.path.file_name().unwrap_or_default().to_string_lossy();
        tensors.insert(name.split('.').next().unwrap_or_default().into(), tensor);
    }
    Ok(tensors)
}

impl Dataset {
    fn select(mut self, wanted: Option<&[usize]>) -> Result<Self> {
        let Some(wanted) = wanted else { return Ok(self) };
        check_indices(wanted, self.graphs.len())?;
        self.select_labels(wanted, self.graphs.len())?;
        self.graphs = wanted.iter().map(|&index| self.graphs[index].clone()).collect();
        let pick = |names: Vec<String>| wanted.iter().map(|&index| names[index].clone()).collect();
        self.graph_names = self.graph_names.map(pick);
        Ok(self)
    }
}
