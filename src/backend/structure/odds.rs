//! Launches `cuda/odds.cu`: the weights of a sampler's edges, and the edges that it leaves out.

use super::arena::Arena;
use super::launch::{OP, check_len, kernels};
use crate::backend::shared::{In, Out, pointer};
use crate::backend::{Address, Buffer, Device, HostIds, IdList, View};
use crate::{DType, Result};

kernels! {
    "odds.cu" with [];
    c"sum_weights": struct SumWeights {
        offsets: In<u32>, rows: usize, edges: In<u32>, weights: In<f64>, sums: Out<u64>,
        num_positive: Out<u32>,
        /// The complement of the first edge whose weight is negative or not finite.
        first_bad: Out<u32>,
    }
    c"find_in_rows": struct FindInRows {
        offsets: In<u32>, list: In<u32>, rows: In<u32>, wanted: In<u32>, len: usize, room: usize,
        found: Out<u32>,
    }
}

/// A relation's weights as integers, summed along each row of its adjacency.
pub(crate) struct WeightSums {
    pub(super) sums: Buffer,
    /// How many edges of each row have a weight above zero.
    pub(super) num_positive: Buffer,
    sizes: [usize; 2],
}

impl WeightSums {
    pub(super) fn check(&self, device: &Device, rows: usize, edges: usize) -> Result<()> {
        device.require_same(OP, self.sums.device())?;
        device.check_graph().that(self.sizes == [rows, edges], "the weights are of other edges")
    }
}

/// Distinct positions in an adjacency, ascending.
pub(crate) struct Banned(IdList);

impl Banned {
    pub fn new(device: &Device, mut positions: Vec<u32>) -> Result<Self> {
        positions.sort_unstable();
        positions.dedup();
        HostIds::new(positions).on(device, OP).map(Self)
    }

    pub(super) fn positions(&self) -> &IdList {
        &self.0
    }
}

impl Device {
    /// Sums `f64` weights in edge order along the rows of `offsets`, where `edges` has the edge at
    /// each position. It waits for the verdict: `Err` has the first edge whose weight is negative
    /// or not finite.
    pub(crate) fn sum_weights(
        &self,
        offsets: &IdList,
        edges: &IdList,
        weights: View,
    ) -> Result<Result<WeightSums, usize>> {
        let (len, check) = (edges.len(), self.check_graph());
        check.ids(offsets, 1, len + 1)?;
        check.ids(edges, len, len)?;
        check.reads(weights, DType::F64, &[len])?;
        let rows = offsets.len() - 1;
        let (sums, num_positive) = (Buffer::new(self, OP, &[len], 8)?, self.words(rows)?);
        let first_bad = Arena::default().zeros(self, 1)?;
        let kernel = SumWeights {
            offsets: pointer(offsets),
            rows,
            edges: pointer(edges),
            weights: pointer(weights),
            sums: pointer(&sums),
            num_positive: pointer(&num_positive),
            first_bad: pointer(&first_bad),
        };
        self.launch(kernel, rows)?;
        Ok(match first_bad.download()?[0] {
            0 => Ok(WeightSums { sums, num_positive, sizes: [rows, len] }),
            complement => Err(!complement as usize),
        })
    }

    /// For each of `rows`, the positions in it at which `list` has the matching id of `wanted`. They
    /// are read back, in no particular order.
    pub(crate) fn find_in_rows(
        &self,
        offsets: &IdList,
        list: &IdList,
        rows: &IdList,
        wanted: &IdList,
    ) -> Result<Vec<u32>> {
        let (len, check) = (rows.len(), self.check_graph());
        check.ids(offsets, 1, list.len() + 1)?;
        check.ids(list, 0, usize::MAX)?;
        check.ids(rows, 0, offsets.len() - 1)?;
        check.ids(wanted, len, usize::MAX)?;
        let [offsets, list, rows, wanted] =
            [offsets, list, rows, wanted].map(Address::ptr).map(pointer);
        // Only repeated edges give more positions than this, and then the search runs again.
        let mut room = len;
        loop {
            check_len(room + 1)?;
            let out = Arena::default().zeros(self, room + 1)?;
            let found = pointer(&out);
            self.launch(FindInRows { offsets, list, rows, wanted, len, room, found }, 32 * len)?;
            let words = out.download()?;
            match words[0] as usize {
                count if count <= room => return Ok(words[1..=count].to_vec()),
                count => room = count,
            }
        }
    }
}
