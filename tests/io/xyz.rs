//! XYZ and extended XYZ files.

use fusegraph::{DType, Result};

use crate::common::{assert_fails, values};
use crate::support::*;

const TWO: &str = "2\n\
Lattice=\"4 0 0 1 5 0 0 0 6\" Properties=species:S:1:pos:R:3:forces:R:3 energy=-9391.254123456 pbc=\"T T F\"\n\
O 0 0 0 0.5 0 0\n\
H 0.96 0 0 -0.5 0 0\n\
1\n\
Properties=species:S:1:pos:R:3:forces:R:3 energy=-13.6\n\
Fe 1 2 3 0 0 0\n";

#[test]
fn frames_become_graphs_and_energies_keep_their_digits() -> Result<()> {
    let data = load_bytes(TWO)?;
    let atoms = |frame: usize, name: &str| data.graphs[frame].nodes("_N")?.get(name).map(values);
    assert_eq!((atoms(0, "species")?, atoms(1, "species")?), (vec![8.0, 1.0], vec![26.0]));
    assert_eq!((atoms(1, "pos")?, atoms(0, "forces")?[3]), (vec![1.0, 2.0, 3.0], -0.5));
    assert_eq!(data.labels["energy"].dtype(), DType::F64);
    assert_eq!(values(&data.labels["energy"]), [-9391.254123456, -13.6]);
    assert_eq!(values(&data.labels["cell"])[..6], [4.0, 0.0, 0.0, 1.0, 5.0, 0.0]);
    assert_eq!(data.labels["pbc"].to_vec::<bool>()?, [true, true, false, false, false, false]);
    assert!(data.warnings.is_empty() && data.graphs[0].num_edges() == 0);
    Ok(())
}

#[test]
fn a_file_as_people_save_it_reads_the_same() -> Result<()> {
    let want = show(&load_bytes(TWO)?);
    let saved = [
        TWO.replace('\n', "\r\n").into_bytes(),
        TWO.replace('\n', "\r").into_bytes(),
        TWO.replace('\n', " \t\n").into_bytes(),
        TWO.replace("O 0 0 0", "  o\t0\t0.0D0\t0").into_bytes(),
        TWO.to_uppercase().into_bytes(),
        format!("\u{feff}\n{}\n\n", TWO.replace("\n1\n", "\n\n1\n")).into_bytes(),
        TWO.trim_end().into(),
        gzip(TWO),
    ];
    for (index, content) in saved.iter().enumerate() {
        assert_eq!(show(&load_bytes(content)?), want, "form {index}");
    }
    Ok(())
}

#[test]
fn what_is_left_out_or_missing_is_named() -> Result<()> {
    let plain = load_bytes("1\nwater, from a talk\nO 0 0 0 -0.8\n")?;
    assert_warns(&plain.warnings, "the columns after the position");
    let partial = load_bytes(TWO.replace("energy=-13.6", "source=dft"))?;
    assert!(values(&partial.labels["energy"])[1].is_nan());
    assert!(
        partial.warnings[0].contains("`energy` is NaN") && partial.warnings[1].contains("source")
    );
    Ok(())
}

#[test]
fn a_broken_frame_is_an_error_that_names_it() {
    for (old, new, cause) in [
        ("Fe 1 2 3 0 0 0\n", "", "ends within this frame of 1 atoms"),
        ("\n1\n", "\n99999999999\n", "ends within this frame"),
        ("\n1\n", "\none\n", "number of atoms, not `one`"),
        ("Fe 1 2 3", "Fe 1 2", "7 columns here, not 6"),
        ("Fe 1", "Qq 1", "`Qq` is not an element"),
        ("0.96", "0,96", "`0,96` is not a number"),
        ("0 0 6", "0 6", "not nine numbers"),
        ("pos:R:3", "pos:R", "`Properties` is not a list"),
    ] {
        assert_fails(load_bytes(TWO.replace(old, new)), cause);
    }
}
