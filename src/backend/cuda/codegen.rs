//! Writes a program as CUDA source, between `cuda/lanes.cuh` and `cuda/sweep.cuh`.

use crate::DType;
use crate::ir::{MAX_WIDTHS, Mode, Node, Place, Program, Reduce, Step, Storage, Target};

/// The compile-time choices of a kernel. `cuda/lanes.cuh` explains them.
#[derive(Hash)]
pub(super) struct Layout {
    pub team: usize,
    pub pack: usize,
    pub batch: usize,
    pub chunks: [usize; MAX_WIDTHS],
    pub exact: [bool; MAX_WIDTHS],
    pub complete: bool,
    pub resumes: bool,
    /// A bit for each input, and each output, whose elements are in 16 bits.
    pub narrow: [u32; 2],
    pub stored: DType,
}

impl Layout {
    /// The element type of a real input or output.
    fn element(&self, is_output: bool, index: usize) -> &'static str {
        if self.narrow[usize::from(is_output)] >> index & 1 == 1 { "S" } else { "T" }
    }
}

/// When a node is computed.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Phase {
    OpenRow,
    LoadEdge,
    Evaluate,
}

pub(super) fn source(program: &Program, layout: &Layout) -> String {
    let lanes = include_str!("../../../cuda/lanes.cuh");
    let sweep = include_str!("../../../cuda/sweep.cuh");
    format!("{}\n{lanes}\n{}\n{sweep}", definitions(program, layout), values(program, layout))
}

fn definitions(program: &Program, layout: &Layout) -> String {
    let Layout { team, pack, batch, chunks, exact, complete, resumes, .. } = layout;
    let table = |entries: [String; MAX_WIDTHS]| {
        format!("W == 1 ? {} : W == 2 ? {} : {}", entries[1], entries[2], entries[3])
    };
    let (chunk_table, exact_table) =
        (table(chunks.map(|n| n.to_string())), table(exact.map(|is| is.to_string())));
    let unroll = if chunks.iter().all(|&count| count * pack <= 64) { "unroll" } else { "unroll 1" };
    let mode = match program.mode {
        Mode::Reduce { by: Reduce::Sum | Reduce::Mean | Reduce::Std, .. } => "SUM",
        Mode::Reduce { by: Reduce::Max, .. } => "EXTREMUM true",
        Mode::Reduce { by: Reduce::Min, .. } => "EXTREMUM false",
        Mode::Softmax { .. } => "SOFTMAX",
    };
    let control = program.control().map_or("1".into(), |node| format!("v.n{node}[0]"));
    let outputs = program.outputs.iter().enumerate();
    let outputs: String = outputs
        .map(|(i, out)| {
            format!(
                " X({i}, {}, {:?}, {}, n{})",
                out.width,
                out.target,
                layout.element(true, i),
                out.node
            )
        })
        .collect();
    let (edge_ids, totals) =
        (program.needs_edge_ids(), program.outputs.iter().any(|out| out.target == Target::Total));
    format!(
        "constexpr int TEAM = {team}, PACK = {pack}, BATCH = {batch};\n\
         constexpr bool COMPLETE = {complete}, EDGE_IDS = {edge_ids}, HAS_TOTALS = {totals};\n\
         constexpr bool RESUMES = {resumes};\n\
         __device__ constexpr int chunks(int W) {{ return {chunk_table}; }}\n\
         __device__ constexpr bool exact(int W) {{ return {exact_table}; }}\n\
         #define EACH_CHUNK _Pragma(\"{unroll}\")\n\
         #define MODE_{mode}\n\
         #define CONTROL(v) {control}\n\
         #define OUTPUTS(X){outputs}\n"
    )
}

fn values(program: &Program, layout: &Layout) -> String {
    let mut phases: Vec<Phase> = Vec::new();
    let (mut members, mut bodies) = (String::new(), [const { String::new() }; 3]);
    for (index, node) in program.nodes.iter().enumerate() {
        let place = node.step.input().map(|input| program.inputs[input].place);
        let phase = match (node.step, place) {
            (Step::Keep | Step::Won(_), _) | (_, Some(Place::Neighbor | Place::Edge)) => {
                Phase::LoadEdge
            }
            (step, _)
                if step.reads().iter().any(|&arg| phases[usize::from(arg)] > Phase::OpenRow) =>
            {
                Phase::Evaluate
            }
            _ => Phase::OpenRow,
        };
        phases.push(phase);
        members += &match node.step {
            Step::Load(input) if program.inputs[usize::from(input)].storage == Storage::Real => {
                let element = layout.element(false, input.into());
                format!("  Loaded<{}, {element}> n{index};\n", node.width)
            }
            _ => format!("  Value<{}> n{index};\n", node.width),
        };
        bodies[phase as usize] +=
            &format!("    n{index} = {};\n", expression(program, layout, node));
    }
    let [open_row, load_edge, evaluate] = bodies;
    format!(
        "struct Values {{\n  u32 row;\n{members}\
         INLINE void open_row(const Lane& lane, u32 opened) {{\n    row = opened;\n{open_row}}}\n\
         INLINE void load_edge(const Lane& lane, u32 neighbor, u32 edge) {{\n{load_edge}}}\n\
         INLINE void evaluate(const Lane& lane) {{\n{evaluate}}}\n\
         }};\n"
    )
}

fn expression(program: &Program, layout: &Layout, &Node { step, width }: &Node) -> String {
    match step {
        Step::Load(index) | Step::Won(index) | Step::Stat(index, _) => {
            let input = program.inputs[usize::from(index)];
            let (per_head, row) = (
                input.per_head,
                match input.place {
                    Place::Row => "row",
                    Place::Neighbor => "neighbor",
                    Place::Edge => "edge",
                    Place::Shared => "0",
                },
            );
            match (step, input.storage) {
                (Step::Stat(_, field), _) => {
                    format!("{{{{lane.stats({index}, {row}).x[{field}]}}}}")
                }
                (_, Storage::Bytes) => {
                    format!("lane.flags<{width}, {per_head}, u8, false>({index}, {row}, 0)")
                }
                (_, Storage::Winners) => {
                    format!(
                        "lane.flags<{width}, {per_head}, u32, true>({index}, {row}, lane.winner(row, neighbor, edge))"
                    )
                }
                (_, Storage::Real | Storage::Stats) => {
                    let element = layout.element(false, index.into());
                    format!(
                        "lane.read<{width}, {per_head}, {element}>(lane.call.inputs[{index}], {row})"
                    )
                }
            }
        }
        Step::Keep => "lane.keep(edge)".into(),
        Step::Constant(index) => format!("lane.constant({index})"),
        Step::Map(op, args) => {
            let [a, b, c] = std::array::from_fn(|i| args[i.min(op.arity() - 1)]);
            format!("map<Op::{op:?}, {width}>(n{a}, n{b}, n{c})")
        }
        Step::Sum(arg) => format!("lane.sum(n{arg})"),
    }
}
