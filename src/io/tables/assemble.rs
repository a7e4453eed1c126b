//! Makes graphs of the tables' rows, by matching their ids.

use std::collections::{BTreeMap, BTreeSet};

use super::columns::{self, Joined};
use super::names;
use super::rows::{EdgeRows, FIRST, GRAPH, NodeRows, RELATION, REPEATED, Rows, SECOND, number};
use crate::Result;
use crate::graph::{EDGES, NODES};
use crate::io::flat::{self, FlatRelation, Part, count_rows};
use crate::io::heading::Owner;
use crate::io::numbering::{Numbering, unless_plain};
use crate::io::plain::look_alikes;
use crate::io::plain::triples::MAX_RELATIONS;
use crate::io::source::excerpt;
use crate::io::text::Keys;
use crate::io::{Dataset, budget};

const NONE: u32 = u32::MAX;

/// The nodes of one type.
struct Nodes {
    name: String,
    /// Whether tables list them. Otherwise they are those that edges name.
    is_listed: bool,
    /// For each key, at first its row in the type's tables, and in the end its number in its graph.
    places: Vec<u32>,
    /// For each key, its graph. It is empty if there is only one.
    graphs: Vec<u32>,
}

impl Nodes {
    fn has(&self, key: u32) -> bool {
        self.places[key as usize] != NONE
    }

    fn graph(&self, key: u32) -> u32 {
        self.graphs.get(key as usize).copied().unwrap_or(0)
    }
}

struct Assembly<'a> {
    nodes: Vec<NodeRows<'a>>,
    edges: Vec<EdgeRows<'a>>,
    dataset: Dataset,
    graphs: usize,
    ids: Numbering,
    /// For each key, the number of its id, where ids count only within their graph.
    ids_of_keys: Option<Vec<u32>>,
    types: Vec<Nodes>,
}

pub(super) fn dataset<'a>(
    mut nodes: Vec<NodeRows<'a>>,
    mut edges: Vec<EdgeRows<'a>>,
    graph_table: Option<Rows<'a>>,
    warnings: &mut Vec<String>,
) -> Result<Dataset> {
    let mut dataset = Dataset { is_tabular: true, ..Dataset::default() };
    let graphs = number_graphs(&mut nodes, &mut edges, graph_table, &mut dataset, warnings)?;
    let all =
        nodes.iter_mut().map(|own| &mut own.rows).chain(edges.iter_mut().map(|own| &mut own.rows));
    let ids = number(all.map(|rows| (rows, &[FIRST, SECOND][..])))?;
    let mut all =
        Assembly { nodes, edges, dataset, graphs, ids, ids_of_keys: None, types: Vec::new() };
    all.qualify_ids()?;
    all.list_nodes()?;
    let types = all.end_types()?;
    let nodes = all.node_parts(warnings)?;
    let relations = all.relations(&types, warnings)?;
    all.dataset.graphs = flat::split(graphs, nodes, relations)?;
    Ok(all.dataset)
}

/// How many graphs there are. Their own table's columns become the labels.
fn number_graphs<'a>(
    nodes: &mut [NodeRows<'a>],
    edges: &mut [EdgeRows<'a>],
    mut table: Option<Rows<'a>>,
    dataset: &mut Dataset,
    warnings: &mut Vec<String>,
) -> Result<usize> {
    let mut members = Vec::from_iter(
        nodes.iter_mut().map(|own| &mut own.rows).chain(edges.iter_mut().map(|own| &mut own.rows)),
    );
    if members[0].keys(GRAPH).is_none() {
        return match table {
            Some(table) => Err(members[0]
                .sheet
                .lacks(format!("`{}`, the graph's id", excerpt(table.title(FIRST))))),
            None => Ok(1),
        };
    }
    dataset.graph_column = Some(members[0].title(GRAPH).into());
    let own = table.iter_mut().map(|rows| (rows, &[FIRST][..]));
    let ids = number(own.chain(members.iter_mut().map(|rows| (&mut **rows, &[GRAPH][..]))))?;
    dataset.graph_names = ids.names();
    let Some(mut table) = table else { return Ok(ids.len()) };
    let mut order = vec![NONE; ids.len()];
    for (row, &graph) in table.numbers[FIRST].iter().enumerate() {
        if std::mem::replace(&mut order[graph as usize], row as u32) != NONE {
            return Err(table.error(FIRST, row, REPEATED));
        }
    }
    for rows in members {
        if let Some(row) = rows.numbers[GRAPH].iter().position(|&own| order[own as usize] == NONE) {
            return Err(rows.error(GRAPH, row, "is not among the graphs"));
        }
    }
    let mut part = Part::new(vec![ids.len()]);
    for (name, Joined { tensor, heading, .. }) in columns::join(vec![table.piece()], warnings)? {
        dataset.set_heading(&Owner::Graphs, &name, heading);
        part.insert(&name, tensor)?;
    }
    part.reorder(&order)?;
    dataset.labels = part.features;
    Ok(ids.len())
}

impl Assembly<'_> {
    /// Where edges say which graph they are in, an id may recur in other graphs. The key of a node
    /// is then the pair of its graph and its id.
    fn qualify_ids(&mut self) -> Result<()> {
        let lacking = self.edges.iter().find(|own| own.rows.keys(GRAPH).is_none());
        if self.graphs == 1 || (lacking.is_some() && !self.nodes.is_empty()) {
            return Ok(());
        }
        if let Some(own) = lacking {
            return Err(own.rows.sheet.lacks("with the graph's id"));
        }
        let nodes = self.nodes.iter_mut().map(|own| &mut own.rows);
        let mut tables =
            Vec::from_iter(nodes.chain(self.edges.iter_mut().map(|own| &mut own.rows)));
        let pair =
            |(&graph, &id): (&u32, &u32)| (i64::from(graph) - (1 << 31)) << 32 | i64::from(id);
        let pairs = tables.iter().flat_map(|rows| {
            [FIRST, SECOND].map(|role| {
                Keys::Integers(
                    rows.numbers[GRAPH].iter().zip(&rows.numbers[role]).map(pair).collect(),
                )
            })
        });
        let pairs: Vec<Keys> = pairs.collect();
        let (keys, numbers) = Numbering::with_numbers(&Vec::from_iter(&pairs))?;
        let (mut ids, mut numbers) = (vec![0; keys.len()], numbers.into_iter());
        for own in tables.iter_mut().flat_map(|rows| &mut rows.numbers[..=SECOND]) {
            let keys = numbers.next().unwrap_or_default();
            keys.iter().zip(&*own).for_each(|(&key, &id)| ids[key as usize] = id);
            *own = keys;
        }
        self.ids_of_keys = Some(ids);
        Ok(())
    }

    /// The place of a node type, which is added if it is new.
    fn node_type(&mut self, name: &str, is_listed: bool) -> Result<usize> {
        if let Some(known) = self.types.iter().position(|own| own.name == name) {
            return Ok(known);
        }
        let keys = self.ids_of_keys.as_ref().map_or(self.ids.len(), Vec::len);
        let graphs = budget::repeat(0, if self.graphs > 1 { keys } else { 0 })?;
        self.types.push(Nodes {
            name: name.into(),
            is_listed,
            places: budget::repeat(NONE, keys)?,
            graphs,
        });
        Ok(self.types.len() - 1)
    }

    fn list_nodes(&mut self) -> Result<()> {
        let mut counts = BTreeMap::<usize, u32>::new();
        for index in 0..self.nodes.len() {
            let node_type = self.node_type(&self.nodes[index].node_type.clone(), true)?;
            let (rows, nodes) = (&self.nodes[index].rows, &mut self.types[node_type]);
            let count = counts.entry(node_type).or_default();
            for (row, &key) in rows.numbers[FIRST].iter().enumerate() {
                let earlier = std::mem::replace(&mut nodes.places[key as usize], *count);
                if earlier != NONE {
                    let problem = match earlier < *count - row as u32 {
                        true => {
                            "is an id in an earlier file too; if they hold two node types, name those as in TYPE=FILE"
                        }
                        false => REPEATED,
                    };
                    return Err(rows.error(FIRST, row, problem));
                }
                nodes
                    .graphs
                    .get_mut(key as usize)
                    .into_iter()
                    .for_each(|own| *own = rows.graph(row));
                *count += 1;
            }
        }
        Ok(())
    }

    /// The type of all the nodes at one end of a table's edges, if it is stated, if there is only
    /// one, or if the column is named after it or after its id.
    fn stated_type(&mut self, index: usize, end: usize) -> Result<Option<usize>> {
        if let Some(types) = self.edges[index].types.clone() {
            return self.node_type(&types[end], false).map(Some);
        }
        if self.nodes.is_empty() {
            return self.node_type(NODES, false).map(Some);
        }
        let title = names::bare(self.edges[index].rows.title(end));
        let is_meant = |own: &&NodeRows| {
            names::bare(own.rows.title(FIRST)) == title
                || names::own_ids(&[&own.node_type]).contains(&title)
        };
        let all = BTreeSet::from_iter(self.nodes.iter().map(|own| own.node_type.clone()));
        let meant = BTreeSet::from_iter(
            self.nodes.iter().filter(is_meant).map(|own| own.node_type.clone()),
        );
        let only = [all, meant]
            .into_iter()
            .find(|names| names.len() == 1)
            .and_then(|mut it| it.pop_first());
        only.map(|name| self.node_type(&name, true)).transpose()
    }

    /// For each table of edges and each end, the node type of each row, or a single one for all.
    fn end_types(&mut self) -> Result<Vec<[Vec<u32>; 2]>> {
        let mut all = vec![<[Vec<u32>; 2]>::default(); self.edges.len()];
        for (index, end) in
            (0..self.edges.len()).flat_map(|index| [(index, FIRST), (index, SECOND)])
        {
            let stated = self.stated_type(index, end)?;
            let rows = &self.edges[index].rows;
            let (keys, unknown) =
                (&rows.numbers[end], |row| rows.error(end, row, "is not among the nodes"));
            all[index][end] = match stated.map(|at| (at, &mut self.types[at])) {
                Some((at, nodes)) if nodes.is_listed => {
                    match keys.iter().position(|&key| !nodes.has(key)) {
                        Some(row) => return Err(unknown(row)),
                        None => vec![at as u32],
                    }
                }
                Some((at, nodes)) => {
                    for (row, &key) in keys.iter().enumerate() {
                        nodes.places[key as usize] = 0;
                        nodes
                            .graphs
                            .get_mut(key as usize)
                            .into_iter()
                            .for_each(|own| *own = rows.graph(row));
                    }
                    vec![at as u32]
                }
                None => {
                    let owner = |(row, &key): (usize, &u32)| {
                        let mut owners =
                            (0..).zip(&self.types).filter(|own| own.1.is_listed && own.1.has(key));
                        match (owners.next(), owners.next()) {
                            (Some((at, _)), None) => Ok(at),
                            (None, _) => Err(unknown(row)),
                            (Some(a), Some(b)) => {
                                let [a, b] = [a, b].map(|own| excerpt(&own.1.name));
                                let problem = format!(
                                    "is an id of both `{a}` and `{b}`; state the types, as in --edges SRC:NAME:DST=FILE"
                                );
                                Err(rows.error(end, row, problem))
                            }
                        }
                    };
                    keys.iter().enumerate().map(owner).collect::<Result<_>>()?
                }
            };
        }
        Ok(all)
    }

    /// Orders each type's nodes by graph and id.
    fn node_parts(&mut self, warnings: &mut Vec<String>) -> Result<Vec<(String, Part)>> {
        let mut parts = Vec::new();
        for nodes in &mut self.types {
            let mut keys =
                Vec::from_iter((0..nodes.places.len() as u32).filter(|&key| nodes.has(key)));
            keys.sort_by_key(|&key| nodes.graph(key));
            let mut part = Part::new(count_rows(
                &Vec::from_iter(keys.iter().map(|&key| nodes.graph(key))),
                self.graphs,
            )?);
            let files = self.nodes.iter_mut().filter(|own| own.node_type == nodes.name);
            for (name, Joined { tensor, heading, .. }) in
                columns::join(files.map(|own| own.rows.piece()).collect(), warnings)?
            {
                self.dataset.set_heading(&Owner::Nodes(nodes.name.clone()), &name, heading);
                part.insert(&name, tensor)?;
            }
            part.reorder(&Vec::from_iter(keys.iter().map(|&key| nodes.places[key as usize])))?;

            let id = |&key: &u32| {
                self.ids_of_keys.as_ref().map_or(key, |ids| ids[key as usize]) as usize
            };
            let is_plain = matches!(self.ids, Numbering::Range { first: 0, .. });
            let mut rest = &keys[..];
            for &count in &part.counts {
                let own = rest.split_off(..count).unwrap_or_default();
                (0..).zip(own).for_each(|(place, &key)| nodes.places[key as usize] = place);
                let names = match is_plain && own.iter().map(id).eq(0..count) {
                    true => None,
                    false => unless_plain(own.iter().map(|key| self.ids.name(id(key))).collect()),
                };
                if let (false, 1, Some(names)) = (nodes.is_listed, self.graphs, &names) {
                    warnings.extend(look_alikes(self.edges[0].rows.sheet.source, names, "nodes"));
                }
                part.row_names.push(names);
            }
            parts.push((nodes.name.clone(), part));
        }
        Ok(parts)
    }

    /// Deals the edges into relations, by their names and the types of their ends.
    fn relations(
        &mut self,
        types: &[[Vec<u32>; 2]],
        warnings: &mut Vec<String>,
    ) -> Result<Vec<FlatRelation>> {
        #[derive(Default)]
        struct Dealt {
            ends: [Vec<u32>; 2],
            rows: Vec<u32>,
            graphs: Vec<u32>,
            files: BTreeSet<usize>,
        }
        let kinds =
            number(self.edges.iter_mut().map(|own| (&mut own.rows, &[RELATION][..])))?.into_names();
        let total = self.edges.iter().map(|own| own.rows.len()).sum();
        crate::topology::check_count("edges", total)?;
        budget::check("load", total, 24)?;
        let (mut places, mut dealt, mut first) = (foldhash::HashMap::default(), Vec::new(), 0);
        for (file, (EdgeRows { name, rows, .. }, types)) in self.edges.iter().zip(types).enumerate()
        {
            let mut last = None;
            // A table without rows still makes its relation, if its types are known.
            let is_typed = types.iter().all(|own| own.len() == 1);
            for row in 0..rows.len().max(is_typed.into()) {
                let ends =
                    types.each_ref().map(|own| own[if own.len() == 1 { 0 } else { row }] as usize);
                let kind = rows.numbers[RELATION].get(row).copied();
                let place = match last {
                    Some((key, place)) if key == (ends, kind) => place,
                    _ => {
                        let name = kind.map_or(name, |kind| &kinds[kind as usize]);
                        let place = *places.entry((name, ends)).or_insert(dealt.len());
                        if place == MAX_RELATIONS {
                            return Err(rows.error(
                                RELATION,
                                row,
                                format!("is past the most relations, {MAX_RELATIONS}"),
                            ));
                        }
                        dealt.resize_with(places.len(), Dealt::default);
                        dealt[place].files.insert(file);
                        place
                    }
                };
                last = Some(((ends, kind), place));
                let [Some(&src), Some(&dst)] =
                    [FIRST, SECOND].map(|end| rows.numbers[end].get(row))
                else {
                    break;
                };
                let ([from, to], own) = (ends.map(|at| &self.types[at]), &mut dealt[place]);
                if self.graphs > 1 {
                    if from.graph(src) != to.graph(dst) {
                        return Err(rows.error(
                            SECOND,
                            row,
                            "is in another graph than the edge's source",
                        ));
                    }
                    own.graphs.push(from.graph(src));
                }
                own.ends[0].push(from.places[src as usize]);
                own.ends[1].push(to.places[dst as usize]);
                own.rows.push(first + row as u32);
            }
            first += rows.len() as u32;
        }
        let mut names = Vec::from_iter(places.into_iter().map(|((name, [from, to]), place)| {
            (
                dealt[place].files.first().copied(),
                [name, &self.types[from].name, &self.types[to].name].map(String::clone),
                place,
            )
        }));
        names.sort();
        if let ([], [only]) = (&names[..], &self.types[..]) {
            names.push((None, [EDGES.into(), only.name.clone(), only.name.clone()], 0));
            dealt.push(Dealt::default());
        }

        let columns =
            columns::join(self.edges.iter_mut().map(|own| own.rows.piece()).collect(), warnings)?;
        let mut relations = Vec::new();
        for (_, [name, from, to], place) in names {
            let Dealt { mut ends, mut rows, graphs, files } = std::mem::take(&mut dealt[place]);
            let mut edges = Part::new(if self.graphs > 1 {
                count_rows(&graphs, self.graphs)?
            } else {
                vec![rows.len()]
            });
            if !graphs.is_sorted() {
                let mut order = Vec::from_iter(0..graphs.len());
                order.sort_by_key(|&edge| graphs[edge]);
                for list in ends.iter_mut().chain([&mut rows]) {
                    *list = order.iter().map(|&edge| list[edge]).collect();
                }
            }
            let own = columns.iter().filter(|(_, column)| !column.pieces.is_disjoint(&files));
            edges.features =
                own.map(|(name, column)| (name.clone(), column.tensor.clone())).collect();
            edges.reorder(&rows)?;
            relations.push(FlatRelation { names: [from, name, to], ends, edges });
        }
        for (name, column) in columns {
            self.dataset.set_heading(&Owner::Edges, &name, column.heading);
        }
        Ok(relations)
    }
}
