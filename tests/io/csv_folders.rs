//! The folders of `CSVDataset`, read and written.

use fusegraph::io::{self, Dataset};
use fusegraph::{Device, HeteroGraph, Rng, Tensor};

use crate::common::assert_fails;
use crate::support::*;

fn round_trip(dataset: &Dataset) -> (Dataset, Vec<String>, tempfile::TempDir) {
    let folder = scratch();
    let warnings = io::save_csv(folder.path(), dataset).unwrap().warnings;
    (io::load(folder.path()).unwrap(), warnings, folder)
}

#[test]
fn graphs_come_in_the_order_of_the_graph_file_with_their_ids() {
    assert_shows(
        load_folder(&seed_folder("csv")),
        &[
            r#"word 2 ["a", "b"] feat=f32[2, 2][3.0, 4.0, 1.5, 2.0] train_mask=bool[2][0.0, 1.0]"#,
            "(word, next, word) [(1, 0)] weight=f32[1][1.5]",
            r#"word 1 ["c"] feat=f32[1, 2][5.0, 6.0] train_mask=bool[1][1.0]"#,
            "(word, next, word) [(0, 0)] weight=f32[1][0.5]",
            r#"graphs ["7", "2"]"#,
            "label=i64[2, 1][1.0, 0.0]",
        ],
    );
}

#[test]
fn every_way_to_save_a_table_gives_the_same_graphs() {
    for (file, table) in [
        ("nodes.csv", "graph_id,node_id,size,train_mask\n7,b,-1.5,True\n7,a,3,False\n2,c,5,True\n"),
        ("edges.csv", "graph_id,src_id,dst_id,val_mask\n2,c,c,True\n7,b,a,False\n"),
        ("graphs.csv", "graph_id,label\n7,-1\n2,0\n"),
    ] {
        let want = show(&load_folder(&changed("csv", file, table)).unwrap());
        for (name, content) in variants(table) {
            assert_eq!(
                show(&load_folder(&changed("csv", file, content)).expect(name)),
                want,
                "{file}: {name}"
            );
        }
    }
}

#[test]
fn every_way_to_save_the_settings_gives_the_same_graphs() {
    let files = seed_folder("csv");
    let (want, meta) = (show(&load_folder(&files).unwrap()), str::from_utf8(&files[0].1).unwrap());
    for meta in [
        format!("\u{feff}---\n{meta}"),
        format!("```yaml\n{meta}```\n"),
        format!("version: 1.0.0\nseparator: ';'\nauthor: me\n{meta}"),
        meta.replace('\n', "  # note\r\n"),
        meta.replace(": ", ":\u{a0}"),
        meta.replace("file_name", "File_Name").replace("nodes.csv", "./Nodes.CSV"),
    ] {
        assert_eq!(show(&load_folder(&changed("csv", "meta.yaml", &meta)).expect(&meta)), want);
    }
    let packed = files.iter().map(|(name, content)| (format!("{name}.gz"), gzip(content)));
    assert_eq!(show(&load_folder(&packed.collect()).unwrap()), want);
    assert_eq!(show(&load_bytes(zip("toy/", &files)).unwrap()), want);
}

#[test]
fn a_fault_is_named_by_file_row_and_column() {
    let nodes = "graph_id,node_id,feat\n7,a,1\n2,c,2\n";
    for (file, content, cause) in [
        (
            "edges.csv",
            "graph_id,src_id,dst_id\n7,a,b\n7,a,z\n",
            "edges.csv: row 3, column `dst_id`: `z` is not",
        ),
        (
            "edges.csv",
            "graph_id,src_id,dst_id\n7,c,b\n",
            "row 2, column `src_id`: `c` is not the id of a `word` node in",
        ),
        (
            "edges.csv",
            "graph_id,src_id,dst_id\n3,a,b\n",
            "column `graph_id`: `3` is not the id of a graph",
        ),
        ("edges.csv", "src_id,dst_id\na,b\n", "the column of graph ids is missing"),
        (
            "edges.csv",
            "graph_id,src_id,to\n",
            "no column is named `dst_id`; the header has: graph_id, src_id, to",
        ),
        (
            "nodes.csv",
            &format!("{nodes}7,b,red\n"),
            "nodes.csv: row 4, column `feat`: `red` is not a number",
        ),
        (
            "nodes.csv",
            &format!("{nodes}7,a,3\n"),
            "row 4, column `node_id`: `a` is the id of an earlier",
        ),
        (
            "nodes.csv",
            "node_id,feat\na,\"1, 2\"\nb,\"1, 2, 3\"\n",
            "row 3, column `feat`: `1, 2, 3` is a vector of shape [3]",
        ),
        ("nodes.csv", "node_id,feat\na,\"[[1], [2, 3]]\"\n", "rows of different lengths"),
        (
            "nodes.csv",
            "version https://git-lfs.github.com/spec/v1\n",
            "nodes.csv: this is a Git LFS pointer",
        ),
        ("graphs.csv", "graph_id\n7\n2\n7\n", "graphs.csv: row 4, column `graph_id`"),
        (
            "meta.yaml",
            "node_data: [{file_name: gone.csv}]\nedge_data: []\n",
            "`gone.csv` is missing",
        ),
        (
            "meta.yaml",
            "node_data: [{ntype: a}]\n",
            "`node_data[0]`: the key `file_name` is missing",
        ),
        ("meta.yaml", "version: 2.0.0\n", "version `2.0.0`"),
        ("meta.yaml", "a:\n\tb: 1\n", "line 2"),
    ] {
        assert_fails(load_folder(&changed("csv", file, content)), cause);
    }
}

#[test]
fn graphs_may_have_no_edges() {
    let dataset = load_folder(&changed("csv", "edges.csv", "graph_id,src_id,dst_id\n")).unwrap();
    let sizes: Vec<_> = dataset.graphs.iter().map(|it| (it.num_nodes(), it.num_edges())).collect();
    assert_eq!(sizes, [(2, 0), (1, 0)]);
}

#[test]
fn text_stays_text() {
    for names in [
        &[" pad ", "\"q\", x", "'tis", "+1", "=1+1", "@SUM(A1)", "line\nbreak", "é"][..],
        &["1", "10", "2", "NA", "True"],
        &["#a", "```", "b c"],
        &["-5", "007", "12"],
    ] {
        let (kind, ids): (_, Vec<usize>) = ("no: [\u{85}\"", (0..names.len()).collect());
        let builder = HeteroGraph::builder().nodes(kind, ids.len());
        let mut graph = builder.edges((kind, "../null", kind), &ids, &ids).build().unwrap();
        let mut nodes = graph.nodes_mut(kind).unwrap();
        nodes.set_row_names(Some(names.iter().map(|name| name.to_string()).collect())).unwrap();
        for name in ["=HYPERLINK()", "node_id", "Graph ID", "a,\"b\""] {
            nodes.insert(name, Tensor::randn(&[ids.len()], 1, &Device::cpu()).unwrap()).unwrap();
        }
        let dataset = Dataset::new(vec![graph]);
        let (read, _, folder) = round_trip(&dataset);
        assert_eq!(show(&read), show(&dataset));
        for file in ["nodes.csv", "edges.csv"] {
            let mut reader = csv::ReaderBuilder::new()
                .has_headers(false)
                .from_path(folder.path().join(file))
                .unwrap();
            for cell in reader
                .records()
                .flat_map(|row| row.unwrap().iter().map(String::from).collect::<Vec<_>>())
            {
                assert!(
                    !cell.starts_with(['=', '+', '-', '@']) || cell.parse::<f64>().is_ok(),
                    "{cell}"
                );
            }
        }
    }
}

#[test]
fn every_f32_survives() {
    let mut rng = Rng::new(1);
    let mut values: Vec<f32> = (0..5994).map(|_| f32::from_bits(rng.bits() as u32)).collect();
    values.extend([f32::INFINITY, f32::NEG_INFINITY, f32::NAN, -0.0, 7.038531e-26, 1.0]);
    for shape in [&[6000][..], &[6000, 1], &[1000, 3, 2]] {
        let mut graph = HeteroGraph::homogeneous(shape[0], &[0], &[1]).unwrap();
        let tensor = Tensor::from_vec(values.clone(), shape, &Device::cpu()).unwrap();
        graph.nodes_mut("_N").unwrap().insert("x", tensor).unwrap();
        let dataset = Dataset::new(vec![graph]);
        assert!(show(&round_trip(&dataset).0) == show(&dataset), "{shape:?}");
    }
}

#[test]
fn what_does_not_fit_is_dropped_with_a_warning() {
    let mut dataset = load_folder(&seed_folder("csv")).unwrap();
    let mut nodes = dataset.graphs[0].nodes_mut("word").unwrap();
    nodes.set_row_names(Some(vec!["z".into(), "y".into()])).unwrap();
    nodes.remove("feat");
    dataset.labels.insert("odd".into(), Tensor::randn(&[5], 0, &Device::cpu()).unwrap());
    let (read, warnings, _) = round_trip(&dataset);
    for about in ["`word` loses its node ids", "`feat` is dropped", "`odd` is dropped"] {
        assert_warns(&warnings, about);
    }
    assert_eq!(read.graphs.iter().map(edges).collect::<Vec<_>>(), [[(1, 0)], [(0, 0)]]);
}
