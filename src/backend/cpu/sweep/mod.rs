//! Runs a program over batches of edges. An instruction is dispatched once a batch, so the
//! interpreter costs little beside the vector loops.

mod batch;
mod code;
mod combine;
mod rows;
mod softmax;
mod sum;
mod vector;

use batch::{Batch, Lists, MAX_BATCH};
use code::{Base, Code, Index, Instruction, Location, MIN_BATCH, Slot};
use rows::{BatchRows, EDGES_AHEAD, Extent, ROWS_AHEAD};
pub(super) use vector::map_flat;

use super::elementwise::noise_key;
use super::lanes::{LaneJob, Lanes};
use super::real::Real;
use super::threads::Tasks;
use super::{Cpu, Ptr, slice};
use crate::backend::Address;
use crate::backend::Item;
use crate::backend::capabilities::neighbor_bytes;
use crate::backend::sweep::Launch;
use crate::ir::{End, Place, Storage};
use crate::rng;

/// What all threads share.
struct Job<'a> {
    launch: &'a Launch<'a>,
    code: Code,
    lists: Lists<'a>,
    batch_len: usize,
    key: u64,
    /// The list by which an extremum names its winners.
    winners: Index,
}

pub(super) fn sweep<T: Real>(cpu: &Cpu, launch: &Launch) {
    /// Beyond this, scratch and gathered rows would crowd the second-level cache.
    const HOT_BYTES: usize = 128 << 10;
    let call = launch.call;
    let code = code::compile(call);
    // SAFETY: both lists have an entry for each edge.
    let list =
        |ptr: Ptr| (!ptr.is_null()).then(|| unsafe { slice(ptr, 0, launch.work.sizes.edges) });
    let neighbors = list(launch.work.neighbors.ptr());
    let winners = match (launch.work.sizes.complete, call.end) {
        (false, _) => Index::Edge,
        (true, End::Dst) => Index::Neighbor,
        (true, End::Src) => Index::Row,
    };
    let rows =
        winners == Index::Row || call.program.inputs.iter().any(|input| input.place == Place::Row);
    let lists =
        Lists { neighbors, edges: list(call.edges.ptr()), edge_steps: launch.edge_steps, rows };
    let edge_bytes = code.hot_slots * size_of::<T>()
        + 2 * neighbor_bytes(call.program, call.heads, call.widths, call.dtype);
    let batch_len =
        (HOT_BYTES / edge_bytes.max(1) / MIN_BATCH * MIN_BATCH).clamp(MIN_BATCH, MAX_BATCH);
    let job = Job { launch, code, lists, batch_len, key: noise_key(&call.noise), winners };
    for block in launch.work.block_tasks.windows(2) {
        let work = |tasks: &Tasks| T::vectorize(cpu.simd, (&job, block[0], tasks));
        cpu.threads.share(block[1] - block[0], &work);
    }
}

impl<T: Real> LaneJob<T> for (&Job<'_>, usize, &Tasks) {
    #[inline(always)]
    fn run<L: Lanes<T>>(self, lanes: L) {
        let (job, first_task, tasks) = self;
        let work = job.launch.work;
        let mut memory = vec![T::ZERO; job.code.slots * job.batch_len + 16];
        let aligned = memory.as_ptr().align_offset(64).min(16);
        let scratch = &mut memory[aligned..];
        for &(slot, size, value) in &job.code.constants {
            scratch[slot * job.batch_len..][..size * job.batch_len].fill(T::of(value));
        }
        let mut machine =
            Machine { job, lanes, scratch: scratch.as_mut_ptr(), batch: Batch::new(job.lists) };
        while let Some(task) = tasks.take().map(|task| first_task + task) {
            let (first, end) = (work.tasks[task], work.tasks[task + 1]);
            // SAFETY: task boundaries are indices of items.
            let (mut items, mut done) =
                (unsafe { slice::<Item>(work.items.ptr(), first, end - first) }, 0);
            let mut opens_task = true;
            while !items.is_empty() {
                machine.batch.fill(&mut items, &mut done, job.batch_len);
                if machine.batch.len > 0 {
                    machine.execute(&job.code.body);
                }
                machine.combine(task, std::mem::take(&mut opens_task));
            }
        }
    }
}

/// One thread's state. Its methods rely on the compiler's locations: each lies within its tensor
/// or the scratch for every entry of the batch's index lists.
struct Machine<'a, T, L> {
    job: &'a Job<'a>,
    lanes: L,
    scratch: *mut T,
    batch: Batch<'a>,
}

impl<T: Real, L: Lanes<T>> Machine<'_, T, L> {
    #[inline(always)]
    fn slot(&self, slot: Slot) -> *mut T {
        self.scratch.wrapping_add(slot * self.job.batch_len)
    }

    #[inline(always)]
    fn rows<E>(&self, location: Location) -> BatchRows<'_, E> {
        let base = match location.base {
            Base::Tensor(ptr) => ptr.host(),
            Base::Scratch(slot) => self.slot(slot).cast(),
        };
        let Location { index, stride, head_stride, far, .. } = location;
        let ahead = if far { EDGES_AHEAD } else { 0 };
        let skip = if index == Index::Row { ROWS_AHEAD * stride } else { 0 };
        BatchRows { base, index: self.batch.index(index), stride, head_stride, ahead, skip }
    }

    #[inline(always)]
    fn execute(&self, instructions: &[Instruction]) {
        self.lanes.enter(
            #[inline(always)]
            || {
                for instruction in instructions {
                    // SAFETY: see `Machine`.
                    unsafe { self.step(instruction) }
                }
            },
        );
    }

    #[inline(always)]
    unsafe fn step(&self, instruction: &Instruction) {
        let (lanes, len, heads) = (self.lanes, self.batch.len, self.job.launch.call.heads);
        let edges = self.batch.index(Index::Edge);
        // SAFETY: see `Machine`.
        unsafe {
            match *instruction {
                Instruction::Fetch {
                    from, storage: Storage::Real | Storage::Stats, to, ..
                } => {
                    let (from, to) = (self.rows(from), self.slot(to));
                    lanes.enter(
                        #[inline(always)]
                        move || vector::fetch(from, to, len, heads),
                    );
                }
                Instruction::Widen { from, dtype, width, to } => {
                    let extent = Extent { heads, width };
                    vector::fetch_halves(dtype, self.rows(from), self.slot(to), len, extent);
                }
                Instruction::Stats { from, to } => {
                    let (from, to) = (self.rows(from), to.map(|slot| self.slot(slot)));
                    lanes.enter(
                        #[inline(always)]
                        move || vector::fetch_stats(from, to, len, heads),
                    );
                }
                Instruction::Fetch { from, storage: Storage::Bytes, width, to } => {
                    self.fetch_flags(self.rows::<u8>(from), width, to, |_, byte| byte != 0);
                }
                Instruction::Fetch { from, storage: Storage::Winners, width, to } => {
                    let names = self.batch.index(self.job.winners);
                    self.fetch_flags(self.rows::<u32>(from), width, to, |edge, winner| {
                        winner == names[edge]
                    });
                }
                Instruction::Keep { to } => {
                    let (noise, key, to) =
                        (self.job.launch.call.noise, self.job.key, self.slot(to));
                    let scale = T::of(noise.scale);
                    for head in 0..heads {
                        let mut factors = [T::ZERO; MAX_BATCH];
                        for (factor, &edge) in factors.iter_mut().zip(edges) {
                            let kept = rng::cell_bits(key, edge, head as u32) >= noise.threshold;
                            *factor = std::hint::select_unpredictable(kept, scale, T::ZERO);
                        }
                        (0..len).for_each(|edge| *to.add(edge * heads + head) = factors[edge]);
                    }
                }
                Instruction::Scalars { op, args, to } => {
                    let args = args.map(|slot| self.slot(slot).cast_const());
                    vector::map_flat(op, args, self.slot(to), len * heads);
                }
                Instruction::Spread { from, width, to } => {
                    for cell in 0..len * heads {
                        let to =
                            std::slice::from_raw_parts_mut(self.slot(to).add(cell * width), width);
                        to.fill(*self.slot(from).add(cell));
                    }
                }
                Instruction::Vectors { op, args: [a, b, c], width, to } => {
                    // An array's `map` would copy each through the stack, and stall on reading it.
                    let args = [self.rows(a), self.rows(b), self.rows(c)];
                    let extent = Extent { heads, width };
                    lanes.enter(
                        #[inline(always)]
                        move || vector::map(op, args, self.slot(to), len, extent),
                    );
                }
                Instruction::Dot { a, b, width, to } => {
                    let (args, extent) = ([self.rows(a), self.rows(b)], Extent { heads, width });
                    lanes.enter(
                        #[inline(always)]
                        move || vector::dot(lanes, args, self.slot(to), len, extent),
                    );
                }
            }
        }
    }

    /// Writes 1 where `test(edge, element)` holds, and 0 elsewhere.
    #[inline(always)]
    unsafe fn fetch_flags<E: Copy>(
        &self,
        from: BatchRows<E>,
        width: usize,
        to: Slot,
        test: impl Fn(usize, E) -> bool,
    ) {
        let Extent { heads, width } =
            Extent { heads: self.job.launch.call.heads, width }.flattened(&[from]);
        for edge in 0..self.batch.len {
            from.request(edge);
            for head in 0..heads {
                // SAFETY: see `Machine`.
                let (from, to) = unsafe {
                    let to = self.slot(to).add((edge * heads + head) * width);
                    (
                        std::slice::from_raw_parts(from.at(edge, head), width),
                        std::slice::from_raw_parts_mut(to, width),
                    )
                };
                for (to, &element) in to.iter_mut().zip(from) {
                    *to = if test(edge, element) { T::ONE } else { T::ZERO };
                }
            }
        }
    }
}
