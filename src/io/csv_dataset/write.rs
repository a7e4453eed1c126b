//! Writes a folder for DGL's `CSVDataset`.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write as _;
use std::path::Path;

use super::ESCAPES;
use super::format::{Cells, IdStyle, is_formula, yaml_text};
use crate::io::atomic::{self, Staged};
use crate::io::folder::directory_of;
use crate::io::source::excerpt;
use crate::io::text::plain_name;
use crate::io::{Dataset, Saved, budget};
use crate::{DType, Error, Features, HeteroGraph, Relation, Result, Tensor};

/// Writes a folder for DGL's `CSVDataset`. A new folder appears whole or not at all. In one that
/// exists, files are replaced only once all are written, and other files stay.
///
/// Returns a warning for each thing that the format cannot hold. Text that a spreadsheet would run
/// as a formula is written after an apostrophe, which [`load`](crate::io::load) takes off again.
pub fn save_csv(folder: impl AsRef<Path>, dataset: &Dataset) -> Result<Saved> {
    let folder = folder.as_ref();
    let failed = |cause| Error::io(folder, cause);
    let name = folder.file_name().map_or("graphs".into(), |name| name.to_string_lossy());
    if folder.is_dir() {
        return write_files(folder, &name, dataset);
    }
    let scratch = tempfile::Builder::new().prefix(".fusegraph-").tempdir_in(directory_of(folder));
    let scratch = scratch.map_err(failed)?;
    let draft = scratch.path().join("new");
    std::fs::create_dir(&draft).map_err(failed)?;
    let saved = write_files(&draft, &name, dataset)?;
    std::fs::rename(&draft, folder).map_err(failed)?;
    Ok(saved)
}

struct Writer<'a> {
    folder: &'a Path,
    dataset: &'a Dataset,
    /// How graph ids are written; `None` if there is one graph and nothing to say about it.
    graph_style: Option<IdStyle>,
    meta: String,
    escapes: bool,
    files: Vec<Staged>,
    warnings: BTreeSet<String>,
}

/// The rows that one graph adds to a file.
struct Block<'a> {
    graph: usize,
    rows: usize,
    features: BTreeMap<&'a str, &'a Tensor>,
    /// Each id column: how it is written, the nodes' names, and each row's node unless it is the
    /// row's own number.
    ids: Vec<IdColumn<'a>>,
}

type IdColumn<'a> = (IdStyle, Option<&'a [String]>, Option<&'a [u32]>);

impl<'a> Block<'a> {
    fn new(graph: usize, table: &'a Features, ids: Vec<IdColumn<'a>>) -> Self {
        Self { graph, rows: table.rows(), features: table.iter().collect(), ids }
    }
}

fn write_files(folder: &Path, name: &str, dataset: &Dataset) -> Result<Saved> {
    let graphs = || dataset.graphs.iter().enumerate();
    let mut writer = Writer {
        folder,
        dataset,
        graph_style: None,
        meta: format!("dataset_name: {}\n", yaml_text(name)),
        escapes: false,
        files: Vec::new(),
        warnings: dataset.lost_text().collect(),
    };
    let labels = writer.plan_graph_file();
    let numbered = |stem, index, count| match count {
        1 => format!("{stem}.csv"),
        _ => format!("{stem}_{index}.csv"),
    };

    let types: BTreeSet<&String> =
        dataset.graphs.iter().flat_map(HeteroGraph::node_types).collect();
    let mut styles = BTreeMap::new();
    writer.meta += if types.is_empty() { "node_data: []\n" } else { "node_data:\n" };
    for (index, &name) in types.iter().enumerate() {
        let tables: Vec<_> =
            graphs().filter_map(|(at, it)| Some((at, it.nodes(name).ok()?))).collect();
        let style = IdStyle::for_nodes(&tables.iter().map(|it| it.1).collect::<Vec<_>>());
        if style == IdStyle::Numbers && tables.iter().any(|(_, table)| table.row_names().is_some())
        {
            writer.warn(
                name,
                "loses its node ids: the format numbers nodes in the order of their ids",
            );
        }
        styles.insert(&**name, style);
        let blocks =
            tables.iter().map(|&(at, it)| Block::new(at, it, vec![(style, it.row_names(), None)]));
        let entry = format!("- ntype: {}\n", yaml_text(name));
        writer.file(
            &numbered("nodes", index, types.len()),
            &entry,
            &["node_id"],
            &blocks.collect::<Vec<_>>(),
        )?;
    }

    fn triple(relation: &Relation) -> (&str, &str, &str) {
        (relation.src_type(), relation.name(), relation.dst_type())
    }
    let keys: BTreeSet<_> =
        dataset.graphs.iter().flat_map(HeteroGraph::relations).map(triple).collect();
    writer.meta += if keys.is_empty() { "edge_data: []\n" } else { "edge_data:\n" };
    for (index, &key) in keys.iter().enumerate() {
        let mut blocks = Vec::new();
        for (at, graph) in graphs() {
            let Ok(relation) = graph.relation(key) else { continue };
            let (src, dst) = relation.ends("save_csv")?;
            let column = |kind, ids| Ok((styles[kind], graph.nodes(kind)?.row_names(), Some(ids)));
            let columns: Result<_> = [column(key.0, src), column(key.2, dst)].into_iter().collect();
            if graph.edges(key)?.row_names().is_some() {
                writer.warn(key.1, "loses its edge ids: the format has none");
            }
            blocks.push(Block::new(at, graph.edges(key)?, columns?));
        }
        let entry = format!("- etype: [{}]\n", [key.0, key.1, key.2].map(yaml_text).join(", "));
        writer.file(
            &numbered("edges", index, keys.len()),
            &entry,
            &["src_id", "dst_id"],
            &blocks,
        )?;
    }

    if writer.graph_style.is_some() {
        let rows =
            graphs().map(|(at, _)| labels.iter().map(|(_, it)| it.narrow(0, at, 1)).collect());
        let rows: Vec<Vec<Tensor>> = rows.collect::<Result<_>>()?;
        let blocks = rows.iter().enumerate().map(|(graph, row)| {
            let features = labels.iter().map(|(name, _)| *name).zip(row).collect();
            Block { graph, rows: 1, features, ids: Vec::new() }
        });
        writer.file("graphs.csv", "graph_data:\n", &[], &blocks.collect::<Vec<_>>())?;
    }
    writer.finish()
}

impl<'a> Writer<'a> {
    fn warn(&mut self, name: &str, what: &str) {
        self.warnings.insert(format!("`{}` {what}", excerpt(name)));
    }

    /// Decides whether there is a graph file, and returns the labels that it can hold.
    fn plan_graph_file(&mut self) -> Vec<(&'a str, &'a Tensor)> {
        let Dataset { graphs, labels, graph_names, .. } = self.dataset;
        let mut kept = Vec::new();
        for (name, tensor) in labels {
            match tensor.shape().first() == Some(&graphs.len()) {
                true => kept.push((&**name, tensor)),
                false => self.warn(name, "is dropped: it does not have a row for each graph"),
            }
        }
        if graphs.iter().any(|graph| graph.batch_size() > 1) {
            self.warnings.insert("a batch is written as one graph, without its sizes".into());
        }
        let style = graph_names.as_deref().map(|names| IdStyle::for_graphs(names, graphs.len()));
        if style == Some(IdStyle::Numbers) {
            self.warnings
                .insert("the graph ids are dropped: they are not one for each graph".into());
        }
        let needed = graphs.len() != 1 || !kept.is_empty();
        self.graph_style = style.or(needed.then_some(IdStyle::Numbers));
        kept
    }

    /// The features that every row of the file has, in one type and shape.
    fn columns<'b>(&mut self, blocks: &[Block<'b>]) -> Vec<&'b str> {
        let names: BTreeSet<&str> =
            blocks.iter().flat_map(|it| it.features.keys().copied()).collect();
        let mut kept = Vec::new();
        for name in names {
            let form = |block: &Block<'b>| {
                block.features.get(name).map(|&it| (it.dtype(), &it.shape()[1..]))
            };
            let forms: Vec<_> = blocks.iter().filter(|block| block.rows > 0).map(form).collect();
            if name.is_empty() || name.contains("Unnamed") {
                self.warn(name, "is dropped: the format ignores a column of this name");
            } else if forms.iter().any(|form| form.is_none() || *form != forms[0]) {
                self.warn(name, "is dropped: not all graphs have it in one type and shape");
            } else {
                if let Some(Some((DType::F64, _))) = forms.first() {
                    self.warn(name, "is f64, and will be read back as f32");
                }
                kept.push(name);
            }
        }
        kept
    }

    fn file(
        &mut self,
        file: &str,
        entry: &str,
        id_fields: &[&str],
        blocks: &[Block],
    ) -> Result<()> {
        let columns = self.columns(blocks);
        let _ = writeln!(self.meta, "{entry}  file_name: {file}");
        let mut header = Vec::new();
        for field in ["graph_id"].iter().chain(id_fields) {
            let loose = |name: &str| plain_name(name).replace('_', "");
            let mut name = field.to_string();
            while columns.iter().any(|column| loose(column) == loose(&name)) {
                name.push('0');
            }
            if name != *field {
                let _ = writeln!(self.meta, "  {field}_field: {name}");
            }
            header.push(name);
        }
        header.drain(..usize::from(self.graph_style.is_none()));
        for &name in &columns {
            let escaped = is_formula(name);
            if escaped {
                self.warn(name, "is written after an apostrophe, which DGL keeps in the name");
            }
            self.escapes |= escaped;
            header.push(if escaped { format!("'{name}") } else { name.into() });
        }
        let styles = blocks.iter().flat_map(|block| &block.ids).map(|column| column.0);
        self.escapes |= styles.chain(self.graph_style).any(|style| style == IdStyle::Escaped);

        let path = self.folder.join(file);
        let failed = |cause: csv::Error| Error::io(&path, cause.into());
        let staged = atomic::stage(&path, |out| {
            let mut csv =
                csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(out);
            csv.write_record(&header).map_err(failed)?;
            for block in blocks.iter().filter(|block| block.rows > 0) {
                self.rows(block, &columns, &mut |record| csv.write_record(record).map_err(failed))?;
            }
            csv.flush().map_err(|cause| Error::io(&path, cause))
        })?;
        self.files.push(staged);
        Ok(())
    }

    fn rows(
        &mut self,
        block: &Block,
        columns: &[&str],
        write: &mut dyn FnMut(&[String]) -> Result<()>,
    ) -> Result<()> {
        let mut values = Vec::new();
        for &name in columns {
            budget::check("save_csv", block.features[name].len(), 8)?;
            let cells = Cells::new(name, block.features[name])?;
            if cells.has_nan_in_vector() {
                self.warn(name, "has NaN inside a vector, which DGL cannot read");
            }
            values.push(cells);
        }
        let mut record = Vec::new();
        if let Some(style) = self.graph_style {
            record.push(String::new());
            style.write(&mut record[0], self.dataset.graph_names.as_deref(), block.graph);
        }
        let first = record.len();
        record.resize(first + block.ids.len() + values.len(), String::new());
        for row in 0..block.rows {
            record[first..].iter_mut().for_each(String::clear);
            let (id_cells, value_cells) = record[first..].split_at_mut(block.ids.len());
            for (cell, &(style, names, nodes)) in id_cells.iter_mut().zip(&block.ids) {
                style.write(cell, names, nodes.map_or(row, |nodes| nodes[row] as usize));
            }
            value_cells.iter_mut().zip(&values).for_each(|(cell, values)| values.write(cell, row));
            write(&record)?;
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Saved> {
        if self.escapes {
            let _ = writeln!(self.meta, "{ESCAPES}: true");
        }
        let path = self.folder.join("meta.yaml");
        let failed = |cause| Error::io(&path, cause);
        self.files
            .push(atomic::stage(&path, |out| out.write_all(self.meta.as_bytes()).map_err(failed))?);
        self.files.into_iter().try_for_each(Staged::commit)?;
        Ok(Saved { warnings: self.warnings.into_iter().collect() })
    }
}
