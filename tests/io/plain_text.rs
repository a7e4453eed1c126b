//! Text files that look like edge lists and are not, and the settings that say what they are.

use fusegraph::Result;
use fusegraph::io::{Dataset, Loader, TextFormat};

use crate::common::assert_fails;
use crate::support::*;

fn load_with(loader: &Loader, content: impl AsRef<[u8]>) -> Result<Dataset> {
    with_file(content, |path| loader.load(path))
}

fn load_as(format: TextFormat, content: &str) -> Result<Dataset> {
    load_with(&Loader::new().format(format), content)
}

fn files(files: &[(&str, &str)]) -> Files {
    files.iter().map(|&(name, content)| (name.into(), content.into())).collect()
}

const KNOWLEDGE: [&str; 3] = [
    "_N 3 [\"ann\", \"bob\", \"tea\"]",
    "(_N, knows, _N) [(0, 1)]",
    "(_N, likes, _N) [(0, 2), (1, 2)]",
];

#[test]
fn triples_give_a_relation_for_each_name() {
    let rows = "ann,likes,tea\nann,knows,bob\nbob,likes,tea\n";
    assert_shows(load_bytes(rows), &KNOWLEDGE);
    assert_shows(load_bytes(rows.replace(',', "\t")), &KNOWLEDGE);
    assert_shows(
        load_bytes("tail,head,relation\ntea,ann,likes\nbob,ann,knows\ntea,bob,likes\n"),
        &KNOWLEDGE,
    );
    for (name, content) in variants(&format!("head,relation,tail\n{rows}")) {
        assert_eq!(
            Vec::from_iter(show(&load_bytes(content).expect(name)).lines()),
            KNOWLEDGE,
            "{name}"
        );
    }
    assert_shows(
        load_bytes("007 _is 010\n010 _is 3\n"),
        &["_N 3 [\"3\", \"007\", \"010\"]", "(_N, _is, _N) [(1, 2), (2, 0)]"],
    );
    assert_shows(
        load_as(TextFormat::Triples, "0 1 2\n2 0 1\n"),
        &["_N 3", "(_N, 0, _N) [(2, 1)]", "(_N, 1, _N) [(0, 2)]"],
    );
}

#[test]
fn what_is_doubtful_in_triples_is_told() {
    let dated = load_bytes("a meets b 2014\nb Meets c 2015\n").unwrap();
    assert_eq!(dated.graphs[0].relations().len(), 2);
    assert_warns(&dated.warnings, "only three columns");
    assert_warns(&dated.warnings, "`Meets` and `meets` look alike, but were read as two relations");
    assert_warns(
        &load_bytes("ann likes tea\nbob likes jam\n").unwrap().warnings,
        "read as triples",
    );
}

#[test]
fn ratings_and_typed_edges_are_no_triples() {
    for text in [
        "1 tea 2\n2 jam 2\n3 ale 1\n",
        "ann tea 5\nbob tea 4\n",
        "a b x\nb c x\n",
        "src,dst,relation\na,b,x\nb,c,y\n",
    ] {
        let dataset = load_bytes(text).expect(text);
        assert_eq!(dataset.graphs[0].sole_relation().unwrap().name(), "_E", "{text}");
    }
}

#[test]
fn a_folder_of_triples_has_a_mask_for_each_split() {
    let splits = [
        ("train.txt", "a\tr\tb\nb\tr\tc\n"),
        ("valid.txt", "c\tr\ta\n"),
        ("test.txt", "d\ts\ta\n"),
    ];
    assert_shows(
        load_folder(&files(&splits)),
        &[
            "_N 4 [\"a\", \"b\", \"c\", \"d\"]",
            "(_N, r, _N) [(0, 1), (1, 2), (2, 0)] test_mask=bool[3][0.0, 0.0, 0.0] train_mask=bool[3][1.0, 1.0, 0.0] val_mask=bool[3][0.0, 0.0, 1.0]",
            "(_N, s, _N) [(3, 0)] test_mask=bool[1][1.0] train_mask=bool[1][0.0] val_mask=bool[1][0.0]",
        ],
    );
    assert_fails(load_folder(&files(&[("train.txt", "0 1\n1 2\n")])), "must hold triples");
}

#[test]
fn a_table_of_nodes_keeps_those_without_edges() {
    let (nodes, edges) = ("id,size\nc,3\na,1\nb,2\n", ("edges.csv", "Source,Target\nc,a\n"));
    let want = ["_N 3 [\"a\", \"b\", \"c\"] size=i64[3][1.0, 2.0, 3.0]", "(_N, _E, _N) [(2, 0)]"];
    for (name, content) in variants(nodes) {
        let folder = [files(&[edges]), vec![("Nodes.csv".into(), content)]].concat();
        assert_eq!(
            Vec::from_iter(show(&load_folder(&folder).expect(name)).lines()),
            want,
            "{name}"
        );
    }
    let with_nodes = |nodes| load_folder(&files(&[edges, ("nodes.csv", nodes)]));
    assert_fails(
        with_nodes("id\na\nb\n"),
        "edges.csv: row 2, column `Source`: `c` is not among the nodes",
    );
    assert_fails(
        with_nodes("id\na\nc\na\n"),
        "nodes.csv: row 4, column `id`: `a` is the id of an earlier",
    );
}

#[test]
fn matrix_market_has_its_symmetry_and_its_shape() {
    let load = |kind: &str, body: &str| {
        load_bytes(format!("%%MatrixMarket matrix {kind}\n% note\n{body}"))
    };
    assert_shows(
        load("coordinate pattern symmetric", "4 4 2\n2 1\n3 3\n"),
        &["_N 4", "(_N, _E, _N) [(1, 0), (2, 2), (0, 1)]"],
    );
    assert_shows(
        load("coordinate integer skew-symmetric", "2 2 1\n2 1 5\n"),
        &["_N 2", "(_N, _E, _N) [(1, 0), (0, 1)] weight=i64[2][5.0, -5.0]"],
    );
    assert_shows(
        load("Coordinate Real General", "2 3 1\r\n1 3 0.5\r\n"),
        &["row 2", "column 3", "(row, _E, column) [(0, 2)] weight=f32[1][0.5]"],
    );
    assert_fails(
        load("coordinate pattern general", "2 2 2\n1 2\n"),
        "2 entries are announced, but 1",
    );
    assert_fails(
        load("coordinate pattern general", "2 2 1\n0 2\n"),
        "row 4, column `row`: `0` is not from 1 to 2",
    );
    assert_fails(load("array real general", "1 1\n1\n"), "only `matrix coordinate`");
}

#[test]
fn a_line_of_counts_is_no_edge() {
    let rows = "0 1\n1 2\n2 0\n0 2\n2 1\n";
    let want = ["_N 4", "(_N, _E, _N) [(0, 1), (1, 2), (2, 0), (0, 2), (2, 1)]"];
    assert_shows(load_bytes(format!("4 5\n{rows}")), &want);
    assert_shows(load_bytes(format!("4 4 5\n{rows}")), &want);
    let sparse = "5 3\n1 2\n2 3\n3 5\n";
    assert_fails(load_bytes(sparse), "set `--format edge-list` or `--format counted-edges`");
    assert_shows(
        load_as(TextFormat::CountedEdges, sparse),
        &["_N 5 [\"1\", \"2\", \"3\", \"4\", \"5\"]", "(_N, _E, _N) [(0, 1), (1, 2), (2, 4)]"],
    );
    assert_eq!(load_as(TextFormat::EdgeList, sparse).unwrap().graphs[0].num_edges(), 4);
    assert_eq!(load_bytes("4 3\n3 2\n2 1\n1 0\n").unwrap().graphs[0].num_edges(), 4);
}

#[test]
fn a_square_of_numbers_is_an_adjacency_matrix() {
    let edges = "(_N, _E, _N) [(0, 1), (1, 2), (2, 0)]";
    assert_shows(load_bytes("0 1 0\n0 0 1\n1 0 0\n"), &["_N 3", edges]);
    assert_shows(load_bytes(",0,1,2\n0,0,1,0\n1,0,0,1\n2,1,0,0\n"), &["_N 3", edges]);
    let named = ["_N 3 [\"x\", \"b\", \"c\"]", edges];
    assert_shows(load_bytes("x b c\nx 0 1 0\nb 0 0 1\nc 1 0 0\n"), &named);
    assert_shows(load_bytes(",x,b,c\nx,0,1,0\nb,0,0,1\nc,1,0,0\n"), &named);
    assert_shows(load_bytes("x;b;c\n0;1;0\n0;0;1\n1;0;0\n"), &named);
    let weighted = "0 1 0.5\n1 2 0.5\n2 0 0\n";
    assert_shows(load_bytes(weighted), &["_N 3", &format!("{edges} weight=f32[3][0.5, 0.5, 0.0]")]);
    assert_eq!(load_as(TextFormat::Matrix, weighted).unwrap().graphs[0].num_edges(), 6);
    assert_fails(load_as(TextFormat::Matrix, "0 1 0\n1 0 0\n"), "2 rows of 3");
    assert_fails(load_bytes("0,1,0,0,1\n".repeat(4) + "1,n/a,0,0,0\n"), "row 5: `n/a` in a matrix");
}

#[test]
fn rows_of_neighbours_are_read_or_named() {
    let names = "_N 4 [\"1\", \"2\", \"3\", \"4\"]";
    assert_shows(
        load_bytes("% a path\n4 2\n2\n1 4\n\n2\n"),
        &[names, "(_N, _E, _N) [(0, 1), (1, 0), (1, 3), (3, 1)]"],
    );
    assert_shows(
        load_bytes("2 1 011\n7 2 5\n8 1 5\n"),
        &[
            "_N 2 [\"1\", \"2\"] weight=i64[2, 1][7.0, 8.0]",
            "(_N, _E, _N) [(0, 1), (1, 0)] weight=i64[2][5.0, 5.0]",
        ],
    );
    assert_eq!(load_bytes("3 2\r2\r1 3\r2\r").unwrap().graphs[0].num_edges(), 4);
    assert_fails(load_as(TextFormat::Metis, "3 1\n2\n3\n\n"), "at both their ends");
    let want = [names, "(_N, _E, _N) [(0, 1), (0, 2), (1, 0), (1, 2), (1, 3), (2, 3)]"];
    for lists in ["1 2 3\n2 1 3 4\n3 4\n4\n", "1: 2, 3\n2: 1, 3, 4\n3: 4\n4:\n"] {
        assert_fails(load_bytes(lists), "--format adjacency-list");
        assert_shows(load_as(TextFormat::AdjacencyList, lists), &want);
    }
}

#[test]
fn a_row_number_is_no_end() {
    for (text, ends, first) in [
        ("edge_id,user_id,item_id\n7,5,6\n3,6,5\n", "`user_id` and `item_id`", (0, 1)),
        ("payment,payer,payee\n1,b,a\n2,a,b\n3,a,b\n", "`payer` and `payee`", (1, 0)),
        ("child,parent,depth\n1,0,1\n2,0,1\n3,1,2\n", "`child` and `parent`", (1, 0)),
    ] {
        let dataset = load_bytes(text).unwrap();
        assert_warns(&dataset.warnings, ends);
        assert_eq!(edges(&dataset.graphs[0])[0], first, "{text}");
    }
}

#[test]
fn no_row_and_no_part_of_an_id_vanishes() {
    let text = "src,dst\na,Room # 1\na,Room # 2\n#2024,a\n%20x,a\n# so,far\n";
    let dataset = load_bytes(text).unwrap();
    assert_warns(&dataset.warnings, "row 6: this was skipped as a comment");
    assert_warns(&dataset.warnings, "`Room # 1` was read as one id");
    let names = |dataset: Result<Dataset>| {
        dataset.unwrap().graphs[0].nodes("_N").unwrap().row_names().unwrap().join("|")
    };
    assert_eq!(names(Ok(dataset)), "#2024|%20x|Room # 1|Room # 2|a");
    let with = |marker| load_with(&Loader::new().comment(marker).unwrap(), text);
    assert_eq!(names(with(Some('#'))), "%20x|Room|a");
    assert_eq!(names(with(None)), "# so|#2024|%20x|Room # 1|Room # 2|a|far");
    let times = load_bytes("src,dst,time\n0,1,1700000001\n1,2,\n2,0,1700000060\n").unwrap();
    assert_warns(&times.warnings, "1700000001 and 1700000060 are one number");
}

#[test]
fn settings_settle_what_is_in_doubt() -> Result<()> {
    let pair = ["_N 2 [\"5\", \"6\"]", "(_N, _E, _N) [(0, 1)]"];
    assert_shows(load_with(&Loader::new().header(true), "0,1\n5,6\n"), &pair);
    assert_shows(load_bytes(",0,1\n0,5,6\n"), &pair);
    assert_shows(load_with(&Loader::new().separator(':')?, "5:6\n"), &pair);
    assert_shows(load_with(&Loader::new().comment(Some('!'))?, "! 1 2\n5 6 ! 7\n"), &pair);
    assert_eq!(load_bytes("0,1\na,b\nb,c\n")?.graphs[0].num_edges(), 2);
    assert_eq!(
        load_with(&Loader::new().header(false), "from,to\nto,be\n")?.graphs[0].num_edges(),
        2
    );
    let russian =
        load_with(&Loader::new().encoding("windows-1251")?, gzip(b"src,dst\n\xe0,\xe1\n"));
    assert_shows(russian, &["_N 2 [\"а\", \"б\"]", pair[1]]);
    assert_fails(
        load_with(&Loader::new().encoding("utf-8")?, b"a,\xe1\n"),
        "UTF-8 text is cut or damaged",
    );
    assert_fails(Loader::new().encoding("klingon"), "klingon");
    assert_fails(Loader::new().separator('é'), "ASCII");
    Ok(())
}

#[cfg(feature = "graphml")]
#[test]
fn graphml_has_its_directions_and_its_numbers() {
    let load = |body: &str| {
        load_bytes(format!(
            r#"<?xml version="1.0"?><graphml><key id="k" for="node" attr.name="Size"><default>7</default></key>
               <key id="w" for="edge" attr.name="weight"/><key id="t" for="node" attr.name="title"/>
               <graph edgedefault="undirected">{body}</graph></graphml>"#
        ))
    };
    let dataset = load(
        r#"<node id="b&amp;c"><data key="k">1</data><data key="t">x</data></node><node id="a"/><node id="z"/>
           <edge source="a" target="b&amp;c"><data key="w">0.5</data></edge>
           <edge source="z" target="a" directed="true"><data key="w">2</data></edge>"#,
    );
    assert_warns(&dataset.as_ref().unwrap().warnings, "`title` does not hold numbers");
    assert_shows(
        dataset,
        &[
            "_N 3 [\"a\", \"b&c\", \"z\"] size=i64[3][7.0, 1.0, 7.0]",
            "(_N, _E, _N) [(0, 1), (1, 0), (2, 0)] weight=f32[3][0.5, 0.5, 2.0]",
        ],
    );
    assert_fails(
        load(r#"<node id="a"/><edge source="a" target="b"/>"#),
        "row 3: the edge names a node",
    );
    assert_fails(load(r#"<node id="a"><graph/></node>"#), "nested");
    assert_fails(load_bytes("<graphml><graph><node id='a'/>"), "cut");
}
