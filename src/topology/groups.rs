//! The positions of each distinct value in a list of ids.

use super::adjacency::Adjacency;

/// Id `ids[g]` stands at `positions[offsets[g]..offsets[g + 1]]`, in ascending order.
pub(crate) struct Groups {
    pub ids: Vec<u32>,
    pub offsets: Vec<u32>,
    pub positions: Vec<u32>,
}

impl Groups {
    /// Groups a list whose values are all below `bound`.
    pub fn new(list: &[u32], bound: usize) -> Self {
        let positions = if bound <= 8 * list.len() {
            std::sync::Arc::unwrap_or_clone(Adjacency::sort(bound, list, list).edges)
        } else {
            let mut positions: Vec<u32> = (0..list.len() as u32).collect();
            positions.sort_by_key(|&position| list[position as usize]);
            positions
        };
        let (mut ids, mut offsets) = (Vec::new(), Vec::new());
        for (rank, &position) in positions.iter().enumerate() {
            let id = list[position as usize];
            if ids.last() != Some(&id) {
                ids.push(id);
                offsets.push(rank as u32);
            }
        }
        offsets.push(list.len() as u32);
        Self { ids, offsets, positions }
    }
}
