//! Divides a graph's links into those for training, validation and test.

use std::path::Path;

use foldhash::{HashMap, HashSet};

use super::known::Known;
use crate::io::tables::read_links;
use crate::io::undirected::{REVERSE, mirrors};
use crate::task::description::Settings;
use crate::task::frame::{Frame, Source, row_name};
use crate::task::joined::{Edge, Joined};
use crate::task::{bad_data, chosen_by, split};
use crate::{Error, HeteroGraph, Relation, Result, Rng};

/// The shares of the links that are held out for validation and for test, in percent.
const SHARES: [usize; 2] = [5, 10];

/// The relations of a model of links, and whether each is symmetric. One that `undirected` added
/// is left out, since every link passes messages both ways.
///
/// Where the edges come with a split, as a knowledge graph's do, an edge and its reverse are two
/// facts that the split may have parted on purpose.
pub fn relations(
    graph: &HeteroGraph,
    undirected: bool,
    has_split: bool,
) -> Result<(Vec<[String; 3]>, Vec<bool>)> {
    let mut kept: Vec<&Relation> = Vec::new();
    for relation in graph.relations() {
        let name = relation.name().strip_prefix(REVERSE);
        let original = name
            .and_then(|name| graph.relation((relation.dst_type(), name, relation.src_type())).ok());
        if original.map(|own| mirrors(own, relation)).transpose()? != Some(true) {
            kept.push(relation);
        }
    }
    // A dot product cannot tell a pair from its reverse.
    let is_symmetric = |own: &&Relation| {
        Ok(own.src_type() == own.dst_type()
            && (undirected || kept.len() == 1 || (!has_split && mirrors(own, own)?)))
    };
    let names =
        kept.iter().map(|own| [own.src_type(), own.name(), own.dst_type()].map(String::from));
    Ok((names.collect(), kept.iter().map(is_symmetric).collect::<Result<_>>()?))
}

pub struct Links {
    /// The places of the training links among the joined edges. Only these pass messages.
    pub train: Vec<u32>,
    /// The distinct links for validation and for test.
    pub held_out: [Vec<Edge>; 2],
    /// For each of those, a random pair with the same source or destination that is no link.
    pub negatives: [Vec<Edge>; 2],
    /// For each relation, whether its links are predicted.
    pub is_predicted: Vec<bool>,
    pub known: Known,
}

fn pair(edge: Edge) -> (u32, u32) {
    (edge.src.min(edge.dst), edge.src.max(edge.dst))
}

/// The links of a file, between nodes that the graph has.
fn read(
    path: &Path,
    (source, joined): (&Source, &Joined),
    (types, relations, is_predicted): (&[&str], &[[String; 3]], &[bool]),
    warnings: &mut Vec<String>,
) -> Result<Vec<Edge>> {
    let mut ids = HashMap::default();
    for (name, &first) in types.iter().zip(&joined.firsts) {
        let nodes = source.graph.nodes(name)?;
        let own = HashMap::from_iter(
            (0..nodes.rows()).map(|row| (row_name(nodes, row), (first + row) as u32)),
        );
        ids.insert(*name, own);
    }
    let (mut by_name, mut all) = (HashMap::<&str, Vec<u32>>::default(), Vec::new());
    for (kind, names) in (0..).zip(relations).filter(|own| is_predicted[own.0 as usize]) {
        by_name.entry(&names[1]).or_default().push(kind);
        all.push(kind);
    }
    let is_node = |id: &str| ids.values().any(|own| own.contains_key(id));
    let find = |src: &str, dst: &str, name: Option<&str>| {
        let kinds = name.map_or(Some(&all), |name| by_name.get(name));
        let kinds = kinds.ok_or((2, "is not among the predicted relations"))?;
        let mut fitting = kinds.iter().filter_map(|&kind| {
            let [from, _, to] = &relations[kind as usize];
            Some(Edge { src: *ids[&**from].get(src)?, dst: *ids[&**to].get(dst)?, kind })
        });
        match (fitting.next(), fitting.next()) {
            (Some(edge), None) => Ok(edge),
            (Some(_), _) => Err((
                0,
                "starts a link of several relations; give triples, or name one with --label",
            )),
            _ if is_node(src) && is_node(dst) => {
                Err((0, "and its destination are not of the types of a relation"))
            }
            _ => Err((usize::from(is_node(src)), "is not among the nodes")),
        }
    };
    read_links(path, source.dataset.origin.as_ref(), &is_node, find, warnings)
}

impl Links {
    /// `edges` holds the columns of the joined edges.
    pub fn new(
        (source, joined, edges): (&Source, &Joined, &Frame),
        (types, relations, symmetric): (&[&str], &[[String; 3]], &[bool]),
        settings: &Settings,
        [notes, warnings]: [&mut Vec<String>; 2],
    ) -> Result<Self> {
        let is_predicted = Vec::from_iter(
            relations.iter().map(|own| settings.label.as_ref().is_none_or(|name| *name == own[1])),
        );
        if let Some(name) = settings.label.as_ref().filter(|_| !is_predicted.contains(&true)) {
            return Err(chosen_by("label")(Error::not_found(
                "relation",
                name,
                relations.iter().map(|own| &own[1]),
            )));
        }
        let (mut train, edge) = (joined.links(symmetric), |at: u32| joined.edges[at as usize]);
        let is_wanted = |own: &Edge| is_predicted.get(own.kind as usize) == Some(&true);
        let (mut held_out, mut is_given) = ([Vec::new(), Vec::new()], [false; 2]);
        let stated = match split::column(edges, settings)? {
            Some(column) => Some(split::by_name(&column)?),
            None => split::by_masks(edges, settings, notes)?,
        };
        if let Some([own, rest @ ..]) = stated {
            train.retain(|&at| !is_wanted(&edge(at)) || own.binary_search(&(at as usize)).is_ok());
            held_out =
                rest.map(|part| part.iter().map(|&at| edge(at as u32)).filter(is_wanted).collect());
            is_given = [true; 2];
        }
        for (part, path) in [&settings.val_edges, &settings.test_edges].into_iter().enumerate() {
            if let Some(path) = path {
                held_out[part] =
                    read(path, (source, joined), (types, relations, &is_predicted), warnings)?;
                is_given[part] = true;
            }
        }
        let usual = |own: Edge| {
            if symmetric[own.kind as usize] && own.src > own.dst { own.turned() } else { own }
        };
        let given = HashSet::from_iter(held_out.iter().flatten().copied().map(usual));
        // A given link that the graph has too is ours to hide, with all else between its two nodes.
        let hidden = train.iter().map(|&at| usual(edge(at))).filter(|own| given.contains(own));
        let hidden = HashSet::from_iter(hidden.map(pair));
        train.retain(|&at| !hidden.contains(&pair(edge(at))));
        let seen = HashSet::from_iter(
            train.iter().filter(|_| !given.is_empty()).map(|&at| pair(edge(at))),
        );
        match given.iter().filter(|&&own| seen.contains(&pair(own))).count() {
            0 => {}
            count => notes.push(format!(
                "{count} of the {} given validation and test links join nodes that a training link joins too, in reverse or by another relation",
                given.len()
            )),
        }

        // All links between two nodes stay together, whatever their direction and relation.
        let mut pairs =
            Vec::from_iter(train.iter().map(|&at| edge(at)).filter(is_wanted).map(pair));
        pairs.sort_unstable();
        pairs.dedup();
        let mut rng = Rng::new(settings.seed);
        rng.shuffle(&mut pairs);
        let (total, mut parts) = (pairs.len(), HashMap::default());
        for part in (0..2).filter(|&part| !is_given[part]) {
            let drawn =
                pairs.split_off(pairs.len().saturating_sub((total * SHARES[part]).div_ceil(100)));
            parts.extend(drawn.into_iter().map(|own| (own, part)));
            let name = ["validation", "test"][part];
            notes.push(format!(
                "holding out {}% of the linked pairs for {name}, with seed {}",
                SHARES[part], settings.seed
            ));
        }
        train.retain(|&at| {
            let part = parts.get(&pair(edge(at)));
            part.into_iter()
                .filter(|_| is_wanted(&edge(at)))
                .for_each(|&part| held_out[part].push(edge(at)));
            part.is_none()
        });
        if !train.iter().any(|&at| is_wanted(&edge(at))) {
            return Err(bad_data("no link is left to train on"));
        }
        for part in &mut held_out {
            part.iter_mut().for_each(|own| *own = usual(*own));
            part.sort_unstable();
            part.dedup();
            rng.shuffle(part);
        }

        let all =
            joined.links(symmetric).into_iter().map(edge).chain(held_out.iter().flatten().copied());
        let known = Known::new(joined, (types, relations), symmetric, all);
        let negatives = held_out
            .each_ref()
            .map(|part| part.iter().filter_map(|&own| negative(own, &known, &mut rng)).collect());
        Ok(Self { train, held_out, negatives, is_predicted, known })
    }
}

/// The link with one end replaced at random, unless nearly every such pair is a link.
fn negative(link: Edge, known: &Known, rng: &mut Rng) -> Option<Edge> {
    let draw = |_| {
        let end = rng.below(2);
        let nodes = &known.ends[link.kind as usize][end];
        let node = nodes.start + rng.below(nodes.len()) as u32;
        if end == 0 { Edge { src: node, ..link } } else { Edge { dst: node, ..link } }
    };
    (0..100).map(draw).find(|&own| own.src != own.dst && !known.has(own))
}
