//! TU, OGB, GraphBolt and Planetoid.

use fusegraph::io;

use crate::common::assert_fails;
use crate::support::*;

#[test]
fn tu_has_the_fields_and_edge_order_of_dgl() {
    let want = [
        "_N 2 _ID=i64[2][0.0, 1.0] node_labels=i64[2, 1][0.0, 1.0]",
        "(_N, _E, _N) [(0, 1), (1, 0)] _ID=i64[2][1.0, 0.0] edge_attr=f32[2, 2][1.5, 2.0, 0.5, 1.0]",
        "_N 3 _ID=i64[3][2.0, 3.0, 4.0] node_labels=i64[3, 1][0.0, 2.0, 1.0]",
        "(_N, _E, _N) [(0, 1)] _ID=i64[1][2.0] edge_attr=f32[1, 2][2.5, 3.0]",
        "labels=i64[2, 1][1.0, 0.0]",
    ];
    let (files, folder) = (seed_folder("tu"), scratch());
    write_into(folder.path(), &files);
    assert_shows(io::load(folder.path()), &want);
    assert_shows(io::load(folder.path().join("T_A.txt")), &want);
    assert_shows(load_bytes(zip("T/", &files)), &want);
    assert_shows(
        io::load_subset(folder.path(), &[1]),
        &[want[2], want[3], "labels=i64[1, 1][0.0]"],
    );
}

#[test]
fn ogb_graphs_have_their_labels_and_split() {
    let files = seed_folder("ogb");
    assert_shows(
        load_folder(&files),
        &[
            "_N 2 feat=i64[2, 2][1.0, 2.0, 3.0, 4.0]",
            "(_N, _E, _N) [(0, 1), (1, 0)] feat=f32[2, 1][0.5, 0.5]",
            "_N 3 feat=i64[3, 2][5.0, 6.0, 7.0, 8.0, 9.0, 10.0]",
            "(_N, _E, _N) [(1, 0), (0, 1), (2, 1), (1, 2)] feat=f32[4, 1][1.5, 1.5, 2.5, 2.5]",
            "labels=f32[2, 2][NaN, NaN, 1.0, 0.0]",
            "train_mask=bool[2][0.0, 1.0]",
        ],
    );
}

#[test]
fn ogb_labels_take_any_separator_and_warn_of_a_last_one() {
    let load = |text: &str| load_folder(&changed("ogb", "raw/graph-label.csv", text)).unwrap();
    for text in [";\n1;0\n", "\t\n1\t0\n"] {
        assert_eq!(show(&load(text)), show(&load(",\n1,0\n")));
    }
    assert!(load("4,\n1,\n").warnings[0].contains("each row ends in a separator"));
}

#[test]
fn ogb_gets_inverse_edges_by_its_files_and_only_without_a_split_by_its_name() {
    let (weights, years) = ("raw/edge_weight.csv", "raw/edge_year.csv");
    for (folder, more, edges) in [
        ("copy", &["split/sales_ranking/train.csv"][..], 2),
        ("copy", &["split/time/train.csv", weights, years], 2),
        ("products", &["split/time/train.csv"], 1),
        ("ogbn_products_dgl", &[], 2),
        ("copy", &[], 1),
    ] {
        let fixed = [
            ("raw/edge.csv", "0,1"),
            ("raw/num-node-list.csv", "2"),
            ("raw/num-edge-list.csv", "1"),
        ];
        let files = fixed.into_iter().chain(more.iter().map(|&name| (name, "1")));
        let files: Vec<_> = files.map(|(name, text)| (name.into(), text.into())).collect();
        let dataset = load_bytes(zip(&format!("{folder}/"), &files)).unwrap();
        let found = dataset.graphs[0].sole_relation().unwrap().num_edges();
        assert_eq!(found, edges, "{folder} with {more:?}");
    }
}

#[test]
fn ogb_may_have_several_node_types() {
    assert_shows(
        load_folder(&seed_folder("ogb_hetero")),
        &[
            "author 3",
            "paper 2 label=i64[2][4.0, 1.0] val_mask=bool[2][1.0, 0.0] year=i64[2, 1][2019.0, 2020.0]",
            "(author, writes, paper) [(2, 0), (0, 1)]",
        ],
    );
}

#[test]
fn graphbolt_seeds_become_masks_and_labels() {
    assert_shows(
        load_folder(&seed_folder("graphbolt")),
        &[
            "user 3 label=i64[3][6.0, -1.0, 5.0] train_mask=bool[3][1.0, 0.0, 1.0]",
            "item 2 feat=f32[2, 2][1.0, 2.0, 3.0, 4.0]",
            "(user, buys, item) [(2, 0), (0, 1)]",
            "(user, knows, user) [(0, 1), (1, 2), (1, 0)]",
            "tasks.0.train.user.labels=i64[2][5.0, 6.0]",
            "tasks.0.train.user.seeds=i64[2][2.0, 0.0]",
        ],
    );
}

#[test]
fn a_graphbolt_feature_of_the_whole_graph_is_a_label() {
    let mut files = seed_folder("graphbolt");
    let settings = &mut files.iter_mut().find(|own| own.0 == "metadata.yaml").unwrap().1;
    *settings = String::from_utf8_lossy(settings)
        .replace("domain: node, type: item", "domain: graph")
        .into();
    assert_eq!(
        show_tensor(&load_folder(&files).unwrap().labels["feat"]),
        "f32[2, 2][1.0, 2.0, 3.0, 4.0]"
    );
}

#[test]
fn planetoid_test_rows_move_to_their_places() {
    assert_shows(
        load_folder(&seed_folder("planetoid")),
        &[
            "_N 5 feat=f32[5, 2][0.5, 0.5, 0.0, 1.0, 1.0, 0.0, 0.0, 0.0, 0.25, 0.75] \
         label=i64[5][1.0, 0.0, 0.0, 0.0, 1.0] test_mask=bool[5][0.0, 0.0, 1.0, 0.0, 1.0] \
         train_mask=bool[5][1.0, 0.0, 0.0, 0.0, 0.0] val_mask=bool[5][0.0, 1.0, 0.0, 0.0, 0.0]",
            "(_N, _E, _N) [(0, 4), (0, 1), (1, 0), (2, 2), (4, 0)]",
        ],
    );
}

#[test]
fn files_of_numbers_may_be_saved_in_any_way() {
    for (seed, file, table) in [
        ("tu", "T_A.txt", "2,1\n1,2\n3,4\n"),
        ("tu", "T_edge_attributes.txt", "0.5,-1\n1.5,2\n2.5,3\n"),
        ("ogb", "raw/edge.csv", "0,1\n1,0\n2,1\n"),
        ("ogb", "raw/node-feat.csv", "1,2\n3,4\n5,6\n7,8\n9,10\n"),
        ("graphbolt", "buys.csv", "2,0\n0,1\n"),
        ("tu", "T_graph_indicator.txt", "1\n1\n2\n2\n2\n"),
        ("planetoid", "ind.toy.test.index", "4\n2\n"),
    ] {
        let want = show(&load_folder(&changed(seed, file, table)).unwrap());
        for (name, content) in variants(table) {
            let dataset = load_folder(&changed(seed, file, content));
            assert_eq!(show(&dataset.expect(name)), want, "{file}: {name}");
        }
    }
}

#[test]
fn files_that_disagree_are_refused() {
    for (seed, file, content, cause) in [
        (
            "tu",
            "T_A.txt",
            &b"1, 2\n2, 9\n"[..],
            "T_A.txt: row 2, column 2: `9` is not among the 5 nodes",
        ),
        ("tu", "T_A.txt", b"2, 3\n", "in another graph"),
        (
            "tu",
            "T_node_labels.txt",
            b"1\n",
            "T_node_labels.txt: `node_labels` has shape [1, 1], but needs 5 rows",
        ),
        ("ogb", "raw/edge.csv", b"0,1\n1,0\n", "3 edges are announced, 2 stored"),
        (
            "ogb",
            "raw/edge.csv",
            b"0,1\n1,0\n3,0\n",
            "graph 1: in relation (_N, _E, _N), edge 1 has source 3",
        ),
        ("ogb", "raw/edge.csv", b"0,1\n-1,0\n", "row 2, column 1: `-1`"),
        ("ogb", "split/scaffold/train.csv", b"2\n", "train.csv: the split names row 2 of 2"),
        ("graphbolt", "buys.csv", b"0,2\n", "destination 2, but there are 2 nodes"),
        ("graphbolt", "buys.csv", b"#REF!,0\n0,1\n", "buys.csv: row 1, column 1: `#REF!`"),
        ("planetoid", "ind.toy.test.index", b"4\n", "disagree"),
        (
            "planetoid",
            "ind.toy.graph",
            b"\x80\x02cmy_module\nGraph\n)R.",
            "`my_module.Graph`, which is not plain data",
        ),
    ] {
        assert_fails(load_folder(&changed(seed, file, content)), cause);
    }
    let metadata = String::from_utf8(seed_folder("graphbolt").remove(0).1).unwrap();
    let mistyped =
        changed("graphbolt", "metadata.yaml", metadata.replace("- type: user", "- type: User"));
    assert_fails(load_folder(&mistyped), "no node type named `User`");
    assert_fails(load_folder(&Files::new()), "there is no data set here");
}
