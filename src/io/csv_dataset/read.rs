//! Puts the graphs of a folder together from its files.

use rayon::prelude::*;

use super::meta::Meta;
use super::sheet::Sheet;
use crate::io::flat::{self, FlatRelation, Part, count_rows};
use crate::io::folder::Folder;
use crate::io::numbering::{Numbering, unless_plain};
use crate::io::source::{Source, excerpt};
use crate::io::text::{Keys, Kind, Text};
use crate::io::{Dataset, budget};
use crate::{Result, Tensor};

/// The graphs that rows can belong to.
struct Graphs {
    numbering: Numbering,
    /// The place in the result of each id, in the order of `numbering`.
    places: Vec<u32>,
}

impl Graphs {
    /// Those of the graph file in its order, or without one, those that have nodes.
    fn new(file: Option<&Sheet>, nodes: &[Sheet]) -> Result<Self> {
        if let Some((Sheet { table, .. }, (at, keys))) =
            file.and_then(|it| Some((it, it.graphs.as_ref()?)))
        {
            let numbering = Numbering::new(&[keys])?;
            let mut places = vec![u32::MAX; numbering.len()];
            for (row, number) in numbering.apply(keys).unwrap_or_default().into_iter().enumerate() {
                if std::mem::replace(&mut places[number as usize], row as u32) != u32::MAX {
                    return Err(table.cell_error(row, *at, "is the id of an earlier graph too"));
                }
            }
            return Ok(Self { numbering, places });
        }
        let columns: Vec<&Keys> =
            nodes.iter().filter_map(|it| Some(&it.graphs.as_ref()?.1)).collect();
        let mut numbering = Numbering::new(&columns)?;
        if numbering.len() == 0 {
            numbering = Numbering::Range { first: 0, len: 1 };
        }
        Ok(Self { places: (0..numbering.len() as u32).collect(), numbering })
    }

    fn len(&self) -> usize {
        self.places.len()
    }

    /// The graph of each row.
    fn owners(&self, sheet: &Sheet) -> Result<Vec<u32>> {
        let Some((at, keys)) = &sheet.graphs else {
            let zero = self.numbering.apply(&Keys::Integers(vec![0]));
            return match zero.map(|zero| self.places[zero[0] as usize]) {
                Ok(place) => budget::repeat(place, sheet.rows),
                Err(_) if self.len() == 1 || sheet.rows == 0 => budget::repeat(0, sheet.rows),
                Err(_) => Err(sheet.table.text.source.error("the column of graph ids is missing")),
            };
        };
        let unknown = |row| sheet.table.cell_error(row, *at, "is not the id of a graph");
        let mut owners = self.numbering.apply(keys).map_err(unknown)?;
        owners.iter_mut().for_each(|owner| *owner = self.places[*owner as usize]);
        Ok(owners)
    }

    fn names(&self) -> Option<Vec<String>> {
        let plain = || (0..self.len()).map(|id| id.to_string()).collect();
        let mut names = vec![String::new(); self.len()];
        for (name, &place) in
            self.numbering.names().unwrap_or_else(plain).into_iter().zip(&self.places)
        {
            names[place as usize] = name;
        }
        unless_plain(names)
    }
}

/// Finds the nodes of one type by graph and id.
struct Nodes {
    numbering: Numbering,
    /// Each graph's ids as numbers of `numbering`, ascending, from its entry in `starts`.
    numbers: Vec<u32>,
    starts: Vec<usize>,
}

impl Nodes {
    fn new(sheet: Sheet, graphs: &Graphs, escapes: bool) -> Result<(Self, Part)> {
        let (table, (at, keys)) = (&sheet.table, &sheet.ids[0]);
        let numbering = Numbering::new(&[keys])?;
        let too_many = |row| table.cell_error(row, *at, "is one node too many");
        let (numbers, owners) = (numbering.apply(keys).map_err(too_many)?, graphs.owners(&sheet)?);
        let key = |row: u32| (owners[row as usize], numbers[row as usize]);
        let mut order: Vec<u32> = (0..sheet.rows as u32).collect();
        order.par_sort_by_key(|&row| key(row));
        if let Some(pair) = order.windows(2).find(|pair| key(pair[0]) == key(pair[1])) {
            return Err(table.cell_error(
                pair[1] as usize,
                *at,
                "is the id of an earlier node too",
            ));
        }

        let mut names = numbering.names();
        if sheet.padded
            && let Keys::Text(cells) = table.read(&[(*at, Kind::Text)])?.remove(0).into_keys()
        {
            let names = names.insert(vec![String::new(); numbering.len()]);
            numbers
                .iter()
                .zip(cells)
                .for_each(|(&number, cell)| names[number as usize] = cell.into());
        }
        let numbers: Vec<u32> = order.iter().map(|&row| numbers[row as usize]).collect();
        let mut part =
            Part { features: sheet.features, ..Part::new(count_rows(&owners, graphs.len())?) };
        part.reorder(&order)?;
        let mut starts = vec![0];
        for count in &part.counts {
            let start = starts[starts.len() - 1];
            let own = &numbers[start..][..*count];
            let name = |&number: &u32| match &names {
                Some(names) => unescape(&names[number as usize], escapes),
                None => number.to_string(),
            };
            let plain =
                names.is_none() && own.last().is_none_or(|&last| last as usize + 1 == *count);
            part.row_names.push(if plain {
                None
            } else {
                unless_plain(own.iter().map(name).collect())
            });
            starts.push(start + count);
        }
        Ok((Self { numbering, numbers, starts }, part))
    }

    /// Each id's number within the graph of its row, or the first row that has no such node.
    fn find(&self, keys: &Keys, owners: &[u32]) -> Result<Vec<u32>, usize> {
        let mut found = self.numbering.apply(keys)?;
        if self.starts.len() == 2 {
            return Ok(found);
        }
        for (row, (number, &owner)) in found.iter_mut().zip(owners).enumerate() {
            let own = &self.numbers[self.starts[owner as usize]..self.starts[owner as usize + 1]];
            if own.get(*number as usize) != Some(number) {
                *number = own.binary_search(number).map_err(|_| row)? as u32;
            }
        }
        Ok(found)
    }
}

fn unescape(name: &str, escapes: bool) -> String {
    name.strip_prefix('\'').filter(|_| escapes).unwrap_or(name).into()
}

fn relation(
    mut sheet: Sheet,
    names: [String; 3],
    nodes: [&Nodes; 2],
    graphs: &Graphs,
) -> Result<FlatRelation> {
    let owners = graphs.owners(&sheet)?;
    let mut ends = [Vec::new(), Vec::new()];
    for (end, (at, keys)) in std::mem::take(&mut sheet.ids).into_iter().enumerate() {
        ends[end] = nodes[end].find(&keys, &owners).map_err(|row| {
            let scope = if graphs.len() > 1 { " in this row's graph" } else { "" };
            let kind = excerpt(&names[2 * end]);
            sheet.table.cell_error(row, at, format!("is not the id of a `{kind}` node{scope}"))
        })?;
    }
    let counts =
        if graphs.len() == 1 { vec![sheet.rows] } else { count_rows(&owners, graphs.len())? };
    let mut edges = Part { features: sheet.features, ..Part::new(counts) };
    if graphs.len() > 1 && !owners.is_sorted() {
        let mut order: Vec<u32> = (0..sheet.rows as u32).collect();
        order.par_sort_by_key(|&row| owners[row as usize]);
        ends = ends.map(|ids| order.iter().map(|&row| ids[row as usize]).collect());
        edges.reorder(&order)?;
    }
    Ok(FlatRelation { names, ends, edges })
}

pub(in crate::io) fn read(folder: &Folder, meta: &Source) -> Result<Dataset> {
    let mut dataset = Dataset::default();
    let warnings = &mut dataset.warnings;
    let meta = Meta::read(meta, warnings)?;

    let entries = || meta.nodes.iter().map(|(_, entry)| entry).chain(&meta.graphs);
    let sources = entries().map(|entry| folder.open(&entry.file)).collect::<Result<Vec<_>>>()?;
    let texts = sources.iter().map(|it| Text::decode(it, warnings)).collect::<Result<Vec<_>>>()?;
    let sheets = texts.iter().zip(entries()).map(|(text, entry)| {
        Sheet::read(text, &meta, entry, &[Kind::Integers][..entry.id_fields.len()], warnings)
    });
    let mut sheets = sheets.collect::<Result<Vec<_>>>()?;
    let graph_sheet = sheets.split_off(meta.nodes.len()).pop();
    let graphs = Graphs::new(graph_sheet.as_ref(), &sheets)?;
    let (mut finders, mut nodes) = (Vec::new(), Vec::new());
    for (sheet, (name, _)) in sheets.into_iter().zip(&meta.nodes) {
        let (finder, part) = Nodes::new(sheet, &graphs, meta.escapes)?;
        finders.push(finder);
        nodes.push((name.clone(), part));
    }

    let mut relations = Vec::new();
    for (names, types, entry) in &meta.edges {
        let source = folder.open(&entry.file)?;
        let text = Text::decode(&source, warnings)?;
        let ends = types.map(|index| &finders[index]);
        let kinds = ends.map(|it| if it.numbering.is_text() { Kind::Text } else { Kind::Integers });
        let sheet = Sheet::read(&text, &meta, entry, &kinds, warnings)?;
        relations.push(relation(sheet, names.clone(), ends, &graphs)?);
    }

    dataset.graphs = flat::split(graphs.len(), nodes, relations)?;
    let unescaped =
        |names: Vec<String>| names.iter().map(|it| unescape(it, meta.escapes)).collect();
    dataset.graph_names = graphs.names().map(unescaped);
    for (name, tensor) in graph_sheet.map(|sheet| sheet.features).unwrap_or_default() {
        dataset.labels.insert(name, as_rows(&tensor)?);
    }
    Ok(dataset)
}

/// As in DGL, a graph's value is a vector even if it is one number.
fn as_rows(tensor: &Tensor) -> Result<Tensor> {
    let (rows, row) = tensor.rows("load")?;
    tensor.reshape(&[rows, crate::shape::elements(row)])
}
