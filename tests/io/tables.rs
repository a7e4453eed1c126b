//! A user's own tables of nodes, edges and graphs.

use std::path::Path;

use fusegraph::Result;
use fusegraph::io::{self, Dataset, Tables};

use crate::common::assert_fails;
use crate::support::*;

/// Writes the files, and loads the tables that `choose` makes of their folder.
fn load(files: &[(&str, &[u8])], choose: impl FnOnce(&Path) -> Tables) -> Result<Dataset> {
    let folder = scratch();
    files
        .iter()
        .for_each(|(name, content)| std::fs::write(folder.path().join(name), content).unwrap());
    choose(folder.path()).load()
}

fn pair(nodes: impl AsRef<[u8]>, edges: impl AsRef<[u8]>) -> Result<Dataset> {
    let files = [("accounts.csv", nodes.as_ref()), ("payments.csv", edges.as_ref())];
    load(&files, |at| Tables::new().nodes(at.join("accounts.csv")).edges(at.join("payments.csv")))
}

const ACCOUNTS: &str = "balance,account_id,country,opened\n-1.5,bo,SE,1970-01-02\n2,ann,DK,1970-01-03\n7,cy,SE,1970-01-01\n";
const PAYMENTS: &str = "payment_id,to_account,from_account,amount\n1,bo,ann,0.5\n2,ann,bo,4\n";

#[test]
fn columns_are_found_by_name_and_read_by_content() {
    let dataset = pair(ACCOUNTS, PAYMENTS);
    assert_eq!(dataset.as_ref().unwrap().node_categories("_N", "country").unwrap(), ["DK", "SE"]);
    assert_shows(
        dataset,
        &[
            r#"_N 3 ["ann", "bo", "cy"] balance=f32[3][2.0, -1.5, 7.0] country=i64[3][0.0, 1.0, 1.0] opened=f64[3][172800.0, 86400.0, 0.0]"#,
            "(_N, _E, _N) [(0, 1), (1, 0)] amount=f32[2][0.5, 4.0]",
        ],
    );
}

#[test]
fn tables_survive_being_saved_as_people_save_them() {
    let want = show(&pair(ACCOUNTS, PAYMENTS).unwrap());
    for (name, nodes) in variants(ACCOUNTS).into_iter().filter(|own| own.0 != "a typographic minus")
    {
        assert_eq!(show(&pair(nodes, PAYMENTS).unwrap()), want, "nodes with {name}");
    }
    for (name, edges) in variants(PAYMENTS) {
        assert_eq!(show(&pair(ACCOUNTS, edges).unwrap()), want, "edges with {name}");
    }
    let european = ACCOUNTS
        .replace(',', ";")
        .replace("-1.5", "-1,5")
        .replace("1970-01-02", "02.01.1970")
        .replace("1970-01-03", "03.01.1970")
        .replace("1970-01-01", "01.01.1970");
    assert_eq!(show(&pair(european, PAYMENTS).unwrap()), want);
}

#[test]
fn the_decimal_sign_of_one_column_holds_for_all() {
    let load = |rows: &str| pair(format!("id;area;rent\n{rows}\n"), "src,dst\n1,2\n").unwrap();
    for (marked, plain) in [
        ("1;12,5;1.042\n2;4;935", "1;12.5;1042\n2;4;935"),
        ("1;12,5;1.000\n2;NA;2.000", "1;12.5;1000\n2;;2000"),
        ("1;1.234,5;1,250\n2;1.234.567;3", "1;1234.5;1.25\n2;1234567;3"),
        ("1;1,213.61;3,683\n2;4;935", "1;1213.61;3683\n2;4;935"),
        ("1;12,5;0.125\n2;4;1.042", "1;12.5;0.125\n2;4;1.042"),
    ] {
        assert_eq!(show(&load(marked)), show(&load(plain)), "{marked}");
    }
    assert_warns(&load("1;1,5;1.042\n2;4;935").warnings, "`1.042` was read with a point between");
    assert_warns(&load("1;12;1.042\n2;4;935").warnings, "`1.042` was read with a decimal point");
    assert_warns(
        &load("1;12;1.042 €\n2;4;935 €").warnings,
        "`1.042 €` was read with a decimal point",
    );
}

#[test]
fn a_column_may_have_a_unit_and_marks_between_thousands() {
    let load = |rows: &str| show(&pair(format!("id;x\n1;{rows}\n"), "src,dst\n1,2\n").unwrap());
    for (dressed, plain) in [
        ("$4.45\n2;-$3\n3;NA", "4.45\n2;-3\n3;"),
        ("£1,200.50\n2;£3,000", "1200.5\n2;3000"),
        ("1,200\n2;2,000,000", "1200\n2;2000000"),
        ("1.042 €\n2;-12,5 €", "1042\n2;-12.5"),
        ("1\u{a0}213,61\n2;7", "1213.61\n2;7"),
        ("1'213\n2;7", "1213\n2;7"),
        ("12%\n2;7.5 %", "0.12\n2;0.075"),
    ] {
        assert_eq!(load(dressed), load(plain), "{dressed}");
    }
}

#[test]
fn dates_may_have_short_years() {
    let load = |rows: &str| show(&pair(format!("id,x\n1,{rows}\n"), "src,dst\n1,2\n").unwrap());
    for rows in ["09/21/23\n2,01/02/24", "21-Sep-23\n2,2-Jan-24"] {
        assert_eq!(load(rows), load("2023-09-21\n2,2024-01-02"), "{rows}");
    }
}

#[test]
fn faults_name_the_file_the_row_and_the_column() {
    let unknown = pair(ACCOUNTS, PAYMENTS.replace("2,ann", "2,eve"));
    assert_fails(unknown, "payments.csv: row 3, column `to_account`: `eve` is not among the nodes");
    let repeated = pair(ACCOUNTS.replace("cy", "bo"), PAYMENTS);
    assert_fails(
        repeated,
        "accounts.csv: row 4, column `account_id`: `bo` is the id of an earlier row too",
    );
    let files = [("a.csv", ACCOUNTS.as_bytes())];
    assert_fails(
        load(&files, |at| Tables::new().nodes(at.join("a.csv")).id_column("iban")),
        "a.csv: row 1: there is no column `iban`",
    );
    assert_fails(pair("id,x,x\n1,2,3\n", "src,dst\n"), "two columns are named `x`");
    assert_fails(Tables::new().load(), "no table");
}

#[test]
fn doubtful_cells_are_told_and_never_guessed() {
    for (column, cause) in [
        ("01/02/2024\n2,03/04/2024", "may start with the day or the month"),
        ("21/09/23\n2,22/09/23", "may start or end with the year"),
        ("\"$1,200\"\n2,30", "is not a plain number"),
        ("\"$1,200\"\n2,$30", "is not a plain number"),
        ("$4.45\n2,€30", "is not a plain number"),
        ("12%\n2,0.5", "is not a plain number"),
        ("\"[1, 2]\"\n2,[3]", "is not a list of the length of those above"),
    ] {
        let dataset = pair(format!("id,x\n1,{column}\n"), "src,dst\n1,2\n").unwrap();
        assert_warns(&dataset.warnings, cause);
        assert!(dataset.node_categories("_N", "x").is_some());
    }
}

#[test]
fn guesses_about_rows_and_columns_are_told() {
    let dataset = pair("vip,client_id\nno,a\nno,b\n,Total\n", "src,dst\na,b\n").unwrap();
    assert_warns(&dataset.warnings, "column 2 (`client_id`) is taken as the id");
    assert_warns(&dataset.warnings, "row 4, column `client_id`: `Total` was read as a node");
    let edge_list = load_bytes("src,dst,amount\n0,1,\"1,234.5\"\n").unwrap();
    assert_warns(&edge_list.warnings, "`1,234.5` was read as a vector");
}

#[test]
fn a_graph_with_billions_of_nodes_refuses_lists_of_them() -> Result<()> {
    let ends = [0i64, 1, 2, 1, 2, 4_000_000_000].map(i64::to_le_bytes).concat();
    let (graph, cpu) =
        (&load_bytes(npy("<i8", "(2, 3)", &ends))?.graphs[0], fusegraph::Device::cpu());
    cpu.set_memory_limit(Some("768MiB".parse()?));
    assert_fails(graph.sole_relation()?.degrees(fusegraph::End::Dst, &cpu), "budget");
    assert_fails(graph.to_homogeneous(), "budget");
    let sampler = fusegraph::sample::NeighborSampler::new(graph, &[2]);
    assert_fails(sampler.sample(&[("_N", &fusegraph::Ids::new(&[1])?)], 0), "budget");
    Ok(())
}

#[test]
fn files_of_one_type_are_joined_and_edges_find_their_types() {
    let files: [(&str, &[u8]); 4] = [
        ("old.csv", b"id,year,genre\nm1,1990,drama\n"),
        ("new.csv", &gzip("id,year\nm2,2020\n")),
        ("people.csv", b"id\np1\np2\n"),
        ("likes.csv", b"source,target\np1,m2\np2,p1\n"),
    ];
    let tables = |at: &Path| {
        let movies = Tables::new()
            .typed_nodes("movie", at.join("old.csv"))
            .typed_nodes("movie", at.join("new.csv"));
        movies
            .typed_nodes("person", at.join("people.csv"))
            .named_edges("likes", at.join("likes.csv"))
    };
    assert_shows(
        load(&files, tables).and_then(Dataset::undirected),
        &[
            r#"movie 2 ["m1", "m2"] genre=i64[2][0.0, -1.0] year=i64[2][1990.0, 2020.0]"#,
            r#"person 2 ["p1", "p2"]"#,
            "(person, likes, movie) [(0, 1)]",
            "(person, likes, person) [(1, 0), (0, 1)]",
            "(movie, rev_likes, person) [(1, 0)]",
        ],
    );
}

#[test]
fn ids_that_two_types_share_need_the_types_stated() {
    let files: [(&str, &[u8]); 3] =
        [("a.csv", b"id\n0\n1\n"), ("b.csv", b"id\n0\n1\n2\n"), ("e.csv", b"src,dst\n1,2\n")];
    let nodes = |at: &Path| {
        Tables::new().typed_nodes("user", at.join("a.csv")).typed_nodes("item", at.join("b.csv"))
    };
    assert_fails(
        load(&files, |at| nodes(at).edges(at.join("e.csv"))),
        "row 2, column `src`: `1` is an id of both `user` and `item`",
    );
    let typed =
        load(&files, |at| nodes(at).typed_edges(("user", "buys", "item"), at.join("e.csv")));
    assert_shows(typed, &["user 2", "item 3", "(user, buys, item) [(1, 2)]"]);
}

#[test]
fn a_table_of_graphs_makes_a_graph_of_each_row() {
    let files = |bonds: &'static [u8]| -> [(&str, &[u8]); 3] {
        [
            ("graphs.csv", b"molecule,gap\nb,2.5\na,1.5\n"),
            ("nodes.csv", b"molecule,id,mass\nb,0,16\na,0,12\na,1,1\n"),
            ("edges.csv", bonds),
        ]
    };
    assert_shows(
        load(&files(b"molecule,source,target\na,1,0\n"), |at| Tables::new().folder(at)),
        &[
            "_N 2 mass=i64[2][12.0, 1.0]",
            "(_N, _E, _N) [(1, 0)]",
            "_N 1 mass=i64[1][16.0]",
            "(_N, _E, _N) []",
            r#"graphs ["a", "b"]"#,
            "gap=f32[2][1.5, 2.5]",
        ],
    );
    assert_fails(
        load(&files(b"molecule,source,target\nb,1,0\n"), |at| Tables::new().folder(at)),
        "edges.csv: row 2, column `source`: `1` is not among the nodes",
    );
    assert_fails(
        load(&files(b"molecule,source,target\nc,1,0\n"), |at| Tables::new().folder(at)),
        "`c` is not among the graphs",
    );
}

#[test]
fn undirected_adds_only_what_is_missing() -> Result<()> {
    let once = load_bytes("0 1\n1 0\n1 2\n2 2\n")?.undirected()?;
    assert_eq!(edges(&once.graphs[0]), [(0, 1), (1, 0), (1, 2), (2, 2), (2, 1)]);
    assert_eq!(io::cora()?.undirected()?.graphs[0].num_edges(), 10_556);
    Ok(())
}

#[test]
#[ignore = "needs ../shared"]
fn shared_tables_give_their_counts() -> Result<()> {
    let at = |name: &str| crate::common::shared_path("datasets").join(name);
    let qm9 =
        Tables::new().nodes(at("qm9-tables/atoms.csv.gz")).edges(at("qm9-tables/bonds.csv.gz"));
    let graphs = qm9.graph_table(at("qm9-tables/molecules.csv.gz")).load()?.graphs;
    let total =
        |count: fn(&fusegraph::HeteroGraph) -> usize| graphs.iter().map(count).sum::<usize>();
    assert_eq!(
        [graphs.len(), total(|own| own.num_nodes()), total(|own| own.num_edges())],
        [5000, 90_169, 93_342]
    );
    let words = &io::load(at("wn18rr"))?.graphs[0];
    assert_eq!(
        [words.num_nodes(), words.relations().len(), words.num_edges()],
        [40_943, 11, 93_003]
    );
    Ok(())
}
