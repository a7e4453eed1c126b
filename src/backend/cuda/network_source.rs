//! Writes an edge network as a kernel that calls the steps of `cuda/network.cuh`.

use smallvec::SmallVec;

use super::files::tensor_cores;
use crate::DType;
use crate::backend::Compiled;
use crate::ir::network::{EDGE_LIST, POSITIONS, Room, Work};
use crate::ir::{Effect, Segment, Storage};

/// The compile-time choices of a kernel.
#[derive(Hash)]
pub(super) struct Layout {
    pub rows: usize,
    pub aligned: bool,
    /// The type of the tile.
    pub cell: DType,
    pub rough: bool,
    /// Of each feed, and then of each store.
    pub types: SmallVec<[DType; 32]>,
}

/// The cells in a row of the tile: its columns, and then eight ids. The padding puts the rows that
/// are read together into different banks.
pub(super) fn pitch(columns: usize, cell: DType) -> usize {
    if cell.is_half() { columns.next_multiple_of(64) + 24 } else { columns + 8 }
}

/// Whether the kernel is written with a single copy of each step. NVRTC's time grows faster than the
/// code, and the usual eight copies of a thousand steps take it minutes.
pub(super) fn is_long(compiled: &Compiled) -> bool {
    let segments = compiled.phases.phases.iter().flat_map(|phase| &phase.segments);
    segments.map(|segment| segment.nodes.len()).sum::<usize>() > 200
}

pub(super) fn source(compiled: &Compiled, layout: &Layout) -> String {
    let Layout { rows, aligned, cell, rough, types } = layout;
    let Compiled { network, phases, .. } = compiled;
    let lists = network.feeds.iter().filter_map(|feed| feed.list).filter(|&list| list != POSITIONS);
    let lists = 1 + lists.fold(EDGE_LIST, usize::max);
    let mut body = String::new();
    for phase in &phases.phases {
        let factor = phase.product.map_or(0, |product| product.1);
        body.extend(phase.segments.iter().map(|own| segment(compiled, types, own, factor)));
        if let Some((node, _)) = phase.product
            && let Work::Product { weight, .. } = network.nodes[node].work
        {
            let ([depth, width], place) = (network.weights[weight], phases.places[node]);
            body += &format!("  product<{factor}, {depth}, {place}, {width}>(lane, {weight});\n");
        }
    }
    format!(
        "constexpr int ROWS = {rows}, COLUMNS = {}, PITCH = {}, LISTS = {lists}, POSITIONS = {POSITIONS};\n\
         constexpr bool ALIGNED = {aligned}, LONG = {};\ntypedef {cell} Cell;\n{}\n{}\n{}\n{}\n\
         KERNEL __launch_bounds__(32 * WARPS, 2) network(const __grid_constant__ Network call) {{\n  \
         extern __shared__ float4 memory[];\n  \
         Lane lane = {{call, (Cell*)memory, threadIdx.x / 8, threadIdx.x % 8}};\n  \
         lane.open();\n{body}}}\n",
        phases.columns,
        pitch(phases.columns, *cell),
        is_long(compiled),
        tensor_cores(*rough),
        include_str!("../../../cuda/network.cuh"),
        include_str!("../../../cuda/products.cuh"),
        include_str!("../../../cuda/destinations.cuh"),
    )
}

/// One loop over columns. Each edge's numbers are computed before it, and a reduction's result
/// outlives it as `r` and the node's number.
fn segment(
    compiled: &Compiled,
    types: &[DType],
    Segment { width, effects, nodes }: &Segment,
    factor: usize,
) -> String {
    let network = &compiled.network;
    let [mut before, mut numbers, mut sums, mut inside, mut after] = [const { String::new() }; 5];
    let mut runs = "";
    // Loads come first, so that they are all in flight together.
    let mut nodes = nodes.clone();
    nodes.sort_by_key(|&node| !matches!(network.nodes[node].work, Work::Load { .. }));
    for node in nodes {
        let (text, column) = if network.nodes[node].width == 1 {
            (&mut numbers, "0")
        } else {
            (&mut inside, "column")
        };
        *text += &format!("    auto n{node} = {};\n", expression(compiled, types, node, column));
    }
    for &(node, effect) in effects {
        let call = match effect {
            Effect::Reduce(total) => {
                let largest = matches!(network.nodes[total].work, Work::Largest(_));
                let neutral = if largest { "-infinity()" } else { "0" };
                before += &format!("  auto r{total} = filled<1>({neutral});\n");
                after += &format!("  conclude<{largest}>(r{total});\n");
                format!("include<{largest}, {width}>(r{total}, ")
            }
            Effect::Stage { offset } => format!("lane.stage<{}, {width}>(", factor + offset),
            Effect::Store { store, offset } => {
                let shape = format!("{}, {offset}, {width}", network.stores[store].width());
                let element = types[network.feeds.len() + store];
                match network.stores[store].room {
                    Room::Strip => format!("lane.store<{element}, false, {shape}>({store}, "),
                    Room::Edges => format!("lane.store<{element}, true, {shape}>({store}, "),
                    Room::Destinations => {
                        let name = format!("s{store}_{offset}");
                        runs = "    Runs runs(lane);\n";
                        sums +=
                            &format!("    auto {name} = runs.so_far<{shape}>({store}, column);\n");
                        format!("runs.add<{shape}>({store}, {name}, ")
                    }
                    Room::Total => {
                        let name = format!("s{store}_{offset}");
                        sums += &format!("    T {name} = lane.so_far<{shape}>({store}, column);\n");
                        format!("lane.total<{shape}>({store}, {name}, ")
                    }
                }
            }
        };
        inside += &format!("    {call}n{node}, column);\n");
    }
    // A lane may overwrite a number that the others of its team have only just read.
    format!(
        "{before}  {{\n    lane.recall();\n{runs}{numbers}    __syncwarp();\n    \
         EACH_COLUMN({width}) {{\n{sums}{inside}    }}\n  }}\n{after}  __syncwarp();\n"
    )
}

fn expression(
    Compiled { network, phases, precision, .. }: &Compiled,
    types: &[DType],
    node: usize,
    column: &str,
) -> String {
    let width = network.nodes[node].width;
    let read = |place: usize| format!("lane.read<{place}, {width}>({column})");
    match network.nodes[node].work {
        Work::Load { feed: index, offset } => {
            let feed = network.feeds[index];
            let element = if feed.storage == Storage::Bytes { DType::U8 } else { types[index] };
            let list = feed.list.map_or("NO_LIST".into(), |list| list.to_string());
            format!(
                "lane.load<{element}, {list}, {}, {offset}, {width}>({index}, {column})",
                feed.width
            )
        }
        Work::Number(index) => format!("filled<1>(call.numbers_{}[{index}])", precision.dtype()),
        Work::Keep { dropout, offset } => {
            format!("lane.keep<{width}>({dropout}, {offset} + {column})")
        }
        Work::Map(op, [a, b, c]) => format!("map<Op::{op:?}, SHARE<{width}>>(n{a}, n{b}, n{c})"),
        Work::Sum(_) | Work::Largest(_) => format!("r{node}"),
        Work::Product { .. } => read(phases.places[node]),
        Work::Part { product, offset } => read(phases.places[product] + offset),
    }
}
