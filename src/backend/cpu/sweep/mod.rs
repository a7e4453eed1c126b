//! Runs a program over batches of edges. An instruction is dispatched once a batch, so the
//! interpreter costs little beside the vector loops.

mod batch;
mod code;
mod combine;
mod plain;
mod vector;

use batch::{Batch, Lists, MAX_BATCH, Prefetcher, Stream};
use code::{Base, Code, Index, Instruction, Location, MIN_BATCH, Slot};
use plain::PlainSum;
use vector::{Extent, Rows};

use super::elementwise::noise_key;
use super::lanes::{Kernel, Lanes};
use super::real::Real;
use super::threads::Tasks;
use super::{Cpu, Ptr, slice};
use crate::backend::sweep::Launch;
use crate::plan::{Place, Step, Storage};
use crate::rng;
use crate::topology::Item;

/// What all threads share.
struct Job<'a> {
    launch: &'a Launch<'a>,
    code: Code,
    lists: Lists<'a>,
    streams: Vec<Stream<'a>>,
    batch_len: usize,
    key: u64,
}

pub(super) fn sweep<T: Real>(cpu: &Cpu, launch: &Launch) {
    /// Scratch beyond this would push the gathered rows out of the first-level cache.
    const HOT_BYTES: usize = 20 << 10;
    let call = launch.call;
    let code = code::compile(call);
    // SAFETY: both lists have an entry for each edge.
    let list =
        |ptr: Ptr| (!ptr.is_null()).then(|| unsafe { slice(ptr, 0, call.topology.num_edges()) });
    let neighbors = launch.work.neighbors.as_ref().and_then(|buffer| list(buffer.ptr()));
    let lists = Lists { neighbors, edges: list(launch.edges), edge_steps: launch.edge_steps };
    let streams = streams(launch, lists);
    let edge_bytes =
        code.hot_slots * size_of::<T>() + streams.iter().map(|s| s.1 / 2).sum::<usize>();
    let batch_len =
        (HOT_BYTES / edge_bytes.max(1) / MIN_BATCH * MIN_BATCH).clamp(MIN_BATCH, MAX_BATCH);
    let job = Job { launch, code, lists, streams, batch_len, key: noise_key(&call.noise) };
    let plain = PlainSum::of(&job);
    cpu.threads.share(launch.work.tasks.len() - 1, &|tasks| match &plain {
        Some(plain) => T::vectorize(cpu.simd, (plain, tasks)),
        None => T::vectorize(cpu.simd, (&job, tasks)),
    });
}

/// The inputs that are read at random and are too large to stay in the cache.
fn streams<'a>(launch: &Launch, lists: Lists<'a>) -> Vec<Stream<'a>> {
    const CACHED_BYTES: usize = 1 << 20;
    let call = launch.call;
    let mut streams: Vec<Stream> = Vec::new();
    for node in &call.program.nodes {
        let Some(index) = node.step.input() else { continue };
        let input = call.program.inputs[index];
        let (rows, list) = match input.place {
            Place::Neighbor => (call.topology.count(call.end.other()), lists.neighbors),
            Place::Edge => (call.topology.num_edges(), lists.edges),
            Place::Row | Place::Shared => continue,
        };
        let width = if matches!(node.step, Step::Stat(..)) {
            4
        } else {
            call.widths[usize::from(node.width)]
        };
        let size = match input.storage {
            Storage::Bytes => 1,
            Storage::Winners => 4,
            Storage::Real | Storage::Stats => call.dtype.size(),
        };
        let (base, bytes) =
            (call.inputs[index].0, width * size * if input.per_head { call.heads } else { 1 });
        if rows * bytes > CACHED_BYTES && streams.iter().all(|stream| stream.0 != base) {
            streams.extend(list.map(|list| (base, bytes, list)));
        }
    }
    streams
}

impl<T: Real> Kernel<T> for (&Job<'_>, &Tasks) {
    #[inline(always)]
    fn run<L: Lanes<T>>(self, lanes: L) {
        let (job, tasks) = self;
        let work = job.launch.work;
        let mut memory = vec![T::ZERO; job.code.slots * job.batch_len + 16];
        let aligned = memory.as_ptr().align_offset(64).min(16);
        let scratch = &mut memory[aligned..];
        for &(slot, size, value) in &job.code.constants {
            scratch[slot * job.batch_len..][..size * job.batch_len].fill(T::of(value));
        }
        let mut machine =
            Machine { job, lanes, scratch: scratch.as_mut_ptr(), batch: Batch::new() };
        let mut ahead = Prefetcher::new(&job.streams);
        while let Some(task) = tasks.take() {
            let (first, end) = (work.tasks[task], work.tasks[task + 1]);
            // SAFETY: task boundaries are indices of items.
            let (mut items, mut done) =
                (unsafe { slice::<Item>(work.items.ptr(), first, end - first) }, 0);
            let mut opens_task = true;
            while !items.is_empty() {
                machine.batch.fill(&mut items, &mut done, job.batch_len, job.lists);
                ahead.advance(machine.batch.next_position, job.batch_len);
                if machine.batch.len > 0 {
                    machine.execute(&job.code.body, &mut ahead);
                }
                machine.combine(task, std::mem::take(&mut opens_task), &mut ahead);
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
    batch: Batch,
}

impl<T: Real, L: Lanes<T>> Machine<'_, T, L> {
    #[inline(always)]
    fn slot(&self, slot: Slot) -> *mut T {
        self.scratch.wrapping_add(slot * self.job.batch_len)
    }

    #[inline(always)]
    fn rows<E>(&self, location: Location) -> Rows<'_, E> {
        let base = match location.base {
            Base::Tensor(ptr) => ptr.host(),
            Base::Scratch(slot) => self.slot(slot).cast(),
        };
        let Location { index, stride, head_stride, .. } = location;
        Rows { base, index: &self.batch.indices[index as usize], stride, head_stride }
    }

    #[inline(always)]
    fn execute(&self, instructions: &[Instruction], ahead: &mut Prefetcher) {
        self.lanes.enter(
            #[inline(always)]
            || {
                for instruction in instructions {
                    // SAFETY: see `Machine`.
                    unsafe { self.step(instruction, ahead) }
                }
            },
        );
    }

    #[inline(always)]
    unsafe fn step(&self, instruction: &Instruction, ahead: &mut Prefetcher) {
        let (lanes, len, heads) = (self.lanes, self.batch.len, self.job.launch.call.heads);
        let edges = &self.batch.indices[Index::Edge as usize];
        // SAFETY: see `Machine`.
        unsafe {
            match *instruction {
                Instruction::Fetch {
                    from, storage: Storage::Real | Storage::Stats, to, ..
                } => {
                    let (from, to) = (self.rows::<T>(from), self.slot(to));
                    match heads {
                        1 => fetch_scalars::<T, 1>(from, to, len, 1),
                        4 => fetch_scalars::<T, 4>(from, to, len, 4),
                        _ if heads.is_multiple_of(4) => fetch_scalars::<T, 4>(from, to, len, heads),
                        _ => fetch_scalars::<T, 1>(from, to, len, heads),
                    }
                }
                Instruction::Fetch { from, storage: Storage::Bytes, width, to } => {
                    self.fetch_flags(self.rows::<u8>(from), width, to, |_, byte| byte != 0);
                }
                Instruction::Fetch { from, storage: Storage::Winners, width, to } => {
                    self.fetch_flags(self.rows::<u32>(from), width, to, |edge, winner| {
                        winner == edges[edge]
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
                Instruction::Vectors { op, args, width, to } => {
                    let (args, extent) = (args.map(|arg| self.rows(arg)), Extent { heads, width });
                    lanes.enter(
                        #[inline(always)]
                        || vector::map(op, args, self.slot(to), len, extent, ahead),
                    );
                }
                Instruction::Dot { a, b, width, to } => {
                    let (args, extent) = ([self.rows(a), self.rows(b)], Extent { heads, width });
                    lanes.enter(
                        #[inline(always)]
                        || vector::dot(lanes, args, self.slot(to), len, extent, ahead),
                    );
                }
            }
        }
    }

    /// Writes 1 where `test(edge, element)` holds, and 0 elsewhere.
    #[inline(always)]
    unsafe fn fetch_flags<E: Copy>(
        &self,
        from: Rows<E>,
        width: usize,
        to: Slot,
        test: impl Fn(usize, E) -> bool,
    ) {
        let Extent { heads, width } =
            Extent { heads: self.job.launch.call.heads, width }.flattened(&[from]);
        for edge in 0..self.batch.len {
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

/// Copies `[edges, heads]` scalars, `N` heads at a time.
#[inline(always)]
unsafe fn fetch_scalars<T: Real, const N: usize>(
    from: Rows<T>,
    to: *mut T,
    edges: usize,
    heads: usize,
) {
    for edge in 0..edges {
        for group in 0..heads / N {
            let first = from.at(edge, group * N);
            // SAFETY: the caller passes a scalar for each edge and head, and room for them.
            unsafe {
                let values: [T; N] = std::array::from_fn(|i| *first.add(i * from.head_stride));
                to.add(edge * heads + group * N).cast::<[T; N]>().write(values);
            }
        }
    }
}
