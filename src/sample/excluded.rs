//! Finds the edges that a batch of target edges must not see.

use super::OP;
use crate::backend::HostIds;
use crate::{Device, End, Ids, Relation, Result};

/// The distinct positions in the adjacency of `other`, ascending, of the `targets` and of their
/// reverses. The targets are the `edges` of `relation`. The search runs on `gpu`, or on the host.
pub(super) fn banned_positions(
    other: &Relation,
    relation: &Relation,
    targets: &Relation,
    edges: &Ids,
    gpu: Option<&Device>,
) -> Result<Vec<u32>> {
    let ((src, dst), mut banned) = (targets.ends(OP)?, Vec::new());
    if std::ptr::eq(other, relation) {
        banned.extend(find(other, List::Edges, dst, edges.fetch()?, gpu)?);
    }
    let turned = (other.src_type(), other.dst_type()) == (relation.dst_type(), relation.src_type());
    if turned && !other.topology.is_complete() {
        banned.extend(find(other, List::Neighbors, src, dst, gpu)?);
    }
    banned.sort_unstable();
    banned.dedup();
    Ok(banned)
}

/// One of an adjacency's lists.
#[derive(Clone, Copy)]
enum List {
    Edges,
    Neighbors,
}

/// For each of `rows`, the positions in it at which `list` has the matching id of `wanted`.
fn find(
    relation: &Relation,
    list: List,
    rows: &[u32],
    wanted: &[u32],
    gpu: Option<&Device>,
) -> Result<Vec<u32>> {
    let topology = &relation.topology;
    if let Some(device) = gpu {
        let sorted = topology.sorted(device, End::Dst)?;
        let list = match list {
            List::Edges => &*topology.edge_order(device, End::Dst, 1)?,
            List::Neighbors => &sorted.neighbors,
        };
        let [rows, wanted] = [rows, wanted].map(|ids| HostIds::new(ids.to_vec()).on(device, OP));
        return device.find_in_rows(&sorted.offsets, list, &rows?, &wanted?);
    }
    let (adjacency, mut found) = (topology.adjacency(End::Dst)?, Vec::new());
    for (&row, wanted) in rows.iter().zip(wanted) {
        let row = adjacency.row(row as usize);
        match list {
            // Edge ids ascend within a row.
            List::Edges => {
                let rank = adjacency.edges[row.clone()].binary_search(wanted);
                found.extend(rank.map(|rank| (row.start + rank) as u32));
            }
            List::Neighbors => found
                .extend(row.filter(|&at| adjacency.neighbors[at] == *wanted).map(|at| at as u32)),
        }
    }
    Ok(found)
}
