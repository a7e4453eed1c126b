//! Opens the tables, and finds the columns that tie them together.

use std::collections::BTreeMap;
use std::path::Path;

use super::assemble;
use super::columns::{self, Joined, Piece};
use super::names;
use super::rows::{EdgeRows, FIRST, NodeRows, REPEATED, Rows};
use super::sheet::{Opened, Sheet, is_parquet};
use crate::graph::{EDGES, NODES};
use crate::io::Dataset;
use crate::io::folder::Folder;
use crate::io::numbering::Numbering;
use crate::io::origin::{EdgeFile, KeyColumns, NodeFile, Origin};
use crate::io::plain::Layout;
use crate::io::plain::triples::{self, Triples};
use crate::io::source::{Source, blame, excerpt};
use crate::io::stated::TextFormat;
use crate::io::text::{Keys, Row, Table, Text, integer};
use crate::{Error, Result};

#[derive(Default)]
struct Files {
    nodes: Vec<(NodeFile, Source)>,
    edges: Vec<(EdgeFile, Source)>,
    graphs: Option<Source>,
}

impl Files {
    fn add_edges(&mut self, source: Source) {
        self.edges.push((EdgeFile { name: None, types: None, path: source.path.clone() }, source));
    }

    /// The tables of a folder, by a word in their names.
    fn of_folder(folder: &Folder) -> Result<Self> {
        let (all, mut files) = (folder.names()?, Self::default());
        let named = |stems: &[&str]| {
            let parts =
                |name: &str| Vec::from_iter(name.to_lowercase().split('.').map(String::from));
            let is_table = |name: &&String| {
                let is_ending =
                    |part: &String| matches!(&**part, "csv" | "tsv" | "txt" | "parquet");
                parts(name)[1..].iter().any(is_ending) && folder.has_file(name)
            };
            let tables = || all.iter().filter(is_table);
            let has_word = |name: &&String| {
                parts(name)[0].split(['_', '-', ' ']).any(|word| stems.contains(&word))
            };
            let exact = tables().find(|name| stems.contains(&&*parts(name)[0]));
            let found = Vec::from_iter(tables().filter(has_word));
            exact
                .or(found.first().copied().filter(|_| found.len() == 1))
                .map(|name| folder.open(name))
                .transpose()
        };
        if let Some(source) = named(&["nodes", "vertices"])? {
            files.nodes.push((NodeFile { node_type: None, path: source.path.clone() }, source));
        }
        named(&["edges", "links", "rels", "relationships"])?
            .into_iter()
            .for_each(|it| files.add_edges(it));
        files.graphs = named(&["graphs"])?;
        Ok(files)
    }
}

pub(in crate::io) fn read(origin: &Origin) -> Result<Dataset> {
    let open = |path: &Path| Ok::<_, Error>(Source::open(path)?.stating(origin.text));
    let mut files = Files::default();
    if let Some(path) = origin.file.as_ref().filter(|path| !path.is_dir()) {
        files.add_edges(open(path)?);
    } else if let Some(path) = &origin.file {
        files = Files::of_folder(&Folder::directory(path, origin.text))?;
        if files.edges.is_empty() {
            return Err(Error::format(path, "the folder has no table `edges`"));
        }
    }
    for file in &origin.nodes {
        files.nodes.push((file.clone(), open(&file.path)?));
    }
    for file in &origin.edges {
        files.edges.push((file.clone(), open(&file.path)?));
    }
    files.graphs = origin.graphs.as_deref().map(open).transpose()?.or(files.graphs);
    dataset(&files, &origin.columns)
}

/// A folder with tables of nodes and of edges. Text of edges alone is left to the edge lists.
pub(in crate::io) fn folder(folder: &Folder, columns: &KeyColumns) -> Result<Option<Dataset>> {
    let files = Files::of_folder(folder)?;
    let is_tabular =
        |(_, edges): &(_, Source)| !files.nodes.is_empty() || is_parquet(edges.bytes());
    files.edges.iter().any(is_tabular).then(|| dataset(&files, columns)).transpose()
}

/// A table of edges alone.
pub(in crate::io) fn edges(source: &Source) -> Result<Dataset> {
    let mut files = Files::default();
    files.add_edges(source.clone());
    dataset(&files, &KeyColumns::default())
}

fn dataset(files: &Files, columns: &KeyColumns) -> Result<Dataset> {
    let warnings = &mut Vec::new();
    let nodes = files.nodes.iter().map(|(_, source)| source);
    let sources: Vec<&Source> =
        nodes.chain(files.edges.iter().map(|own| &own.1)).chain(&files.graphs).collect();
    let opened = sources.iter().map(|source| Opened::new(source, warnings));
    let opened = opened.collect::<Result<Vec<_>>>()?;
    if files.nodes.is_empty() && files.edges.is_empty() {
        return Err(sources[0].error("a table of graphs needs one of nodes or of edges"));
    }

    let mut graph_names = columns.graph.clone();
    let mut graphs = None;
    if let Some(source) = &files.graphs {
        let wanted = [&graph_names[..], &["graph_id", "graph", "id"].map(String::from)].concat();
        let sheet = Sheet::new(source, &opened[opened.len() - 1], &wanted, warnings)?;
        let own = names::own_ids(&[sheet.stem()]);
        let usual = [&["graph_id", "graph"].map(String::from), &own[..]].concat();
        let id = names::find(&sheet.names, &[&wanted[..], &own].concat());
        let id = id.or(sheet.names.iter().position(|name| !name.is_empty()));
        let id = id.ok_or_else(|| sheet.lacks("of ids"))?;
        // In the other tables, a plain `id` is their own.
        let same = Some(sheet.names[id].clone()).filter(|name| name != "id");
        graph_names.extend(same.into_iter().chain(usual));
        graphs = Some(Rows::read(sheet, [Some(id), None, None, None], None, warnings)?);
    }

    let mut nodes = Vec::new();
    for ((file, source), opened) in files.nodes.iter().zip(&opened) {
        let node_type = file.node_type.as_deref().unwrap_or(NODES);
        let rows = node_rows(source, opened, node_type, (&columns.id, &graph_names), warnings)?;
        nodes.push(NodeRows { node_type: node_type.into(), rows });
    }
    let is_node = |id: &str| {
        nodes.iter().any(|own| matches!(own.rows.keys(FIRST), Some(Keys::Text(ids)) if ids.iter().any(|own| own == id)))
    };
    let mut edges = Vec::new();
    for ((file, source), opened) in files.edges.iter().zip(&opened[nodes.len()..]) {
        let finder = Finder {
            columns,
            graph_names: &graph_names,
            is_node: (!nodes.is_empty()).then_some(&is_node),
        };
        let rows = finder.edge_rows(source, opened, file.name.as_deref(), warnings)?;
        let name = file.name.clone().unwrap_or_else(|| EDGES.into());
        edges.push(EdgeRows { name, types: file.types.clone(), rows });
    }
    let first = sources[0].path.clone();
    let mut dataset = assemble::dataset(nodes, edges, graphs, warnings).map_err(blame(&first))?;
    dataset.warnings = std::mem::take(warnings);
    Ok(dataset)
}

fn node_rows<'a>(
    source: &'a Source,
    opened: &'a Opened<'a>,
    node_type: &str,
    (stated, graph_names): (&[String], &[String]),
    warnings: &mut Vec<String>,
) -> Result<Rows<'a>> {
    let stem = source.path.file_name().unwrap_or_default().to_string_lossy();
    let usual = names::node_ids(&[node_type, stem.split('.').next().unwrap_or_default()]);
    let sheet = Sheet::new(source, opened, &[stated, &usual].concat(), warnings)?;
    let graph = sheet.stated(graph_names, "the graph's id; see --graph-column")?;
    let mut free = sheet.names.clone();
    graph.into_iter().for_each(|at| free[at].clear());
    let id = match sheet.stated(stated, "--id-column")?.or(names::find(&free, &usual)) {
        Some(id) => id,
        None => {
            // pandas writes its index as a first column without a name.
            let first = (0..free.len()).find(|&at| Some(at) != graph);
            let is_clear = |&at: &usize| free[at].ends_with("id") || free[at] == "name";
            let later = || free.iter().position(|name| name.ends_with("_id"));
            let named =
                first.filter(is_clear).or_else(later).or(first.filter(|&at| !free[at].is_empty()));
            let id = named
                .or((0..free.len()).find(is_clear))
                .or(first)
                .ok_or_else(|| sheet.lacks("of ids"))?;
            if !is_clear(&id) || (Some(id) != first && first.is_some_and(|at| !free[at].is_empty()))
            {
                let note = format!(
                    "column {} (`{}`) is taken as the id; --id-column names another",
                    id + 1,
                    excerpt(&free[id])
                );
                warnings.push(source.error(note).to_string());
            }
            id
        }
    };
    let rows = Rows::read(sheet, [Some(id), None, None, graph], None, warnings)?;
    if let Some(Keys::Text(ids)) = rows.keys(FIRST)
        && ids.last().is_some_and(|id| {
            matches!(&*names::bare(id), "total" | "totals" | "grandtotal" | "sum")
        })
    {
        let doubt = "was read as a node; remove this row if it holds the sums of the others";
        warnings.push(rows.error(FIRST, ids.len() - 1, doubt).to_string());
    }
    Ok(rows)
}

/// What tells the columns of a table of edges.
struct Finder<'a> {
    columns: &'a KeyColumns,
    graph_names: &'a [String],
    /// Whether text is the id of a listed node, if any are listed.
    is_node: Option<&'a dyn Fn(&str) -> bool>,
}

impl Finder<'_> {
    fn edge_rows<'a>(
        &self,
        source: &'a Source,
        opened: &'a Opened<'a>,
        relation: Option<&str>,
        warnings: &mut Vec<String>,
    ) -> Result<Rows<'a>> {
        let KeyColumns { source: from, target: to, .. } = self.columns;
        let stated = [&from[..], to].concat();
        let sheet = match opened {
            Opened::Text(text) if stated.is_empty() => match self.below_header(text, warnings)? {
                Ok(sheet) => sheet,
                Err(rows) => return Ok(rows),
            },
            _ => Sheet::new(source, opened, &stated, warnings)?,
        };
        let graph = names::find(&sheet.names, self.graph_names);
        let mut free = sheet.names.clone();
        graph.into_iter().for_each(|at| free[at].clear());
        let is_stated = source.stated.format == Some(TextFormat::Triples);
        let triple = triples::named(free.iter().map(|name| &**name));
        if let Some([head, name, tail]) = triple
            .filter(|&it| stated.is_empty() && (is_stated || triples::are_named_so(&free, it)))
        {
            return Rows::read(sheet, [Some(head), Some(tail), Some(name), graph], None, warnings);
        }

        let given = [sheet.stated(from, "--source-column")?, sheet.stated(to, "--target-column")?];
        let usual = names::ends(&free);
        let [src, dst] = [0, 1].map(|end| {
            given[end].or(usual.map(|ends| ends[end]).filter(|at| !given.contains(&Some(*at))))
        });
        let about = [sheet.stem(), relation.unwrap_or_default()];
        let titled = Vec::from_iter((0..free.len()).filter(|&at| !free[at].is_empty()));
        let is_row_id =
            |&at: &usize| ![src, dst].contains(&Some(at)) && names::is_row_id(&free[at], &about);
        let row_id = titled.iter().copied().find(is_row_id).filter(|_| titled.len() > 2);
        // A first column such as `tx_id` before two more that end so is the row's own.
        let row_id = row_id.or_else(|| {
            let are_ids =
                titled.len() > 2 && titled[..3].iter().all(|&at| free[at].ends_with("id"));
            (are_ids && src.or(dst).is_none()).then(|| titled[0])
        });
        let mut rest = titled.iter().copied().filter(|&at| ![src, dst, row_id].contains(&Some(at)));
        let [Some(a), Some(b)] = [src.or_else(|| rest.next()), dst.or_else(|| rest.next())] else {
            return Err(sheet.lacks("for each end of an edge"));
        };
        if a == b {
            return Err(source.error("--source-column and --target-column name the same column"));
        }
        if src.and(dst).is_none() && titled.len() > 2 {
            let [a, b] = [a, b].map(|at| excerpt(&free[at]));
            let note = format!(
                "`{a}` and `{b}` are read as the ends of edges; --source-column and --target-column name others"
            );
            warnings.push(source.error(note).to_string());
        }
        Rows::read(sheet, [Some(a), Some(b), None, graph], row_id, warnings)
    }

    /// The sheet of a text that has a header; otherwise its rows, as an edge list or as triples.
    fn below_header<'a>(
        &self,
        text: &'a Text<'a>,
        warnings: &mut Vec<String>,
    ) -> Result<Result<Sheet<'a>, Rows<'a>>> {
        let (stated, mut notes) = (text.source.stated, Vec::new());
        let layout = Layout::new(text, &mut notes)?;
        notes.retain(|note| note.ends_with("skipped as a title"));
        if !layout.table.names[layout.ends[0]].is_empty() {
            warnings.append(&mut notes);
            return Ok(Ok(Sheet::of_text(layout.table)));
        }
        let Table { dialect, start, .. } = layout.table;
        let is_header = |row: &Row| {
            let is_id =
                |id: &str| integer(id).is_some() || self.is_node.is_none_or(|known| known(id));
            names::ends(&row.cells).is_some() || !row.cells.iter().take(3).any(|cell| is_id(cell))
        };
        let first = dialect.rows(&text.content, start).next();
        if let Some(header) = first.filter(|row| {
            stated.header.is_none() && row.cells.iter().any(|cell| cell.len() > 1) && is_header(row)
        }) {
            warnings.append(&mut notes);
            return Ok(Ok(Sheet::of_text(Table::below(text, dialect, &header))));
        }
        let triples = match stated.format {
            Some(TextFormat::Triples) => Some(Triples::read(text, warnings)?),
            Some(_) => None,
            None => Triples::guess(&layout, warnings)?,
        };
        let (table, [src, name, dst]) = match triples {
            Some(Triples { table, columns, .. }) => (table, columns.map(Some)),
            None => {
                warnings.append(&mut notes);
                (layout.table, [Some(0), None, Some(1)])
            }
        };
        Rows::read(Sheet::of_text(table), [src, dst, name, None], None, warnings).map(Err)
    }
}

/// Reads a table of edges between nodes that are known already. `find` gets each row's source,
/// destination and any relation, and may object to the first, second or third of them.
pub(crate) fn read_links<T>(
    path: &Path,
    origin: Option<&Origin>,
    is_node: &dyn Fn(&str) -> bool,
    find: impl Fn(&str, &str, Option<&str>) -> Result<T, (usize, &'static str)>,
    warnings: &mut Vec<String>,
) -> Result<Vec<T>> {
    let origin = origin.cloned().unwrap_or_default();
    let source = Source::open(path)?.stating(origin.text);
    let opened = Opened::new(&source, warnings)?;
    let finder = Finder { columns: &origin.columns, graph_names: &[], is_node: Some(is_node) };
    let rows = finder.edge_rows(&source, &opened, None, warnings)?;
    let cell = |role: usize, row: usize| {
        rows.keys(role).map(|keys| match keys {
            Keys::Integers(ids) => ids[row].to_string(),
            Keys::Text(ids) => ids[row].to_string(),
        })
    };
    let link = |row: usize| {
        let [src, dst] = [0, 1].map(|role| cell(role, row).unwrap_or_default());
        find(&src, &dst, cell(2, row).as_deref())
            .map_err(|(role, problem)| rows.error(role, row, problem))
    };
    (0..rows.len()).map(link).collect()
}

/// The ids and the columns of a table of nodes, in the order of its rows.
pub(in crate::io) fn node_data(
    source: &Source,
    warnings: &mut Vec<String>,
) -> Result<(Vec<String>, BTreeMap<String, Joined>)> {
    let opened = Opened::new(source, warnings)?;
    let mut rows = node_rows(source, &opened, NODES, (&[], &[]), warnings)?;
    let piece = Piece { source, rows: rows.len(), columns: std::mem::take(&mut rows.columns) };
    let keys = Vec::from_iter(rows.keys(FIRST));
    let (numbering, numbers) = Numbering::with_numbers(&keys)?;
    let mut seen = vec![false; numbering.len()];
    if let Some(row) =
        numbers[0].iter().position(|&own| std::mem::replace(&mut seen[own as usize], true))
    {
        return Err(rows.error(FIRST, row, REPEATED));
    }
    let ids = numbers[0].iter().map(|&own| numbering.name(own as usize)).collect();
    Ok((ids, columns::join(vec![piece], warnings)?))
}
