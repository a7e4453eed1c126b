//! Writes graph files of version 2, and tensor files.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::Path;

use flate2::Compression;
use flate2::write::GzEncoder;

use super::{
    CLASSES, COO, CSR, GRAPH, GRAPH_FILE, HEADER, METAGRAPH, RELATION, TENSOR, TENSOR_FILE,
};
use crate::io::source::excerpt;
use crate::io::{Dataset, Saved, atomic};
use crate::{DType, Error, HeteroGraph, Relation, Result, Tensor};

/// Writes a file for DGL's `load_graphs`, gzipped if the name ends in `.gz`. It replaces `path`
/// atomically, and equal data give equal bytes.
///
/// Returns a warning for each thing that the format cannot hold, such as string ids. Bool features
/// become `u8`, as when DGL saves them.
pub fn save_dgl(path: impl AsRef<Path>, dataset: &Dataset) -> Result<Saved> {
    save(path.as_ref(), |writer| {
        writer.warnings.extend(dataset.lost_text());
        writer.graph_file(dataset)
    })
}

/// Writes a file for DGL's `load_tensors`, in the manner of [`save_dgl`].
pub fn save_dgl_tensors(
    path: impl AsRef<Path>,
    tensors: &BTreeMap<String, Tensor>,
) -> Result<Saved> {
    save(path.as_ref(), |writer| {
        let tensors = writer.storable(tensors.iter().map(|(name, tensor)| (&**name, tensor)))?;
        writer.words(&[TENSOR_FILE, tensors.len() as u64])?;
        writer.dict(&tensors)
    })
}

fn save(path: &Path, write: impl FnOnce(&mut Writer) -> Result<()>) -> Result<Saved> {
    let mut warnings = BTreeSet::new();
    let run =
        |out: &mut dyn Write| write(&mut Writer { out, path, at: 0, warnings: &mut warnings });
    atomic::write_with(path, |out| {
        if !path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("gz")) {
            return run(out);
        }
        let mut packed = std::io::BufWriter::new(GzEncoder::new(out, Compression::default()));
        run(&mut packed)?;
        let finished = packed.into_inner().map_err(Into::into).and_then(GzEncoder::finish);
        finished.map(drop).map_err(|cause| Error::io(path, cause))
    })?;
    Ok(Saved { warnings: warnings.into_iter().collect() })
}

struct Writer<'a> {
    out: &'a mut dyn Write,
    path: &'a Path,
    at: u64,
    warnings: &'a mut BTreeSet<String>,
}

impl Writer<'_> {
    fn bytes(&mut self, bytes: &[u8]) -> Result<()> {
        self.at += bytes.len() as u64;
        self.out.write_all(bytes).map_err(|cause| Error::io(self.path, cause))
    }

    fn words(&mut self, words: &[u64]) -> Result<()> {
        self.bytes(bytemuck::cast_slice(words))
    }

    fn name(&mut self, name: &str) -> Result<()> {
        self.words(&[name.len() as u64])?;
        self.bytes(name.as_bytes())
    }

    fn tensor_header(&mut self, dtype: DType, shape: &[usize]) -> Result<()> {
        // Bool, the one type without a class, is stored as unsigned bytes.
        let class = CLASSES.iter().find(|(known, _)| *known == dtype).map_or(1, |found| found.1);
        let on_cpu = 1;
        self.words(&[TENSOR, 0, on_cpu])?;
        self.bytes(&(shape.len() as u32).to_le_bytes())?;
        self.bytes(&[class, 8 * dtype.size() as u8, 1, 0])?;
        shape.iter().try_for_each(|&size| self.words(&[size as u64]))?;
        self.words(&[(crate::shape::elements(shape) * dtype.size()) as u64])
    }

    fn ids(&mut self, ids: &[u32]) -> Result<()> {
        self.tensor_header(DType::I64, &[ids.len()])?;
        ids.chunks(1 << 14)
            .try_for_each(|ids| self.words(&ids.iter().map(|&id| id.into()).collect::<Vec<_>>()))
    }

    /// The tensors in types and shapes that DGL loads.
    fn storable<'t>(
        &mut self,
        tensors: impl Iterator<Item = (&'t str, &'t Tensor)>,
    ) -> Result<Vec<(&'t str, Tensor)>> {
        let mut kept = Vec::new();
        for (name, tensor) in tensors {
            let mut warn = |what| self.warnings.insert(format!("`{}` {what}", excerpt(name)));
            let (mut tensor, dtype) = (tensor.detach(), tensor.dtype());
            if dtype == DType::U64 && tensor.to_vec::<u64>()?.iter().any(|value| value >> 63 != 0) {
                warn("is dropped: DGL has no type for its values of 2^63 and more".to_owned());
                continue;
            }
            if matches!(dtype, DType::U16 | DType::U32 | DType::U64) {
                warn(format!("is written as i64: DGL does not load {dtype}"));
                tensor = tensor.cast(DType::I64)?;
            }
            if tensor.shape().is_empty() {
                warn("is written with shape [1]: DGL misreads a tensor without axes".to_owned());
                tensor = tensor.reshape(&[1])?;
            }
            kept.push((name, tensor));
        }
        Ok(kept)
    }

    fn dict(&mut self, tensors: &[(&str, Tensor)]) -> Result<()> {
        self.words(&[tensors.len() as u64])?;
        tensors.iter().try_for_each(|(name, tensor)| {
            self.name(name)?;
            self.tensor_header(tensor.dtype(), tensor.shape())?;
            self.bytes(&tensor.to_bytes()?)
        })
    }

    fn graph_file(&mut self, dataset: &Dataset) -> Result<()> {
        let (version, heterogeneous, count) = (2, 2, dataset.graphs.len() as u64);
        self.words(&[GRAPH_FILE, version, heterogeneous, count])?;
        self.bytes(&vec![0; (HEADER - self.at) as usize])?;

        let labels =
            self.storable(dataset.labels.iter().map(|(name, tensor)| (&**name, tensor)))?;
        let (out, warnings) = (&mut std::io::sink(), &mut BTreeSet::new());
        let mut trial = Writer { out, path: self.path, at: HEADER + 8, warnings };
        trial.dict(&labels)?;
        self.words(&[trial.at])?;
        self.dict(&labels)?;

        if dataset.graph_names.is_some() {
            self.warnings.insert(
                "the original graph ids are dropped: a DGL file numbers them from 0".into(),
            );
        }
        let mut offsets = Vec::new();
        for graph in &dataset.graphs {
            offsets.push(self.at);
            self.graph(graph)?;
        }
        self.words(&[8 + 8 * count, count])?;
        self.words(&offsets)?;
        self.words(&[8 + 8 * count])
    }

    /// `ends` holds the node types of each edge type.
    fn metagraph(&mut self, types: usize, ends: &[[usize; 2]]) -> Result<()> {
        let mut order: Vec<u32> = (0..ends.len() as u32).collect();
        order.sort_by_key(|&edge| ends[edge as usize][0]);
        let offset = |row| order.partition_point(|&edge| ends[edge as usize][0] < row) as u32;
        self.words(&[METAGRAPH, CSR, types as u64, types as u64])?;
        self.ids(&(0..=types).map(offset).collect::<Vec<_>>())?;
        self.ids(&order.iter().map(|&edge| ends[edge as usize][1] as u32).collect::<Vec<_>>())?;
        self.ids(&order)?;
        self.bytes(&[0])
    }

    fn relation(&mut self, relation: &Relation) -> Result<()> {
        let (stored_as_coo, any_in_memory) = (1 << 32 | 1, 1 << 32 | 7);
        self.words(&[RELATION, stored_as_coo, any_in_memory])?;
        let other = usize::from(relation.src_type() != relation.dst_type());
        self.metagraph(other + 1, &[[0, other]])?;
        self.words(&[COO, relation.num_dst() as u64, relation.num_src() as u64])?;
        let (src, dst) = relation.ends("save_dgl")?;
        [src, dst, &[]].into_iter().try_for_each(|ids| self.ids(ids))?;
        self.bytes(&[0, 0])
    }

    fn graph(&mut self, graph: &HeteroGraph) -> Result<()> {
        let (types, relations) = (graph.node_types(), graph.relations());
        if relations.is_empty() {
            let problem = "DGL cannot load a graph without a relation; add one with no edges";
            return Err(Error::invalid("save_dgl", problem));
        }
        if graph.batch_size() > 1 {
            self.warnings.insert("a batch is written as one graph, without its sizes".into());
        }
        let nodes = types.iter().map(|name| graph.nodes(name)).collect::<Result<Vec<_>>>()?;
        let edges = relations.iter().map(|key| graph.edges(key)).collect::<Result<Vec<_>>>()?;
        let ends = relations.iter().map(|relation| graph.end_types(relation));

        self.words(&[GRAPH])?;
        self.metagraph(types.len(), &ends.collect::<Result<Vec<_>>>()?)?;
        self.words(&[relations.len() as u64])?;
        relations.iter().try_for_each(|relation| self.relation(relation))?;
        self.words(&[types.len() as u64])?;
        nodes.iter().try_for_each(|table| self.words(&[table.rows() as u64]))?;
        for (kind, tables) in [("node", nodes), ("edge", edges)] {
            self.words(&[tables.len() as u64])?;
            for table in tables {
                if table.row_names().is_some() {
                    self.warnings.insert(format!(
                        "the original {kind} ids are dropped: a DGL file numbers them from 0"
                    ));
                }
                let tensors = self.storable(table.iter())?;
                self.dict(&tensors)?;
            }
        }
        self.words(&[types.len() as u64])?;
        types.iter().try_for_each(|name| self.name(name))?;
        self.words(&[relations.len() as u64])?;
        relations.iter().try_for_each(|relation| self.name(relation.name()))
    }
}
