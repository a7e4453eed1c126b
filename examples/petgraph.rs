//! Runs petgraph's algorithms on the built-in Cora, or on a graph file.
//!
//!     cargo run --release --example petgraph [FILE]

use fusegraph::petgraph::algo::{dijkstra, kosaraju_scc};
use fusegraph::{Result, io};

fn main() -> Result<()> {
    for graph in std::env::args().nth(1).map_or_else(io::cora, io::load)?.graphs.iter().take(1) {
        let converted = graph.to_petgraph()?;
        let components = kosaraju_scc(&converted);
        let Some(largest) = components.iter().max_by_key(|component| component.len()) else {
            continue;
        };
        println!(
            "{} strongly connected components, the largest with {} nodes",
            components.len(),
            largest.len()
        );

        // A node's weight gives its type and its id, which is the row of its features.
        let (start, hops) = (converted[largest[0]], dijkstra(&converted, largest[0], None, |_| 1));
        let farthest = hops.values().max().unwrap_or(&0);
        println!(
            "from {} {}, the farthest node is {farthest} hops away",
            start.node_type, start.id
        );
    }
    Ok(())
}
