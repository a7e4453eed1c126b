//! Runs the steps of a neighbour search on either device. The host reads only counts and flags.

use super::launch::OP;
use crate::backend::neighbors::{Frame, Point, Search, SearchStep};
use crate::backend::shared::pointer;
use crate::backend::{Address, Buffer, Device, HostIds, IdList, View};
use crate::{DType, Result};

/// The most bins that a point may have to look into.
pub(crate) const MAX_BINS: u64 = 1 << 20;

/// Points that have been sorted into bins.
pub(crate) struct Grid<'a> {
    positions: View<'a>,
    /// It points into the positions and into the next three.
    search: Search,
    _frames: Buffer,
    _starts: IdList,
    _points: Buffer,
}

/// Where each point's edges start, and which points have them.
pub(crate) struct Tally {
    len: usize,
    graphs: usize,
    offsets: Buffer,
    flags: Buffer,
    pub edges: usize,
}

/// Room for each edge's two `u32` ends, its three `i32` shifts, and its `f64` squared length. With
/// the last, each point keeps its nearest neighbours in order.
pub(crate) struct Found<'a> {
    pub ends: [View<'a>; 2],
    pub shifts: Option<View<'a>>,
    pub squares: Option<View<'a>>,
}

impl<'a> Grid<'a> {
    /// `positions` are `f64` rows of `width`, as many as the last frame says, and at least one.
    pub fn new(positions: View<'a>, width: usize, frames: Vec<Frame>, loops: bool) -> Result<Self> {
        let (device, check) = (positions.device, positions.device.check_graph());
        let (graphs, len) = (frames.len(), frames.last().map_or(0, |last| last.end as usize));
        let is_sound = |frame: &Frame| {
            let sides = frame.reach.iter().map(|&reach| 2 * u64::from(reach) + 1);
            sides.fold(1, u64::saturating_mul) <= MAX_BINS
                && frame.bins.iter().all(|&bins| bins <= 1 << 30)
        };
        let in_order = frames.is_sorted_by_key(|frame| frame.end);
        check.that(len > 0 && in_order && frames.iter().all(is_sound), "a frame is malformed")?;
        check.reads(positions, DType::F64, &[len, width])?;

        let (frames, keys) = (Buffer::share(device, OP, frames.into())?, device.words(len)?);
        let points = Buffer::new(device, OP, &[len], size_of::<Point>())?;
        let mut search = Search {
            len,
            width,
            positions: pointer(positions),
            graphs,
            frames: pointer(&frames),
            loops: loops.into(),
            buckets: len.next_power_of_two().min(1 << 31),
            keys: pointer(&keys),
            points: pointer(&points),
            ..Search::default()
        };
        device.backend().search(SearchStep::Hash, &search)?;
        let (starts, order) = device.group(&IdList::assume(keys, len, search.buckets))?;
        (search.starts, search.order) = (pointer(&starts), pointer(&order));
        device.backend().search(SearchStep::Arrange, &search)?;
        Ok(Self { positions, search, _frames: frames, _starts: starts, _points: points })
    }

    /// Counts the edges. Past `limit`, which is below 2^32, the error is how many were seen.
    pub fn count(&self, limit: usize) -> Result<Result<Tally, usize>> {
        let (device, Search { len, graphs, .. }) = (self.positions.device, self.search);
        let (offsets, flags, total) =
            (device.words(len + 1)?, device.words(len + graphs)?, device.words(2)?);
        let words = |buffer| Buffer::view(buffer, 0, DType::U32, usize::MAX);
        [&offsets, &flags, &total].into_iter().try_for_each(|buffer| device.zero(words(buffer)))?;
        let (limit, mut edges) = (limit.min(u32::MAX as usize), [0; 8]);
        let search =
            Search { offsets: pointer(&offsets), total: pointer(&total), limit, ..self.search };
        device.backend().search(SearchStep::Count, &search)?;
        device.download(words(&total), &mut edges)?;
        let edges = u64::from_ne_bytes(edges) as usize;
        if edges > limit {
            return Ok(Err(edges));
        }
        if device.capabilities().builds_structure {
            device.scan(offsets.ptr(), len + 1)?;
        } else {
            let mut counts = vec![0; len + 1];
            device.download(words(&offsets), bytemuck::cast_slice_mut(&mut counts))?;
            sum_before(&mut counts);
            device.upload(words(&offsets), bytemuck::cast_slice(&counts))?;
        }
        Ok(Ok(Tally { len, graphs, offsets, flags, edges }))
    }

    /// Writes the edges of each point that has enough neighbours within its frame's radius. Returns
    /// for each graph whether a point of it is left.
    pub fn fill(&self, tally: &Tally, found: &Found) -> Result<Vec<bool>> {
        let (device, &Tally { len, graphs, edges, .. }) = (self.positions.device, tally);
        let check = device.check_graph();
        check.that(
            (len, graphs) == (self.search.len, self.search.graphs),
            "the counts are of other points",
        )?;
        found.ends.into_iter().try_for_each(|ends| check.writes(ends, DType::U32, &[edges]))?;
        found.shifts.into_iter().try_for_each(|own| check.writes(own, DType::I32, &[edges, 3]))?;
        found.squares.into_iter().try_for_each(|own| check.writes(own, DType::F64, &[edges]))?;
        let (left, mut flags) = (tally.flags.view(4 * len, DType::U32, graphs), vec![0u32; graphs]);
        device.zero(left)?;
        let search = Search {
            offsets: pointer(&tally.offsets),
            flags: pointer(&tally.flags),
            sources: pointer(found.ends[0]),
            destinations: pointer(found.ends[1]),
            shifts: pointer(found.shifts),
            squares: pointer(found.squares),
            ..self.search
        };
        device.backend().search(SearchStep::Fill, &search)?;
        device.download(left, bytemuck::cast_slice_mut(&mut flags))?;
        Ok(flags.into_iter().map(|flag| flag != 0).collect())
    }
}

/// Replaces each count by the sum of those before it.
fn sum_before(counts: &mut [u32]) {
    counts.iter_mut().fold(0, |sum, count| sum + std::mem::replace(count, sum));
}

impl Device {
    /// Where each key's positions start, and the positions in the order of their keys.
    fn group(&self, keys: &IdList) -> Result<(IdList, IdList)> {
        if self.capabilities().builds_structure {
            let (sorted, order) = self.sort_edges(keys.bound(), keys, keys)?;
            return Ok((sorted.offsets, order));
        }
        let (mut starts, mut order) = (vec![0; keys.bound() + 2], vec![0; keys.len()]);
        let keys = keys.download()?;
        keys.iter().for_each(|&key| starts[key as usize + 1] += 1);
        sum_before(&mut starts);
        // Each key's next place moves on to the start of the key after it.
        for (position, &key) in (0..).zip(&keys) {
            order[starts[key as usize + 1] as usize] = position;
            starts[key as usize + 1] += 1;
        }
        Ok((HostIds::new(starts).on(self, OP)?, HostIds::new(order).on(self, OP)?))
    }
}
