//! The graph store, batches and petgraph.

use fusegraph::petgraph::{algo, graph::UnGraph};
use fusegraph::{HeteroGraph, Metric, Reduce, Relation};

use crate::common::*;

fn path(features: &[f32]) -> HeteroGraph {
    let count = features.len();
    let mut graph = HeteroGraph::homogeneous(
        count,
        &(0..count - 1).collect::<Vec<_>>(),
        &(1..count).collect::<Vec<_>>(),
    )
    .unwrap();
    graph.nodes_mut("_N").unwrap().insert("x", tensor(features, &[count])).unwrap();
    graph.edges_mut("_E").unwrap().insert("w", tensor(&features[1..], &[count - 1])).unwrap();
    graph
}

#[test]
fn transforms_keep_each_node_and_edge_in_its_member() {
    let batch = HeteroGraph::batch(&[path(&[1.0, 2.0]), path(&[10.0, 20.0, 30.0])]).unwrap();
    let (looped, both_ways) = (batch.add_self_loop().unwrap(), batch.to_bidirected().unwrap());
    for graph in [&looped, &both_ways, &looped.remove_self_loop().unwrap()] {
        let x = graph.nodes("_N").unwrap().get("x").unwrap();
        assert_eq!(values(&graph.readout_nodes("_N", x, Reduce::Sum).unwrap()), [3.0, 60.0]);
    }
    let w = looped.edges("_E").unwrap().get("w").unwrap();
    assert_eq!(values(&looped.readout_edges("_E", w, Reduce::Sum).unwrap()), [4.0, 53.0]);
    assert_eq!(both_ways.batch_num_edges("_E").unwrap(), [2, 4]);
    let second = &looped.unbatch().unwrap()[1];
    assert_eq!(
        second.relations()[0].edges().collect::<Vec<_>>(),
        [(0, 1), (1, 2), (0, 0), (1, 1), (2, 2)]
    );
    assert_eq!(values(second.edges("_E").unwrap().get("w").unwrap()), [20.0, 30.0, 1.0, 1.0, 1.0]);
}

#[test]
fn names_rows_and_batches_are_checked() {
    let mut graph = path(&[1.0, 2.0]);
    assert_fails(graph.nodes("user"), "there are: _N");
    assert_fails(graph.nodes("_N").unwrap().get("feat"), "there are: x");
    assert_fails(graph.nodes_mut("_N").unwrap().insert("y", randn(&[3], 0)), "needs 2 rows");
    assert_fails(
        HeteroGraph::batch([&graph, &HeteroGraph::homogeneous(1, &[0], &[0]).unwrap()]),
        "feature names",
    );
    assert_fails(graph.into_batch(vec![vec![1, 1]]), "joins two members");
    let two_types =
        || HeteroGraph::builder().nodes("a", 1).nodes("b", 1).edges(("a", "to", "b"), &[0], &[0]);
    assert_fails(
        two_types().edges(("b", "to", "a"), &[0], &[0]).build().unwrap().relation("to"),
        "several relations",
    );
    assert_fails(two_types().edges(("a", "to", "b"), &[0], &[0]).build(), "given twice");
    assert_fails(two_types().edges(("a", "to", "c"), &[0], &[0]).build(), "`c`");
}

#[test]
fn petgraph_round_trip_keeps_types_and_order() {
    let builder = HeteroGraph::builder().nodes("user", 3).nodes("game", 2);
    let graph = builder
        .edges(("user", "plays", "game"), &[2, 0, 0], &[1, 0, 0])
        .edges(("user", "follows", "user"), &[1], &[0])
        .build()
        .unwrap();
    let converted = graph.to_petgraph().unwrap();
    assert_eq!(algo::connected_components(&converted), 2);
    let back = HeteroGraph::from_petgraph(&converted, |node| node.node_type, |edge| edge.relation)
        .unwrap();
    let describe = |graph: &HeteroGraph| {
        graph
            .relations()
            .iter()
            .map(|r| (r.to_string(), r.num_dst(), r.edges().collect::<Vec<_>>()))
            .collect::<Vec<_>>()
    };
    assert_eq!(describe(&back), describe(&graph));

    let undirected = UnGraph::<(), ()>::from_edges([(0, 1), (1, 1)]);
    let both_ways = HeteroGraph::from_petgraph(&undirected, |()| "n", |()| "e").unwrap();
    assert_eq!(both_ways.relations()[0].edges().collect::<Vec<_>>(), [(0, 1), (1, 0), (1, 1)]);
}

#[test]
fn knn_graph_links_each_point_from_its_nearest() {
    let relation =
        Relation::knn_graph(&tensor(&[0.0, 10.0, 1.0, 12.0], &[4, 1]), 2, Metric::Distance)
            .unwrap();
    assert_eq!(
        relation.edges().collect::<Vec<_>>(),
        [(0, 0), (2, 0), (1, 1), (3, 1), (2, 2), (0, 2), (3, 3), (1, 3)]
    );
}

#[test]
fn the_community_order_puts_each_clique_together() -> fusegraph::Result<()> {
    // Node `i` is in clique `i % 5`, and node 60 has no edge.
    let pairs =
        (0..60usize).flat_map(|a| (0..60).map(move |b| (a, b))).filter(|(a, b)| a % 5 == b % 5);
    let (src, dst): (Vec<_>, Vec<_>) = pairs.chain([(0, 1), (2, 3)]).unzip();
    let order = fusegraph::Relation::new(61, 61, &src, &dst)?.community_order()?;
    let mut nodes = Vec::from_iter(order.iter());
    assert_eq!(nodes[..60].chunk_by(|a, b| a % 5 == b % 5).count(), 5);
    nodes.sort_unstable();
    assert_eq!(nodes, Vec::from_iter(0..61));
    assert_fails(random_relation(3, 4, 5, 0).community_order(), "two sets of nodes");
    Ok(())
}
