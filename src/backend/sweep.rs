//! Runs a program over a relation: the part that both back ends share.

use smallvec::SmallVec;

use super::buffer::{Address, Buffer, Ptr};
use super::calls::{Convert, Noise};
use super::device::Device;
use super::ids::IdList;
use super::view::{Check, View};
use super::work::{OP, Sizes, Work};
use crate::ir::{
    End, MAX_CONSTANTS, MAX_INPUTS, MAX_OUTPUTS, MAX_WIDTHS, Mode, Place, Program, Step, Storage,
    Target,
};
use crate::shape::Walk;
use crate::{DType, Result};

/// One pass over the edges of a relation, grouped by `end`. Tensors are `[rows, heads, width]`.
#[derive(Clone, Copy)]
pub(crate) struct Sweep<'a> {
    pub work: &'a Work,
    /// The edge at each position, if the program needs that and the relation stores edges.
    pub edges: Option<&'a IdList>,
    pub end: End,
    pub program: &'a Program,
    /// The type that is computed in. Real inputs and outputs may also be in one 16-bit type.
    pub dtype: DType,
    pub heads: usize,
    pub widths: &'a [usize],
    pub constants: &'a [f64],
    pub noise: Noise<'a>,
    pub inputs: &'a [View<'a>],
    pub outputs: &'a [View<'a>],
    /// A bit for each `Target::Row` output of a sum that adds to what its rows hold.
    pub adding: usize,
    /// A softmax's statistics, or an extremum's winners.
    pub extra: Option<View<'a>>,
}

impl Sweep<'_> {
    pub(super) fn adds_to(&self, output: usize) -> bool {
        self.adding >> output & 1 == 1
    }

    /// Checks that the program refers only to what is there, and that no value is read at another
    /// width than it has.
    fn check_program(&self, check: Check) -> Result<()> {
        let Self { program, widths, constants, .. } = *self;
        let width = |node: u16| program.nodes.get(usize::from(node)).map(|node| node.width);
        let fits = |node: u16, into: u8| width(node).is_some_and(|own| own == 0 || own == into);
        let storage = |input: u16| program.inputs.get(usize::from(input)).map(|own| own.storage);
        let nodes = program.nodes.iter().enumerate().all(|(index, node)| {
            let ordered = node.step.reads().iter().all(|&arg| usize::from(arg) < index);
            let sound = match node.step {
                Step::Load(input) => matches!(storage(input), Some(Storage::Real | Storage::Bytes)),
                Step::Won(input) => storage(input) == Some(Storage::Winners),
                Step::Stat(input, field) => {
                    storage(input) == Some(Storage::Stats) && field < 3 && node.width == 0
                }
                Step::Constant(index) => usize::from(index) < constants.len() && node.width == 0,
                Step::Map(..) => node.step.reads().iter().all(|&arg| fits(arg, node.width)),
                Step::Keep | Step::Sum(_) => node.width == 0,
            };
            ordered && sound && usize::from(node.width) < widths.len()
        });
        let outputs = program.outputs.iter().all(|output| {
            fits(output.node, output.width) && usize::from(output.width) < widths.len()
        });
        let one_row = |targets: &[Target]| {
            program.outputs.iter().map(|output| output.target).eq(targets.iter().copied())
        };
        let mode = match program.mode {
            Mode::Reduce { by, .. } if by.has_winner() => one_row(&[Target::Row]),
            Mode::Reduce { by, keep } => by == by.in_kernel() && keep.is_none(),
            Mode::Softmax { .. } => one_row(&[]) || one_row(&[Target::Row]),
        };
        let counts = (self.inputs.len(), self.outputs.len())
            == (program.inputs.len(), program.outputs.len())
            && self.inputs.len() <= MAX_INPUTS
            && self.outputs.len() <= MAX_OUTPUTS
            && constants.len() <= MAX_CONSTANTS
            && widths.len() <= MAX_WIDTHS
            && widths.first() == Some(&1)
            && !widths[1..].iter().any(|&width| width < 2)
            && self.heads > 0;
        let control = program.control().is_none_or(|node| width(node) == Some(0));
        check.that(nodes && outputs && mode && counts && control, "the program is malformed")
    }

    fn check(&self, check: Check) -> Result<()> {
        let Self { work, program, dtype, heads, widths, .. } = *self;
        let Sizes { rows, others, edges, complete } = work.sizes;
        check.device.require_same(OP, work.items.device())?;
        self.check_program(check)?;
        check
            .that(work.later.is_empty() || !program.mode.has_winners(), "blocks have no winners")?;
        self.noise.check(check)?;
        check.that(complete || self.edges.is_some() || !program.needs_edge_ids(), "no edge ids")?;
        self.edges.iter().try_for_each(|ids| check.ids(ids, edges, edges))?;
        for node in &program.nodes {
            let Some(index) = node.step.input() else { continue };
            let (input, view) = (program.inputs[index], self.inputs[index]);
            let rows = match input.place {
                Place::Row => rows,
                Place::Neighbor => others,
                Place::Edge => edges,
                Place::Shared => 1,
            };
            let heads = if input.per_head { heads } else { 1 };
            let shape = [rows, heads, widths[usize::from(node.width)]];
            match input.storage {
                Storage::Bytes => check.reads_flags(view, &shape)?,
                Storage::Stats => check.reads(view, dtype, &[rows, self.heads, 4])?,
                Storage::Real => check.reads(view, view.dtype, &shape)?,
                Storage::Winners => check.reads(view, DType::U32, &shape)?,
            }
        }
        for (output, &view) in program.outputs.iter().zip(self.outputs) {
            let rows = check.device.output_rows(work, output.target);
            let rounds = match output.target {
                Target::Edge => true,
                Target::Row => check.device.capabilities().narrow_rows,
                Target::Total => false,
            };
            let shape = [rows, heads, widths[usize::from(output.width)]];
            check.writes(view, if rounds { view.dtype } else { dtype }, &shape)?;
        }
        let inputs = program.inputs.iter().zip(self.inputs);
        let real = inputs.filter(|own| own.0.storage == Storage::Real).map(|own| own.1);
        let narrowest = check.narrowest(dtype, real.chain(self.outputs).copied())?;
        check.that(narrowest.wide() == dtype, "a sweep computes in a wide type")?;
        let Some((dtype, width)) = self.extra_form() else { return Ok(()) };
        check.that(self.extra.is_some(), "there is no room for statistics or winners")?;
        self.extra
            .into_iter()
            .try_for_each(|extra| check.writes(extra, dtype, &[rows, heads, width]))
    }

    /// The type and the width of what the mode writes beside the outputs.
    fn extra_form(&self) -> Option<(DType, usize)> {
        match self.program.mode {
            Mode::Reduce { by, .. } => by.has_winner().then(|| (DType::U32, self.output_width(0))),
            Mode::Softmax { .. } => Some((self.dtype, 4)),
        }
    }

    fn output_width(&self, index: usize) -> usize {
        self.widths[usize::from(self.program.outputs[index].width)]
    }
}

/// A checked sweep, with room for the partial results of split rows.
pub(super) struct Launch<'a> {
    pub call: &'a Sweep<'a>,
    /// The call's work, or a later block of it.
    pub work: &'a Work,
    /// Whether the outputs and statistics hold the result of earlier blocks.
    pub resumes: bool,
    /// Then a copy of the statistics, which several threads read and one of them replaces.
    pub earlier: Ptr,
    /// A complete relation's edge is `row * steps[0] + neighbor * steps[1]`, wrapping.
    pub edge_steps: [u32; 2],
    pub partials: &'a [Ptr],
    pub partial_extra: Ptr,
}

/// Combines the partial results of split rows, in order.
pub(super) struct Merge<'a> {
    pub launch: &'a Launch<'a>,
    /// 0 for a softmax that has statistics but no output.
    pub width: usize,
    pub partial: Ptr,
    pub out: Ptr,
    /// Of `out`.
    pub dtype: DType,
    pub adding: bool,
}

impl Device {
    /// The rows of a sweep's output. A `Target::Total` is left in that many partial sums.
    pub(crate) fn output_rows(&self, work: &Work, target: Target) -> usize {
        match target {
            Target::Row => work.sizes.rows,
            Target::Edge => work.sizes.edges,
            Target::Total => self.backend().total_rows(work),
        }
    }

    pub(crate) fn sweep(&self, call: &Sweep) -> Result<()> {
        call.check(Check { device: self, kernel: OP })?;
        if call.work.later.is_empty() {
            return self.sweep_block(call, call.work, false);
        }
        // Sums stay in the wide type from block to block.
        let is_row = |index: usize| call.program.outputs[index].target == Target::Row;
        let len = |index: usize| call.work.sizes.rows * call.heads * call.output_width(index);
        let indices = 0..call.outputs.len();
        let scratch = indices.clone().map(|index| {
            let room = || Buffer::new(self, OP, &[len(index)], call.dtype.size());
            (is_row(index) && call.outputs[index].dtype != call.dtype).then(room).transpose()
        });
        let scratch = scratch.collect::<Result<Vec<_>>>()?;
        let wide = |index: usize| Some(scratch[index].as_ref()?.view(0, call.dtype, len(index)));
        let copy = |index: usize, from, to| {
            self.convert(&Convert { walk: Walk::new(&[len(index)], [&[1], &[1]]), from, to })
        };
        for index in indices.clone().filter(|&index| call.adds_to(index)) {
            wide(index).into_iter().try_for_each(|to| copy(index, call.outputs[index], to))?;
        }
        let outputs = indices.clone().map(|index| wide(index).unwrap_or(call.outputs[index]));
        let first = Sweep { outputs: &Vec::from_iter(outputs), ..*call };
        self.sweep_block(&first, call.work, false)?;
        let later = Sweep { adding: usize::MAX, ..first };
        call.work.later.iter().try_for_each(|work| self.sweep_block(&later, work, true))?;
        let round =
            |index| wide(index).map_or(Ok(()), |from| copy(index, from, call.outputs[index]));
        indices.into_iter().try_for_each(round)
    }

    fn sweep_block(&self, call: &Sweep, work: &Work, resumes: bool) -> Result<()> {
        let Sweep { end, program, dtype, heads, .. } = *call;
        if work.num_items == 0 {
            return Ok(());
        }
        let partial = |form: Option<(DType, usize)>| {
            let form = form.filter(|_| work.slots > 0);
            form.map(|(dtype, width)| {
                Buffer::new(self, OP, &[work.slots, heads, width], dtype.size())
            })
            .transpose()
        };
        let mut partials: SmallVec<[Option<Buffer>; MAX_OUTPUTS]> = SmallVec::new();
        for (index, output) in program.outputs.iter().enumerate() {
            let is_row = output.target == Target::Row;
            partials.push(partial(is_row.then(|| (dtype, call.output_width(index))))?);
        }
        let partial_extra = partial(call.extra_form())?;
        let copied = |stats: View| {
            let copy = Buffer::new(self, OP, &[stats.len], stats.dtype.size())?;
            self.join(&[stats], copy.view(0, stats.dtype, stats.len)).map(|()| copy)
        };
        let has_statistics = matches!(program.mode, Mode::Softmax { .. });
        let earlier = call.extra.filter(|_| resumes && has_statistics).map(copied).transpose()?;

        let addresses: SmallVec<[Ptr; MAX_OUTPUTS]> = partials.iter().map(Address::ptr).collect();
        let Sizes { rows, others, .. } = work.sizes;
        let launch = &Launch {
            call,
            work,
            resumes,
            earlier: earlier.ptr(),
            edge_steps: if end == End::Dst { [others as u32, 1] } else { [1, rows as u32] },
            partials: &addresses,
            partial_extra: partial_extra.ptr(),
        };
        self.backend().sweep(launch)?;
        for (index, &partial) in addresses.iter().enumerate().filter(|(_, ptr)| !ptr.is_null()) {
            let (width, View { ptr: out, dtype, .. }) =
                (call.output_width(index), call.outputs[index]);
            let adding = call.adds_to(index);
            self.backend().merge(&Merge { launch, width, partial, out, dtype, adding })?;
        }
        if addresses.is_empty() && partial_extra.is_some() {
            let (partial, out) = (Ptr::NULL, Ptr::NULL);
            self.backend().merge(&Merge {
                launch,
                width: 0,
                partial,
                out,
                dtype,
                adding: false,
            })?;
        }
        Ok(())
    }
}
