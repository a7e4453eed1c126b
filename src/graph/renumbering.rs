//! New numbers for some of a graph's nodes.

use super::HeteroGraph;
use crate::backend::prefetch;
use crate::{Error, Ids, Result, pages};

/// Numbers the nodes of one type in order of first appearance.
pub(crate) struct Renumbering {
    /// `base + 1` more than each node's new number. Anything up to `base` means that it has none.
    new: Vec<u32>,
    base: u32,
    pub old: Vec<u32>,
}

impl Renumbering {
    /// For one use: the pages of its table that stay untouched cost nothing.
    fn new(nodes: usize) -> Self {
        Self { new: vec![0; nodes], base: 0, old: Vec::new() }
    }

    /// For many uses.
    pub fn lasting(nodes: usize) -> Self {
        Self { new: pages::table(nodes), ..Self::new(0) }
    }

    /// Forgets all numbers, nearly always without touching the table, and numbers `first`.
    fn restart(&mut self, op: &'static str, first: Option<&Ids>) -> Result<()> {
        self.base += self.old.len() as u32;
        self.old.clear();
        if self.base.checked_add(self.new.len() as u32).is_none() {
            self.new.fill(0);
            self.base = 0;
        }
        if let Some(first) = first {
            first.require_below(op, "node", self.new.len())?;
            let mut numbers = first.fetch()?.to_vec();
            self.add(&mut numbers);
            if let Some(rank) = (0..numbers.len()).find(|&rank| numbers[rank] as usize != rank) {
                let problem = format!("node {} is given twice", first.values()[rank]);
                return Err(Error::invalid(op, problem));
            }
        }
        Ok(())
    }

    pub fn get(&self, node: u32) -> Option<u32> {
        self.new[node as usize].checked_sub(self.base + 1)
    }

    /// Numbers those of `nodes` that are new, and replaces each by its number.
    pub fn add(&mut self, nodes: &mut [u32]) {
        // Each piece takes room as if all its nodes were new.
        nodes.chunks_mut(4096).for_each(|piece| self.add_piece(piece));
    }

    fn add_piece(&mut self, nodes: &mut [u32]) {
        const AHEAD: usize = 32;
        let (table, base, mut count) = (&mut self.new[..], self.base, self.old.len());
        self.old.resize(count + nodes.len(), 0);
        let old = &mut self.old[..];
        for at in 0..nodes.len() {
            let (node, later) = (nodes[at], nodes[(at + AHEAD).min(nodes.len() - 1)]);
            prefetch(table.as_ptr().wrapping_add(later as usize).cast());
            // Whether a node is new cannot be predicted, so nothing branches on it.
            let entry = &mut table[node as usize];
            let fresh = *entry <= base;
            old[count] = node;
            count += usize::from(fresh);
            *entry = std::hint::select_unpredictable(fresh, base + count as u32, *entry);
            nodes[at] = *entry - base - 1;
        }
        self.old.truncate(count);
    }
}

impl HeteroGraph {
    /// A numbering for each node type that starts with the given nodes.
    pub(crate) fn numberings(
        &self,
        op: &'static str,
        nodes: &[(&str, &Ids)],
    ) -> Result<Vec<Renumbering>> {
        let mut numberings = self.empty_numberings(Renumbering::new);
        self.restart(op, &mut numberings, nodes).map(|()| numberings)
    }

    pub(crate) fn empty_numberings(&self, make: fn(usize) -> Renumbering) -> Vec<Renumbering> {
        self.nodes.iter().map(|table| make(table.rows())).collect()
    }

    /// Makes used numberings start with the given nodes.
    pub(crate) fn restart(
        &self,
        op: &'static str,
        numberings: &mut [Renumbering],
        nodes: &[(&str, &Ids)],
    ) -> Result<()> {
        let given = self.by_node_type(op, nodes)?;
        numberings.iter_mut().zip(given).try_for_each(|(numbering, ids)| numbering.restart(op, ids))
    }

    /// Named lists of nodes, in the order of the node types.
    pub(crate) fn by_node_type<'a>(
        &self,
        op: &'static str,
        nodes: &[(&str, &'a Ids)],
    ) -> Result<Vec<Option<&'a Ids>>> {
        by_position(op, self.nodes.len(), nodes, |name| self.type_index(name))
    }
}

/// Sorts named lists into `count` places.
pub(super) fn by_position<'a, K>(
    op: &'static str,
    count: usize,
    lists: &[(K, &'a Ids)],
    position: impl Fn(&K) -> Result<usize>,
) -> Result<Vec<Option<&'a Ids>>> {
    let mut places = vec![None; count];
    for (key, ids) in lists {
        if places[position(key)?].replace(*ids).is_some() {
            return Err(Error::invalid(op, "a node type or relation is named twice"));
        }
    }
    Ok(places)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_start_afresh_also_when_the_base_runs_out() {
        let mut numbering = Renumbering { base: u32::MAX - 12, ..Renumbering::new(5) };
        for round in 0..8 {
            numbering.restart("test", None).unwrap();
            assert!((0..5).all(|node| numbering.get(node).is_none()));
            let mut nodes = [3, 1, 3, 4, 1].map(|node| (node + round) % 5);
            numbering.add(&mut nodes);
            assert_eq!(nodes, [0, 1, 0, 2, 1]);
            assert_eq!(numbering.old, [3, 1, 4].map(|node| (node + round) % 5));
        }
    }
}
