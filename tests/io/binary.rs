//! DGL's, NumPy's and PyTorch's files, safetensors, and files of the wrong kind.

use std::collections::BTreeMap;
use std::fs;

use fusegraph::io::{self, Dataset};
use fusegraph::{DType, Device, HeteroGraph, Tensor};

use crate::common::{assert_fails, values};
use crate::support::*;

fn saved(dataset: &Dataset) -> Vec<u8> {
    with_file("", |path| io::save_dgl(&path, dataset).map(|_| fs::read(path).unwrap())).unwrap()
}

fn replaced(bytes: &[u8], old: &[u8], new: &[u8]) -> Vec<u8> {
    let at = memchr::memmem::find(bytes, old).unwrap();
    [&bytes[..at], new, &bytes[at + old.len()..]].concat()
}

#[test]
fn the_built_in_cora_is_as_described() {
    let graph = &io::cora().unwrap().graphs[0];
    let mut pairs = edges(graph);
    pairs.dedup();
    assert_eq!((graph.num_nodes(), pairs.len()), (2708, 10556));
    assert!(pairs.iter().all(|&(u, v)| u != v && pairs.binary_search(&(v, u)).is_ok()));
    let field = |name| values(graph.nodes("_N").unwrap().get(name).unwrap());
    assert!(field("feat").chunks(1433).all(|row| (row.iter().sum::<f64>() - 1.0).abs() < 1e-6));
    let [train, val, test] = ["train_mask", "val_mask", "test_mask"].map(field);
    assert_eq!([&val, &test].map(|mask| mask.iter().sum::<f64>()), [500.0, 1000.0]);
    assert!((0..2708).all(|node| train[node] + val[node] + test[node] <= 1.0));
    let mut per_class = [0.0; 7];
    field("label").iter().zip(train).for_each(|(&class, bit)| per_class[class as usize] += bit);
    assert_eq!(per_class, [20.0; 7]);
}

#[test]
fn a_subset_does_not_read_the_other_graphs() {
    let graphs =
        [3, 1000, 5].map(|nodes| HeteroGraph::homogeneous(nodes, &[nodes - 1], &[0]).unwrap());
    let mut dataset = Dataset::new(graphs.into());
    dataset
        .labels
        .insert("labels".into(), Tensor::from_vec(vec![7i64, 8, 9], &[3], &Device::cpu()).unwrap());
    let damaged = replaced(&saved(&dataset), &999u64.to_le_bytes(), &1000u64.to_le_bytes());
    assert_fails(load_bytes(&damaged), "graph 1: in relation (_N, _E, _N), edge 0 has source 1000");
    assert_shows(
        with_file(&damaged, |path| io::load_subset(path, &[2, 0])),
        &[
            "_N 5",
            "(_N, _E, _N) [(4, 0)]",
            "_N 3",
            "(_N, _E, _N) [(2, 0)]",
            "labels=i64[2][9.0, 7.0]",
        ],
    );
    assert_fails(with_file(&damaged, |path| io::load_subset(path, &[3])), "there is no graph 3");
}

#[test]
fn impossible_numbers_are_refused() {
    let mut graph = HeteroGraph::homogeneous(1000, &[999], &[0]).unwrap();
    graph
        .nodes_mut("_N")
        .unwrap()
        .insert("feat", Tensor::zeros(&[1000, 77], DType::U8, &Device::cpu()).unwrap())
        .unwrap();
    let bytes = saved(&Dataset::new(vec![graph]));
    let with =
        |old: i64, new: i64| load_bytes(replaced(&bytes, &old.to_le_bytes(), &new.to_le_bytes()));
    assert_fails(with(999, -1), "hold -1 at position 0");
    assert_fails(with(999, 1 << 32), "hold 4294967296");
    assert_fails(with(77, 1 << 40), "are not u8 values of shape");
    assert_fails(with(77_000, 1 << 40), "needs 1099511627776 bytes");
    assert_fails(with(1000, 1 << 40), "does not fit its node types");
    let long_name = replaced(&bytes, b"\x04\0\0\0\0\0\0\0feat", b"\0\xca\x9a\x3b\0\0\0\0feat");
    assert_fails(load_bytes(long_name), "a name needs 1000000000 bytes");
    assert_fails(load_bytes(npy("<i8", "(2, 9223372036854775807)", &[])), "cut or damaged");
}

#[test]
fn a_cut_graph_file_names_the_offset() {
    let folder = scratch();
    let path = folder.path().join("cora.bin");
    _ = io::save_dgl(&path, &io::cora().unwrap()).unwrap();
    assert_fails(load_bytes(&std::fs::read(path).unwrap()[..9000]), "ends at byte 9000");
}

#[test]
fn a_file_cut_anywhere_is_refused() {
    let graphs = fs::read(case_file("hetero_int32_csr.bin")).unwrap();
    let seed = |name| fs::read(in_tests("fuzz/seeds/binary").join(name)).unwrap();
    let tensors = fs::read(case_file("tensors_dtypes.bin")).unwrap();
    for bytes in [
        gzip(&graphs),
        graphs,
        tensors,
        seed("graph.npz"),
        seed("edges.npy"),
        seed("checkpoint.pt"),
        seed("old_checkpoint.pt"),
    ] {
        for len in (0..bytes.len()).filter(|len| len % 13 == 0 || len + 40 > bytes.len()) {
            let refused = |path| io::load(&path).is_err() && io::load_tensors(&path).is_err();
            assert!(with_file(&bytes[..len], refused), "{len} of {} bytes", bytes.len());
        }
    }
}

#[test]
fn a_wrong_file_is_called_what_it_is() {
    let seed = |name| fs::read(in_tests("fuzz/seeds/binary").join(name)).unwrap();
    let one = |name: &str| vec![(name.to_owned(), b"<x/>".to_vec())];
    for (content, what) in [
        (
            b"version https://git-lfs.github.com/spec/v1\noid sha256:00\n".to_vec(),
            "Git LFS pointer",
        ),
        (b"\n<!DOCTYPE html>\n<html>a b</html>".to_vec(), "HTML page"),
        (b"\x80\x02cdgl.heterograph\nDGLGraph\n)\x81.".to_vec(), "save it with dgl.save_graphs"),
        (
            zip("g/", &vec![("data.pkl".into(), b"\x80\x02cdgl.heterograph\nDGLGraph\n".into())]),
            "pickled DGL graph",
        ),
        (b"\x80\x04K\x01.".to_vec(), "Python pickle"),
        (fs::read(case_file("tensors_shapes.bin")).unwrap(), "save_tensors, not a graph"),
        (
            fs::read(in_tests("conformance/cases/files.safetensors")).unwrap(),
            "safetensors tensor file",
        ),
        (seed("checkpoint.pt"), "PyTorch tensor file"),
        (seed("old_checkpoint.pt"), "PyTorch tensor file"),
        (npy("<f4", "(1,)", &[0; 4]), "NumPy tensor file"),
        (zip("", &one("[Content_Types].xml")), "spreadsheet"),
        (b"{ \"nodes\": [1, 2] }".to_vec(), "JSON"),
        (b"Creator \"igraph\"\ngraph\n[\n node [ id 0 ]\n]".to_vec(), "networkx.read_gml"),
        (b"digraph g {\n a -> b\n}".to_vec(), "Graphviz"),
        (b"*Vertices 2\n1 a\n2 b\n*Edges\n1 2\n".to_vec(), "Pajek"),
        (b"MATLAB 5.0 MAT-file".to_vec(), "scipy.sparse.save_npz"),
        (vec![0; 100], "binary data"),
    ] {
        assert_fails(load_bytes(content), what);
    }
    assert_fails(io::load_tensors(case_file("mixed.bin")), "this is a DGL graph file");
    assert_fails(io::load("no/such.bin"), "no/such.bin");
}

#[test]
fn numpy_graphs_load_in_any_byte_and_axis_order() {
    let archive = io::load(in_tests("fuzz/seeds/binary/graph.npz"));
    assert_warns(&archive.as_ref().unwrap().warnings, "`title` is left out");
    assert_shows(
        archive,
        &[
            "_N 4 feat=f32[4, 2][0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0] label=i64[4][0.0, 1.0, 1.0, 0.0]",
            "(_N, _E, _N) [(0, 1), (1, 2), (2, 0)] edge_weight=f64[3][0.5, 1.5, 2.5]",
        ],
    );
    let array = io::load(in_tests("fuzz/seeds/binary/edges.npy"));
    assert_shows(array, &["_N 5", "(_N, _E, _N) [(0, 1), (1, 2), (4, 0)]"]);
}

#[test]
fn relations_come_in_the_order_of_the_archive() {
    let arrays = [
        ("num_nodes", "()", 9),
        ("z.src", "(1,)", 1),
        ("z.dst", "(1,)", 2),
        ("a.src", "(1,)", 3),
        ("a.dst", "(1,)", 4),
    ];
    let files = arrays.map(|(name, shape, id)| (format!("{name}.npy"), npy("|u1", shape, &[id])));
    assert_shows(
        load_bytes(zip("", &files.to_vec())),
        &["_N 9", "(_N, z, _N) [(1, 2)]", "(_N, a, _N) [(3, 4)]"],
    );
    assert_fails(load_bytes(zip("", &files[..4].to_vec())), "`a.dst` is missing");
}

#[test]
fn a_mapped_array_is_checked() {
    let data = [1.5f32, 2.5, 3.5, 4.5].map(f32::to_le_bytes).concat();
    let map = |bytes: &[u8]| with_file(bytes, |path| io::map_npy(path).map(|it| show_tensor(&it)));
    let whole = npy("<f4", "(2, 2)", &data);
    assert_eq!(map(&whole).unwrap(), "f32[2, 2][1.5, 2.5, 3.5, 4.5]");
    assert_eq!(
        map(&replaced(&whole, b"False", b"True ")).unwrap(),
        "f32[2, 2][1.5, 3.5, 2.5, 4.5]"
    );
    assert_fails(map(&whole[..whole.len() - 1]), "cut");
    assert_fails(
        map(&replaced(&replaced(&whole, b"\x76\0", b"\x75\0"), b" \n", b"\n")),
        "not aligned",
    );
    assert_fails(map(&npy(">f4", "(4,)", &data)), "big-endian");
    assert_fails(map(&gzip(&whole)), "uncompressed");
}

#[test]
fn pytorch_checkpoints_give_their_tensors_in_both_formats() {
    for file in ["checkpoint.pt", "old_checkpoint.pt"] {
        let tensors = io::load_tensors(in_tests("fuzz/seeds/binary").join(file)).unwrap();
        let shown: Vec<_> =
            tensors.iter().map(|(name, it)| format!("{name}={}", show_tensor(it))).collect();
        assert_eq!(
            shown,
            [
                "masks.0=bool[2][1.0, 0.0]",
                "model.part=f32[2, 2][5.0, 6.0, 9.0, 10.0]",
                "model.steps=i64[][7.0]",
                "model.turned=f32[4, 3][0.0, 4.0, 8.0, 1.0, 5.0, 9.0, 2.0, 6.0, 10.0, 3.0, 7.0, 11.0]",
            ]
        );
    }
}

#[test]
fn a_pickle_cannot_call_anything_or_loop() {
    let load = |pickle: &[u8]| {
        with_file(zip("m/", &vec![("data.pkl".into(), pickle.into())]), io::load_tensors)
    };
    assert_fails(load(b"\x80\x02c__main__\nModel\n)\x81."), "model.state_dict()");
    assert_fails(load(b"\x80\x02]q\0h\0a."), "nested without end");
}

#[test]
fn writers_keep_every_element_type_or_say_so() {
    use DType::*;
    let base = Tensor::from_vec(vec![1.0f32, 0.0, 1.0, 1.0], &[2, 2], &Device::cpu()).unwrap();
    let types = [Bool, U8, U16, U32, U64, I8, I16, I32, I64, F16, BF16, F32, F64];
    let tensors: BTreeMap<_, _> =
        types.map(|it| (it.to_string(), base.cast(it).unwrap().t().unwrap())).into();
    let folder = scratch();
    let [a, b, dgl] = ["a", "b", "dgl"].map(|name| folder.path().join(name));
    [&a, &b].iter().for_each(|path| io::save_safetensors(path, &tensors).unwrap());
    assert_eq!(fs::read(&a).unwrap(), fs::read(&b).unwrap());
    assert_eq!(io::save_dgl_tensors(&dgl, &tensors).unwrap().warnings.len(), 3);
    let (exact, widened) = (io::load_tensors(a).unwrap(), io::load_tensors(dgl).unwrap());
    for (name, tensor) in &tensors {
        assert_eq!(show_tensor(&exact[name]), show_tensor(tensor));
        assert_eq!(values(&widened[name]), [1.0, 1.0, 0.0, 1.0]);
    }
}

#[test]
fn a_failed_write_leaves_the_old_file() {
    let folder = scratch();
    let path = folder.path().join("graph.bin");
    io::write_atomically(&path, b"old").unwrap();
    let without_relations = HeteroGraph::builder().nodes("a", 1).build().unwrap();
    assert_fails(io::save_dgl(&path, &Dataset::new(vec![without_relations])), "without a relation");
    assert_eq!(fs::read(&path).unwrap(), b"old");
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    fs::write(folder.path().join("plain"), "").unwrap();
    let permissions = |name| folder.path().join(name).metadata().unwrap().permissions();
    assert_eq!(permissions("graph.bin"), permissions("plain"));
}
