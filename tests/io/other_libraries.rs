//! Files that PyG, SciPy, Arrow and PyTorch wrote; `tests/fuzz/make_seeds.py` has their content.

use fusegraph::Result;
use fusegraph::io::{self, Dataset};
use fusegraph::nn::{Linear, Params};

use crate::common::{assert_fails, device, values};
use crate::support::*;

fn seed(name: &str) -> Result<Dataset> {
    io::load(in_tests("fuzz/seeds/binary").join(name))
}

#[test]
fn pygs_graphs_load_alone_in_a_list_and_collated() {
    let ring = [
        "_N 3 feat=f32[3, 1][1.0, 2.0, 3.0]",
        "(_N, _E, _N) [(0, 1), (1, 2), (2, 0)] edge_attr=f32[3][4.0, 5.0, 6.0]",
    ];
    assert_shows(seed("data.pt"), &[ring[0], ring[1], "labels=i64[1][1.0]"]);
    let pair = ["_N 2 feat=f32[2, 1][1.0, 2.0]", "(_N, _E, _N) [(1, 0)] edge_attr=f32[1][4.0]"];
    for name in ["list.pt", "collated.pt"] {
        assert_shows(seed(name), &[ring[0], ring[1], pair[0], pair[1], "labels=i64[2][1.0, 0.0]"]);
    }
}

#[test]
fn a_sparse_matrix_has_edges_from_its_rows_to_its_columns() {
    let edges = "(_N, _E, _N) [(0, 1), (1, 2)] weight=f32[2][2.0, 3.0]";
    assert_shows(seed("csc.npz"), &["_N 3", edges]);
    assert_shows(seed("coo.npz"), &["_N 3", edges]);
    let nodes = "_N 3 feat=f32[3, 3][0.0, 2.0, 0.0, 0.0, 0.0, 3.0, 0.0, 0.0, 0.0] label=i64[3][0.0, 1.0, 0.0]";
    assert_shows(seed("attributed.npz"), &[nodes, edges]);
}

#[cfg(feature = "parquet")]
#[test]
fn parquet_columns_mean_what_they_do_in_text() {
    assert_shows(
        seed("edges.parquet"),
        &[
            r##"_N 3 ["#c", "a,\"", "b"]"##,
            "(_N, _E, _N) [(0, 2), (2, 1)] v=i64[2, 2][1.0, 2.0, 3.0, 4.0] w=f32[2][0.5, NaN]",
        ],
    );
}

#[test]
fn the_name_of_an_array_decides_if_its_length_cannot() {
    let with = |name: &str| {
        let arrays = [("src", [0, 1]), ("dst", [1, 0]), (name, [7, 8])];
        load_bytes(zip(
            "",
            &arrays.map(|(name, own)| (format!("{name}.npy"), npy("|u1", "(2,)", &own))).into(),
        ))
    };
    let edges = "(_N, _E, _N) [(0, 1), (1, 0)]";
    assert_shows(with("weights"), &["_N 2", &format!("{edges} weights=u8[2][7.0, 8.0]")]);
    assert_shows(with("node_age"), &["_N 2 node_age=u8[2][7.0, 8.0]", edges]);
    assert_fails(with("age"), "name it `node_age` or `edge_age`");
}

#[test]
fn settings_beside_the_weights_are_passed_over() -> Result<()> {
    let tensors = io::load_tensors(in_tests("fuzz/seeds/binary/settings.pt"))?;
    assert_eq!(Vec::from_iter(tensors.keys()), ["w"]);
    // A `uint16` tensor of version 3, in an archive that was saved under a hidden name.
    let pickle = b"\x80\x02ctorch._utils\n_rebuild_tensor_v3\n((U\x07storagectorch.storage\nUntypedStorage\n\
                   U\x010U\x03cpuK\x04tQK\x00K\x02\x85K\x01\x85\x89}ctorch\nuint16\ntR.";
    let members = vec![("data.pkl".into(), pickle.into()), ("data/0".into(), vec![1, 1, 2, 0])];
    let tensors = with_file(zip(".tmp/", &members), io::load_tensors)?;
    assert_eq!(show_tensor(&tensors["input"]), "u16[2][257.0, 2.0]");
    Ok(())
}

#[test]
fn the_prefixes_of_pytorchs_wrappers_are_passed_over() -> Result<()> {
    let [mut saved, mut fresh] = [Params::new(&device(), 1)?, Params::new(&device(), 2)?];
    Linear::builder(2, 3).build(saved.scope("fc"))?;
    Linear::builder(2, 3).build(fresh.scope("fc"))?;
    let wrapped =
        saved.state()?.into_iter().map(|(name, own)| (format!("_orig_mod.module.{name}"), own));
    fresh.load(&wrapped.collect())?;
    assert_eq!(values(&fresh.state()?["fc.weight"]), values(&saved.state()?["fc.weight"]));
    Ok(())
}

#[test]
fn a_file_managers_litter_beside_arrays_is_passed_over() -> Result<()> {
    let members = vec![("a.npy".into(), npy("|u1", "(1,)", &[7])), (".DS_Store".into(), vec![0])];
    let tensors = with_file(zip("", &members), io::load_tensors)?;
    assert_eq!(show_tensor(&tensors["a"]), "u8[1][7.0]");
    Ok(())
}
