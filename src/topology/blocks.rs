//! Walks the edges one block of neighbours after another, so that a block's rows stay in the cache.

use crate::backend::Item;
use crate::pages;

/// Equal ranges of neighbour ids. Within a block, edges keep the adjacency's order.
pub(crate) struct Blocks<'a> {
    neighbors: &'a [u32],
    count: usize,
    /// A neighbour's block is its id times this, over 2^32.
    scale: u64,
}

impl<'a> Blocks<'a> {
    /// `None` if the adjacency's own order is the walk.
    pub fn new(neighbors: &'a [u32], others: usize, count: usize) -> Option<Self> {
        (count > 1).then_some(Self { neighbors, count, scale: Self::scale(others, count) })
    }

    pub fn scale(others: usize, count: usize) -> u64 {
        ((count as u64) << 32) / others.max(1) as u64
    }

    fn of(&self, neighbor: u32) -> usize {
        ((u64::from(neighbor) * self.scale) >> 32) as usize
    }

    /// Each block's first position.
    fn starts(&self) -> Vec<u32> {
        let mut sizes = vec![0; self.count];
        self.neighbors.iter().for_each(|&neighbor| sizes[self.of(neighbor)] += 1);
        sizes.iter().scan(0, |next, size| Some(std::mem::replace(next, *next + size))).collect()
    }

    /// `list`, which has an entry for each position of the adjacency, block by block.
    pub fn reorder(&self, list: &[u32]) -> Vec<u32> {
        let (mut next, mut reordered) = (self.starts(), pages::table(list.len()));
        for (&neighbor, &entry) in self.neighbors.iter().zip(list) {
            let position = &mut next[self.of(neighbor)];
            reordered[*position as usize] = entry;
            *position += 1;
        }
        reordered
    }

    /// From the adjacency's `offsets`, where each row starts in each block, and the end.
    pub fn offsets(&self, offsets: &[u32]) -> Vec<u32> {
        let rows = offsets.len() - 1;
        let mut starts = vec![0; self.count * rows + 1];
        for (row, span) in offsets.windows(2).enumerate() {
            let neighbors = &self.neighbors[span[0] as usize..span[1] as usize];
            neighbors.iter().for_each(|&neighbor| starts[self.of(neighbor) * rows + row + 1] += 1);
        }
        (1..starts.len()).for_each(|at| starts[at] += starts[at - 1]);
        starts
    }

    /// Each block's pieces of `items`, which are in row order. An empty item goes to the first.
    pub fn cut(&self, items: &[Item]) -> Vec<Vec<Item>> {
        let (mut next, mut lens) = (self.starts(), vec![0u32; self.count]);
        let mut pieces = vec![Vec::new(); self.count];
        for item in items {
            let neighbors = &self.neighbors[item.start as usize..][..item.edges()];
            neighbors.iter().for_each(|&neighbor| lens[self.of(neighbor)] += 1);
            let first = lens.iter().position(|&len| len > 0).unwrap_or(0);
            let last = lens.iter().rposition(|&len| len > 0).unwrap_or(0);
            for block in first..=last {
                let len = std::mem::take(&mut lens[block]);
                if len > 0 || first == last {
                    let resumes = if block > first { Item::RESUMES } else { 0 };
                    let pauses = if block < last { Item::PAUSES } else { 0 };
                    let start = next[block];
                    pieces[block].push(Item { start, len: len | resumes | pauses, ..*item });
                    next[block] += len;
                }
            }
        }
        pieces
    }
}

#[cfg(test)]
mod tests {
    use super::super::adjacency::Adjacency;
    use super::super::schedule::Schedule;
    use super::*;
    use crate::backend::Sizes;

    #[test]
    fn a_row_has_a_piece_in_each_block_that_it_reaches() {
        let adjacency = Adjacency::sort(3, &[0, 0, 2, 0, 0], &[8, 0, 4, 7, 1]);
        let sizes = Sizes { rows: 3, others: 9, edges: 5, complete: false };
        let blocks = Blocks::new(&adjacency.neighbors, 9, 3).unwrap();
        assert_eq!(blocks.reorder(blocks.neighbors), [0, 1, 4, 8, 7]);
        let pieces = blocks.cut(&Schedule::new(Some(&adjacency), sizes, 10).items);
        let describe = |item: &Item| (item.row, item.edges(), item.resumes(), item.pauses());
        let pieces: Vec<Vec<_>> =
            pieces.iter().map(|items| items.iter().map(describe).collect()).collect();
        let expected = [
            vec![(0, 2, false, true), (1, 0, false, false)],
            vec![(2, 1, false, false)],
            vec![(0, 2, true, false)],
        ];
        assert_eq!(pieces, expected);
    }
}
