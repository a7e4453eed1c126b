//! Cuts work into batches, and prepares one while another is in use.

use std::sync::mpsc;

use crate::{Error, HeteroGraph, Ids, Relation, Result, Rng};

/// `ids` in a random order, in batches of `batch_size`. The last may be smaller.
pub fn shuffled_batches(ids: &Ids, batch_size: usize, seed: u64) -> Result<Vec<Ids>> {
    if batch_size == 0 {
        return Err(Error::invalid("batches", "the batch size must be at least 1"));
    }
    let mut order = ids.fetch()?.to_vec();
    Rng::new(seed).shuffle(&mut order);
    Ok(order.chunks(batch_size).map(|batch| Ids::trusted(batch.to_vec())).collect())
}

/// Passes each item through `prepare` on another thread, up to two ahead, and then through
/// `consume` on this one, in order. The first error ends both.
pub fn overlap<I: Send, T: Send>(
    items: impl IntoIterator<Item = I, IntoIter: Send>,
    prepare: impl Fn(I) -> Result<T> + Send,
    consume: impl FnMut(T) -> Result<()>,
) -> Result<()> {
    let (items, (sender, receiver)) = (items.into_iter(), mpsc::sync_channel(1));
    std::thread::scope(|scope| {
        scope.spawn(move || {
            items.map(prepare).try_for_each(|prepared| sender.send(prepared)).is_ok()
        });
        let mut consume = consume;
        receiver.into_iter().try_for_each(|prepared: Result<T>| consume(prepared?))
    })
}

/// For each edge `u -> v`, `count` edges from `u` to uniformly random destinations, like DGL's
/// `Uniform` sampler. One of them may happen to be a real edge.
pub fn negative_edges(relation: &Relation, count: usize, seed: u64) -> Result<Relation> {
    let edges = relation.num_edges().saturating_mul(count);
    crate::topology::check_count("edges", edges)?;
    crate::io::budget::check("negative_edges", edges, 2 * size_of::<u32>())?;
    let (mut rng, (sources, _)) = (Rng::new(seed), relation.ends("negative_edges")?);
    let sources: Vec<u32> =
        sources.iter().flat_map(|&src| std::iter::repeat_n(src, count)).collect();
    let destinations = sources.iter().map(|_| rng.below(relation.num_dst()) as u32).collect();
    relation.with_edges(relation.num_src(), relation.num_dst(), sources, destinations)
}

/// Shuffles small graphs and joins them into batches.
#[derive(Clone, Debug)]
pub struct GraphLoader {
    graphs: Vec<HeteroGraph>,
    batch_size: usize,
}

impl GraphLoader {
    /// Batches of at most `batch_size` of `graphs`.
    pub fn new(graphs: Vec<HeteroGraph>, batch_size: usize) -> Self {
        Self { graphs, batch_size }
    }

    /// One pass over the graphs in the order of `seed`: each batch, and its members' positions.
    pub fn epoch(
        &self,
        seed: u64,
    ) -> Result<impl ExactSizeIterator<Item = Result<(HeteroGraph, Ids)>>> {
        let all = Ids::new(&(0..self.graphs.len()).collect::<Vec<_>>())?;
        let join = |members: Ids| {
            Ok((HeteroGraph::batch(members.iter().map(|member| &self.graphs[member]))?, members))
        };
        Ok(shuffled_batches(&all, self.batch_size, seed)?.into_iter().map(join))
    }
}
