//! Scores pairs of nodes, and ranks a link's ends among all the nodes that could stand there.

use super::known::Known;
use crate::task::examples::download;
use crate::task::joined::Edge;
use crate::{Ids, Result, Tensor};

/// The most scores that are held at a time.
const SCORES: usize = 1 << 24;

/// A vector for each node, and for DistMult one for each relation.
pub struct Vectors {
    pub nodes: Tensor,
    pub relations: Option<Tensor>,
}

fn ids(values: impl Iterator<Item = u32>) -> Ids {
    Ids::trusted(Vec::from_iter(values))
}

impl Vectors {
    /// For each (node, relation), the vector whose product with another node's is their score.
    pub fn queries(&self, pairs: impl Iterator<Item = (u32, u32)> + Clone) -> Result<Tensor> {
        let rows = self.nodes.gather(&ids(pairs.clone().map(|own| own.0)))?;
        self.relations.iter().try_fold(rows, |rows, all| {
            rows.mul(&all.gather(&ids(pairs.clone().map(|own| own.1)))?)
        })
    }

    pub fn scores(&self, edges: &[Edge]) -> Result<Vec<f64>> {
        let mut scores = Vec::new();
        for edges in edges.chunks((SCORES / self.nodes.shape()[1]).max(1)) {
            let others = self.nodes.gather(&ids(edges.iter().map(|own| own.dst)))?;
            let queries = self.queries(edges.iter().map(|own| (own.src, own.kind)))?;
            scores.extend(download(&queries.mul(&others)?.sum(1)?)?);
        }
        Ok(scores)
    }

    /// For each link's source and destination: its rank, and among how many candidates. Other known
    /// links are no candidates, and ties count half. Under a dot product a node is none for itself.
    pub fn ranks(&self, links: &[Edge], known: &Known) -> Result<Vec<(f64, usize)>> {
        // The place of the result, the end that is ranked, and the link with that end as `dst`.
        let each = links.iter().flat_map(|&link| [(0, link.turned()), (1, link)]);
        let mut asked = Vec::from_iter(each.enumerate().map(|(at, (end, link))| (at, end, link)));
        let span = |own: &(usize, usize, Edge)| known.ends[own.2.kind as usize][own.1].clone();
        asked.sort_by_key(|own| span(own).start);
        let mut ranks = vec![(0.0, 0); asked.len()];
        for alike in asked.chunk_by(|a, b| span(a) == span(b)) {
            let nodes = span(&alike[0]);
            let candidates = self.nodes.narrow(0, nodes.start as usize, nodes.len())?.t()?;
            for chunk in alike.chunks((SCORES / nodes.len()).max(1)) {
                let scores = self
                    .queries(chunk.iter().map(|own| (own.2.src, own.2.kind)))?
                    .matmul(&candidates)?;
                let place =
                    |row: usize, node: u32| (row * nodes.len()) as u32 + (node - nodes.start);
                let flat = scores.reshape(&[scores.len(), 1])?;
                let own = flat.gather(&ids(chunk
                    .iter()
                    .enumerate()
                    .map(|(row, own)| place(row, own.2.dst))))?;
                let (above, level) =
                    (download(&scores.gt(&own)?.sum(1)?)?, download(&scores.ge(&own)?.sum(1)?)?);
                let barred = |&(_, end, link): &(usize, usize, Edge)| {
                    let mut barred = Vec::from_iter(known.at(end, link.src, link.kind));
                    if self.relations.is_none()
                        && nodes.contains(&link.src)
                        && !barred.contains(&link.src)
                    {
                        barred.push(link.src);
                    }
                    barred
                };
                let barred = Vec::from_iter(chunk.iter().map(barred));
                let places = barred
                    .iter()
                    .enumerate()
                    .flat_map(|(row, all)| all.iter().map(move |&node| (row, node)));
                let theirs =
                    download(&flat.gather(&ids(places.map(|(row, node)| place(row, node))))?)?;
                let (mut theirs, own) = (&theirs[..], download(&own)?);
                for (row, barred) in barred.iter().enumerate() {
                    // The link itself is among the barred, and so leaves the count of ties.
                    let theirs = theirs.split_off(..barred.len()).unwrap_or_default();
                    let beaten: f64 = theirs
                        .iter()
                        .map(|&it| f64::from(it > own[row]) + f64::from(it >= own[row]))
                        .sum();
                    ranks[chunk[row].0] = (
                        1.0 + (above[row] + level[row] - beaten) / 2.0,
                        nodes.len() + 1 - barred.len(),
                    );
                }
            }
        }
        Ok(ranks)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Device;
    use crate::task::joined::Joined;

    #[test]
    fn known_links_are_no_candidates_and_ties_count_half() -> Result<()> {
        let nodes = Tensor::from_vec(vec![1f32, 2.0, 2.0, 3.0, 4.0], &[5, 1], &Device::cpu())?;
        let (edges, degrees) = Default::default();
        let joined = Joined { names: vec![None], firsts: vec![0, 5], edges, degrees };
        let links = [1, 4].map(|dst| Edge { src: 0, dst, kind: 0 });
        let known = Known::new(
            &joined,
            (&["n"], &[["n", "r", "n"].map(String::from)]),
            &[true],
            links.into_iter(),
        );
        // For node 1, the source 0 is below 2, 3 and 4. For node 0, the destination 1 is below 3
        // and level with 2, and 4 is known.
        assert_eq!(
            Vectors { nodes, relations: None }.ranks(&links[..1], &known)?,
            [(4.0, 4), (2.5, 3)]
        );
        Ok(())
    }
}
