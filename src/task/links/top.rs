//! Each node's best new links, a few nodes at a time.

use super::known::Known;
use super::ranks::Vectors;
use crate::task::examples::download;
use crate::task::joined::Edge;
use crate::{Metric, Result, Tensor};

/// The sources that are ranked together.
const CHUNK: usize = 4096;
/// A node with more known links than this is ranked on its own, so that it slows no other.
const FEW: usize = 32;

pub struct Ranking {
    vectors: Vectors,
    known: Known,
    /// For each relation, whether its links are predicted.
    is_predicted: Vec<bool>,
}

impl Ranking {
    pub fn new(
        nodes: Tensor,
        relations: Option<Tensor>,
        known: Known,
        is_predicted: Vec<bool>,
    ) -> Self {
        Self { vectors: Vectors { nodes, relations }, known, is_predicted }
    }

    /// Gives `take` the best `most` links of each source in each relation, with their ranks from 1
    /// and their scores. Links that the graph has, and loops, are left out.
    pub fn each(
        &self,
        most: usize,
        mut take: impl FnMut(Edge, usize, f64) -> Result<()>,
    ) -> Result<()> {
        for (kind, [sources, targets]) in (0..).zip(&self.known.ends) {
            if !self.is_predicted[kind as usize] || targets.is_empty() {
                continue;
            }
            let keys = self.vectors.nodes.narrow(0, targets.start as usize, targets.len())?;
            let known = |src: u32| self.known.at(1, src, kind).len();
            let step = (CHUNK * FEW / most.saturating_add(FEW)).max(1);
            for first in sources.clone().step_by(step) {
                let chunk = first..sources.end.min(first.saturating_add(step as u32));
                let spare = chunk.clone().map(known).filter(|&own| own <= FEW).max().unwrap_or(0);
                let width = most.saturating_add(spare + 1).min(targets.len());
                let queries = self.vectors.queries(chunk.clone().map(|src| (src, kind)))?;
                let (scores, places) = queries.top_k(&keys, width, Metric::Dot)?;
                let (scores, places) = (download(&scores)?, download(&places)?);
                for (row, src) in chunk.enumerate() {
                    let found =
                        (row * width..(row + 1) * width).map(|at| (places[at] as u32, scores[at]));
                    let mut found: Vec<(u32, f64)> = found.collect();
                    if known(src) > FEW {
                        found = (0..)
                            .zip(download(&queries.narrow(0, row, 1)?.matmul(&keys.t()?)?)?)
                            .collect();
                        let by_score = |a: &(u32, f64), b: &(u32, f64)| {
                            b.1.total_cmp(&a.1).then(a.0.cmp(&b.0))
                        };
                        let needed = most.saturating_add(known(src) + 1);
                        if needed < found.len() {
                            found.select_nth_unstable_by(needed, by_score);
                            found.truncate(needed);
                        }
                        found.sort_by(by_score);
                    }
                    let links = found
                        .iter()
                        .map(|&(at, score)| (Edge { src, dst: targets.start + at, kind }, score));
                    let new =
                        links.filter(|(own, _)| own.dst != src && !self.known.has(*own)).take(most);
                    (1..).zip(new).try_for_each(|(rank, (link, score))| take(link, rank, score))?;
                }
            }
        }
        Ok(())
    }
}
