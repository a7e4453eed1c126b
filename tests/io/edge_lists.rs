//! Plain edge lists.

use std::fmt::Write;

use crate::common::{assert_fails, values};
use crate::support::*;

const CLEAN: &str = "src,dst,weight,train_mask\n0,1,0.5,True\n2,0,-3,False\n1,2,4,True\n";

#[test]
fn every_way_to_save_a_list_gives_the_same_graph() {
    let want = "_N 3\n(_N, _E, _N) [(0, 1), (2, 0), (1, 2)] train_mask=bool[3][1.0, 0.0, 1.0] \
                weight=f32[3][0.5, -3.0, 4.0]\n";
    assert_eq!(show(&load_bytes(CLEAN).unwrap()), want);
    for (name, content) in variants(CLEAN) {
        assert_eq!(show(&load_bytes(content).expect(name)), want, "{name}");
    }
}

#[test]
fn headers_and_comments_are_optional() {
    for text in [
        "0 1\n2 0\n",
        "# Nodes: 3\n# FromNodeId\tToNodeId\n0\t1\n#5\t5\n2\t0\n",
        "% KONECT\n0  1 # first\n 2\t0\n",
        "citing,cited\n0,1\n2,0\n",
        "Target,Source\n1,0\n0,2\n",
        "# dst src\n1 0\n0 2\n",
        ",a,b\n0,0,1\n1,2,0\n",
        "0.000000000000000000e+00 1.0\n2.0 0.0\n",
    ] {
        let dataset = load_bytes(text).expect(text);
        assert_eq!(show(&dataset), "_N 3\n(_N, _E, _N) [(0, 1), (2, 0)]\n", "{text}");
        assert_eq!(dataset.warnings, [""; 0], "{text}");
    }
}

#[test]
fn ids_are_numbered_in_order_and_kept() {
    for (text, names, want) in [
        (&b"10 -2\n9 10\n"[..], &["-2", "9", "10"][..], [(2, 0), (1, 2)]),
        (b"007,1\n1,010\n", &["1", "007", "010"], [(1, 0), (0, 2)]),
        (
            b"from,to\nNew York,\"a, \"\"b\"\"\"\n#tag,New York\n",
            &["#tag", "New York", "a, \"b\""],
            [(1, 2), (0, 1)],
        ),
        (b"u v\nv u\n", &["u", "v"], [(0, 1), (1, 0)]),
        (b"src;dst\nZo\xeb;\x80\nA;Zo\xeb\n", &["A", "Zoë", "€"], [(1, 2), (0, 1)]),
        (b"1 99999999999999999999\n2 1\n", &["1", "2", "99999999999999999999"], [(0, 2), (1, 0)]),
    ] {
        let graph = &load_bytes(text).unwrap().graphs[0];
        assert_eq!(graph.nodes("_N").unwrap().row_names().unwrap(), names);
        assert_eq!(edges(graph), want);
    }
}

#[test]
fn a_doubtful_cell_is_named() {
    for (text, cause) in [
        (
            "src;dst;w\n0;1;0,5\n1;0;1,5\n",
            "row 2, column `w`: `0,5` may be a number with a decimal",
        ),
        ("0 1 0,5\n1 0 1,5\n", "row 1, column `weight`: `0,5` may be"),
        ("src,dst,w\n0,1,2\n\n1,0,\"1,234\"\n", "row 4, column `w`: `1,234` is a vector"),
        ("src,dst,w\n0,1,2\n1,0,(3)\n", "row 3, column `w`: `(3)` may be a negative"),
        ("0;1\n1.000;2\n2;0\n", "row 2, column 1: `1.000` is not a whole number"),
        ("#REF!\t1\n1\t2\n2\t0\n", "row 1, column 1: `#REF!`"),
        ("0,1\r\n1,2\r\nTotal,3\r\n", "row 3, column 1: `Total`"),
        ("target,weight\na,0.5\nb,1.5\n", "`0.5` is a fraction"),
        ("0,1\n1,2\n2\n", "row 3: the table has 2 columns, but this row has 1"),
        ("0,1\n1,2\n1,2,3\n0,2\n0,0\n", "row 3: the table has 2 columns, but this row has 3"),
        ("a,b\n1,2\n\"2,3\n", "row 3: a quote is never closed"),
        ("src,dst,ok\n0,1,True\n1,0,\n", "row 3, column `ok`: an empty cell"),
        ("src,dst,w,W\n0,1,1,2\n", "two columns are named `W`"),
        ("# nothing\n", "empty"),
    ] {
        assert_fails(load_bytes(text), cause);
    }
}

#[test]
fn what_is_assumed_or_left_out_is_told() {
    for (text, about) in [
        ("My graph\n0,1\n1,2\n", "row 1: `My graph` was skipped"),
        ("src,dst,note\n0,1,hello\n", "`note` holds text"),
        ("user,item\nann,tea\nbob,tea\n", "if this row is a header"),
        ("src,dst\nBob,Ann\nAnn,BOB\n", "`BOB` and `Bob` look alike"),
        ("src,dst\nZoé,Ann\nAnn,Zoe\u{301}\n", "look alike"),
    ] {
        assert_warns(&load_bytes(text).unwrap().warnings, about);
    }
}

/// Several megabytes, so that threads share the work.
#[test]
fn a_long_list_is_read_like_a_short_one() {
    const ROWS: usize = 150_000;
    for separator in ["_", "\n"] {
        let mut text = String::from("src,dst,weight\n");
        for row in 0..ROWS {
            let weight = if row + 1 == ROWS { 0.5 } else { row as f64 };
            writeln!(text, "\"n{separator}{}\",\"n{separator}{}\",{weight}", row % 7, row % 5)
                .unwrap();
        }
        let graph = &load_bytes(&text).unwrap().graphs[0];
        assert!(edges(graph).into_iter().eq((0..ROWS).map(|row| (row % 7, row % 5))));
        let weights = values(graph.edges("_E").unwrap().get("weight").unwrap());
        assert!(weights.into_iter().eq((0..ROWS - 1).map(|row| row as f64).chain([0.5])));
        let line = text.lines().count() + 1;
        assert_fails(
            load_bytes(text + "a,b,oops\n"),
            &format!("row {line}, column `weight`: `oops`"),
        );
    }
}
