//! The graph and its features as a model sees them. They stay on the host until a step needs them.

use std::collections::BTreeMap;

use super::encoding::Rows;
use crate::graph::NODES;
use crate::{Block, DType, Device, HeteroGraph, Ids, Relation, Result, Tensor};

/// The edges that the layers run on.
#[derive(Clone)]
pub struct Structure {
    pub graph: HeteroGraph,
    /// If the edges have columns that the model reads.
    pub edges: Option<Rows>,
    /// Which relation each edge is of, if several were joined into the graph's one.
    pub kinds: Option<Ids>,
    /// Whether the model takes a mean for each relation apart.
    pub needs_shares: bool,
}

/// What one layer runs on: the whole graph, or a block.
pub struct View {
    pub relations: Vec<Relation>,
    /// The number of destinations of each node type.
    pub counts: BTreeMap<String, usize>,
    pub edges: Option<Rows>,
    pub kinds: Option<Ids>,
    /// For each edge, one over the number of edges of its relation into its destination.
    pub shares: Option<Tensor>,
}

/// The input rows of some nodes, on the device.
#[derive(Clone)]
pub struct Nodes {
    /// By node type, in the order of [`Data::types`].
    pub rows: Vec<(String, Rows)>,
    /// Where each node is among those rows, if the nodes were asked for in another order.
    pub order: Option<Ids>,
}

/// All that one pass of a model reads.
pub struct Input {
    pub nodes: Nodes,
    /// One for each stage, or one for all.
    pub views: Vec<View>,
    /// If graphs are predicted: their batch, and their own columns.
    pub members: Option<(HeteroGraph, Rows)>,
}

pub struct NodeType {
    pub name: String,
    /// Its first node's number in a joined graph.
    pub first: usize,
    pub rows: Rows,
}

pub struct Data {
    pub structure: Structure,
    /// The node types that have an input.
    pub types: Vec<NodeType>,
    /// Whether the structure has all those types as one, a type after another.
    pub is_joined: bool,
    /// If graphs are predicted: the graph of each node, and the graphs' own columns.
    pub members: Option<(Vec<u32>, Rows)>,
}

fn shares(relation: &Relation, kinds: Option<&Ids>, device: &Device) -> Result<Tensor> {
    let kinds = kinds.map(Ids::fetch).transpose()?;
    let key =
        |(edge, &dst): (usize, &u32)| (dst, kinds.map_or(0, |kinds| kinds[edge]), edge as u32);
    let mut keys = Vec::from_iter(relation.ends("train")?.1.iter().enumerate().map(key));
    keys.sort_unstable();
    let mut shares = vec![0f32; keys.len()];
    for group in keys.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
        group.iter().for_each(|own| shares[own.2 as usize] = (group.len() as f32).recip());
    }
    Tensor::from_vec(shares, &[keys.len(), 1], device)
}

impl Structure {
    pub fn plain(graph: HeteroGraph) -> Self {
        Self { graph, edges: None, kinds: None, needs_shares: false }
    }

    /// The same columns for the edges `ids`, which `graph` has.
    pub fn part(&self, graph: HeteroGraph, ids: &Ids) -> Result<Self> {
        let edges = self.edges.as_ref().map(|own| own.gather(ids)).transpose()?;
        let kinds = self.kinds.as_ref().map(|own| own.gather(ids)).transpose()?;
        Ok(Self { graph, edges, kinds, needs_shares: self.needs_shares })
    }

    fn view_of(
        &self,
        relations: &[Relation],
        counts: BTreeMap<String, usize>,
        device: &Device,
    ) -> Result<View> {
        let edges = self.edges.as_ref().map(|own| own.to(device)).transpose()?;
        let shares = self.needs_shares.then(|| shares(&relations[0], self.kinds.as_ref(), device));
        Ok(View {
            relations: relations.into(),
            counts,
            edges,
            kinds: self.kinds.clone(),
            shares: shares.transpose()?,
        })
    }

    pub fn view(&self, device: &Device) -> Result<View> {
        let graph = &self.graph;
        let counts =
            graph.node_types().iter().map(|name| Ok((name.clone(), graph.nodes(name)?.rows())));
        self.view_of(graph.relations(), counts.collect::<Result<_>>()?, device)
    }

    pub fn block_view(&self, block: &Block, device: &Device) -> Result<View> {
        let counts =
            block.node_types().iter().map(|name| Ok((name.clone(), block.dst_nodes(name)?.len())));
        let counts = counts.collect::<Result<_>>()?;
        if self.edges.is_none() && self.kinds.is_none() {
            return self.view_of(block.relations(), counts, device);
        }
        let own = self.part(self.graph.clone(), block.edge_ids(block.sole_relation()?)?)?;
        own.view_of(block.relations(), counts, device)
    }
}

impl Data {
    /// The name that a type has in the structure, and the numbers that its `rows` have there.
    pub fn nodes_of(&self, node_type: &str, rows: &Ids) -> (String, Ids) {
        match self.types.iter().find(|own| self.is_joined && own.name == node_type) {
            Some(NodeType { first: 0, .. }) => (NODES.into(), rows.clone()),
            Some(own) => (
                NODES.into(),
                Ids::trusted(Vec::from_iter(rows.iter().map(|row| (own.first + row) as u32))),
            ),
            None => (node_type.into(), rows.clone()),
        }
    }

    /// The input for the whole of `structure`, for a model that computes in `dtype`.
    pub fn whole(&self, structure: &Structure, device: &Device, dtype: DType) -> Result<Input> {
        let rows =
            self.types.iter().map(|own| Ok((own.name.clone(), own.rows.kept_on(device, dtype)?)));
        let nodes = Nodes { rows: rows.collect::<Result<_>>()?, order: None };
        Ok(Input { nodes, views: vec![structure.view(device)?], members: None })
    }

    /// The input rows of the nodes that `ids` gives for each of the structure's types. `numbers`
    /// puts some rows of the type at a position of [`types`](Self::types) on the device.
    pub fn gather<'a>(
        &self,
        ids: impl Fn(&str) -> Result<&'a Ids>,
        numbers: impl Fn(usize, &Tensor, &Ids) -> Result<Tensor>,
    ) -> Result<Nodes> {
        let (mut own_ids, mut order) = (Vec::new(), None);
        if self.is_joined && self.types.len() > 1 {
            let mut lists = vec![Vec::new(); self.types.len()];
            let place = |node: usize| {
                let at = self.types.partition_point(|own| own.first <= node) - 1;
                lists[at].push((node - self.types[at].first) as u32);
                (at, lists[at].len() - 1)
            };
            let places: Vec<_> =
                ids(NODES)?.fetch()?.iter().map(|&node| node as usize).map(place).collect();
            let starts = Vec::from_iter(
                lists.iter().scan(0, |end, own| Some(std::mem::replace(end, *end + own.len()))),
            );
            order = Some(Ids::new(&Vec::from_iter(
                places.iter().map(|(at, place)| starts[*at] + place),
            ))?);
            own_ids.extend(lists.into_iter().map(Ids::trusted));
        } else {
            for own in &self.types {
                own_ids.push(ids(if self.is_joined { NODES } else { &own.name })?.clone());
            }
        }
        let rows = self.types.iter().zip(&own_ids).enumerate().map(|(at, (own, ids))| {
            Ok((own.name.clone(), own.rows.gather_with(ids, |all| numbers(at, all, ids))?))
        });
        Ok(Nodes { rows: rows.collect::<Result<_>>()?, order })
    }

    /// Tells one data set from another of the same size, by FNV-1a over the edges, the examples and
    /// up to 1,024 rows of features: a mapped file is not read whole.
    pub fn digest(&self, examples: impl Iterator<Item = u64>) -> Result<String> {
        let mut digest = 0xcbf2_9ce4_8422_2325_u64;
        let mut add = |word: u64| digest = (digest ^ word).wrapping_mul(0x100_0000_01b3);
        let edges = self.structure.graph.relations().iter().flat_map(Relation::edges);
        edges.flat_map(<[usize; 2]>::from).map(|id| id as u64).chain(examples).for_each(&mut add);
        let others = self.structure.edges.iter().chain(self.members.as_ref().map(|own| &own.1));
        for rows in self.types.iter().map(|own| &own.rows).chain(others) {
            let some = rows.gather(&Ids::new(&Vec::from_iter(
                (0..rows.count).step_by(rows.count / 1024 + 1),
            ))?)?;
            let values =
                some.numbers.map(|own| own.cast(DType::F32)?.to_vec::<f32>()).transpose()?;
            values.iter().flatten().for_each(|value| add(value.to_bits().into()));
            some.codes.iter().flat_map(Ids::iter).for_each(|code| add(code as u64));
        }
        Ok(format!("{digest:016x}"))
    }
}

/// The graphs of a data set apart, so that any of them make a batch.
pub struct Members {
    graphs: Vec<HeteroGraph>,
    /// Each graph's nodes and edges in the whole.
    rows: Vec<[Vec<u32>; 2]>,
}

impl Members {
    pub fn new(data: &Data) -> Result<Self> {
        let (owners, count) =
            data.members.as_ref().map_or((&[][..], 0), |own| (&own.0, own.1.count));
        let (mut rows, mut places) =
            (vec![[Vec::new(), Vec::new()]; count], Vec::with_capacity(owners.len()));
        for (node, &owner) in (0..).zip(owners) {
            places.push(rows[owner as usize][0].len() as u32);
            rows[owner as usize][0].push(node);
        }
        let (src, dst) = data.structure.graph.sole_relation()?.ends("train")?;
        (0..).zip(src).for_each(|(edge, &node)| rows[owners[node as usize] as usize][1].push(edge));
        let graph = |[nodes, edges]: &[Vec<u32>; 2]| {
            let [src, dst] = [src, dst].map(|ends| {
                Vec::from_iter(edges.iter().map(|&edge| places[ends[edge as usize] as usize]))
            });
            HeteroGraph::homogeneous(nodes.len(), &src, &dst)
        };
        Ok(Self { graphs: rows.iter().map(graph).collect::<Result<_>>()?, rows })
    }

    /// The nodes or the edges of `members`, in the order that their batch has them.
    pub fn rows(&self, members: &Ids, kind: usize) -> Ids {
        Ids::trusted(Vec::from_iter(members.iter().flat_map(|own| &self.rows[own][kind]).copied()))
    }

    pub fn input(&self, data: &Data, members: &Ids, device: &Device) -> Result<Input> {
        let batch = HeteroGraph::batch(members.iter().map(|own| &self.graphs[own]))?;
        let (ids, all) = (self.rows(members, 0), &data.structure);
        let mut nodes = data.gather(|_| Ok(&ids), |_, all, ids| all.gather(ids)?.to(device))?;
        if !data.is_joined {
            nodes.rows.iter_mut().for_each(|own| own.0 = NODES.into());
        }
        let structure = match all.edges.is_some() || all.kinds.is_some() {
            true => all.part(batch.clone(), &self.rows(members, 1))?,
            false => Structure { graph: batch.clone(), edges: None, kinds: None, ..*all },
        };
        let own = data.members.as_ref().map(|own| own.1.gather(members)?.to(device)).transpose()?;
        Ok(Input {
            nodes,
            views: vec![structure.view(device)?],
            members: Some((batch, own.unwrap_or_default())),
        })
    }
}
