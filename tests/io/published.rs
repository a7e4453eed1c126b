//! Real data sets, and files that other people wrote with DGL.

use fusegraph::io::{self, Dataset};
use fusegraph::{DType, Features};

use crate::common::{assert_fails, shared_path, values};
use crate::support::{edges, show};

fn load(name: &str) -> Dataset {
    io::load(shared_path("datasets").join(name)).unwrap()
}

/// The numbers of graphs, nodes and edges, and a sum that depends on the order of the edges.
fn census(dataset: &Dataset) -> [usize; 4] {
    let graphs = || dataset.graphs.iter();
    let terms = graphs().flat_map(|graph| graph.relations()).flat_map(|it| it.edges().enumerate());
    [
        dataset.graphs.len(),
        graphs().map(|graph| graph.num_nodes()).sum(),
        graphs().map(|graph| graph.num_edges()).sum(),
        terms.map(|(edge, (u, v))| (edge + 1) * (u + 2 * v)).sum(),
    ]
}

#[test]
#[ignore = "needs ../shared"]
fn shared_files_give_the_counts_and_edge_sums_of_dgl() {
    for (name, want) in [
        ("third-party/tutorial/graphs.dgl", [3, 13, 10, 148]),
        ("third-party/lastfm-links/test_graph.bin", [1, 7624, 11124, 716779086017]),
        ("third-party/hetero-toy/graph.dgl", [1, 15, 6, 80]),
        ("third-party/hetero-toy/part0/graph.dgl", [1, 15, 6, 462]),
        ("third-party/crystals/dgl_graph.bin.gz", [128, 2304, 28478, 104986166]),
        ("third-party/dgl-old-formats/2.bin", [100, 3000, 9000, 20023786]),
        ("third-party/dgl-old-formats/hetero1.bin", [6, 24, 20, 224]),
        ("third-party/buildings-csv", [640, 51073, 249830, 12237270071]),
        ("dgl-bin/cora.bin.gz", [1, 2708, 10556, 243075894765]),
        ("dgl-bin/citeseer.bin.gz", [1, 3327, 9228, 230653830934]),
        ("dgl-bin/acm.bin.gz", [1, 11246, 34852, 1661409145653]),
        ("dgl-bin/mutag.bin.gz", [188, 3371, 7442, 5717467]),
    ] {
        assert_eq!(census(&load(name)), want, "{name}");
    }
    assert_eq!(census(&load("tu/PROTEINS.zip"))[..3], [1113, 43471, 162088]);
    let folder = shared_path("datasets/third-party");
    assert_fails(io::load(folder.join("lastfm-links/dgl_graph.bin")), "Git LFS pointer");
    for (name, count) in [("node_feat.dgl", 10), ("edge_feat.dgl", 3)] {
        assert_eq!(
            io::load_tensors(folder.join("hetero-toy/part0").join(name)).unwrap().len(),
            count
        );
    }
}

#[test]
#[ignore = "needs ../shared"]
fn shared_originals_equal_their_dgl_files() {
    assert!(show(&load("tu/MUTAG")) == show(&load("dgl-bin/mutag.bin.gz")));
    for (original, file) in [
        ("planetoid/ind.cora.graph", "dgl-bin/cora.bin.gz"),
        ("planetoid/ind.citeseer.graph", "dgl-bin/citeseer.bin.gz"),
        ("cora-csv", "dgl-bin/cora.bin.gz"),
    ] {
        let [got, want] = [original, file].map(|name| load(name).graphs.remove(0));
        assert!(edges(&got) == edges(&want), "{original}");
        let [got, want] = [got, want].map(|it| it.nodes(&it.node_types()[0]).unwrap().clone());
        assert_eq!(got.iter().len(), want.iter().len());
        for (name, want) in want.iter() {
            let got = got.get(name).unwrap();
            let dtype = if want.dtype() == DType::U8 { DType::Bool } else { want.dtype() };
            assert_eq!((got.shape(), got.dtype()), (want.shape(), dtype));
            // NumPy's reciprocal in f32, with which DGL scales Cora's rows, is off by one bit at times.
            let close = |(a, b): (f64, f64)| (a - b).abs() <= b * f64::from(f32::EPSILON);
            assert!(values(got).into_iter().zip(values(want)).all(close), "{original}: {name}");
        }
    }
}

#[test]
#[ignore = "needs ../shared"]
fn shared_skewed_graphs_are_ready_to_train_on() {
    for (name, nodes, edges, width, hub) in [
        ("tolokers", 11758, 1038000, 10, 2138),
        ("squirrel", 5201, 396706, 2089, 1903),
        ("squirrel_directed", 5201, 217073, 2089, 1884),
        ("chameleon", 2277, 62742, 2325, 732),
    ] {
        let graph = &load(&format!("skewed/{name}.npz")).graphs[0];
        let (table, relation): (&Features, _) =
            (graph.nodes("_N").unwrap(), graph.sole_relation().unwrap());
        assert_eq!(
            (relation.num_edges(), relation.in_degrees().into_iter().max()),
            (edges, Some(hub))
        );
        assert_eq!(table.get("feat").unwrap().shape(), [nodes, width]);
        assert_eq!(table.get("label").unwrap().shape(), [nodes]);
        let masks =
            ["train_mask", "val_mask", "test_mask"].map(|name| values(table.get(name).unwrap()));
        assert!((0..nodes).all(|node| masks.iter().map(|mask| mask[node]).sum::<f64>() == 1.0));
    }
}

#[cfg(all(feature = "graphml", feature = "parquet"))]
#[test]
#[ignore = "needs ../shared"]
fn shared_inputs_give_their_counts_or_name_their_format() {
    let expected = std::fs::read(shared_path("inputs/expected.json")).unwrap();
    let expected: serde_json::Map<_, _> = serde_json::from_slice(&expected).unwrap();
    for (name, want) in &expected {
        let loaded = io::load(shared_path("inputs").join(name));
        match &**name {
            "matlab.mat" => assert_fails(loaded, "MATLAB"),
            "networkx.gml" => assert_fails(loaded, "GML"),
            "networkx.adjlist" => assert_fails(loaded, "--format adjacency-list"),
            _ => {
                let want = ["nodes", "edges"].map(|key| want[key].as_u64().unwrap() as usize);
                assert_eq!(census(&loaded.unwrap())[1..3], want, "{name}");
            }
        }
    }
    let words = &load("wn18rr").graphs[0];
    assert_eq!(
        (words.num_nodes(), words.relations().len(), words.num_edges()),
        (40_943, 11, 93_003)
    );
}
