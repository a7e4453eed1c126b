//! XYZ and extended XYZ files: frames of atoms, each of which becomes a graph without edges.

use std::collections::{BTreeMap, BTreeSet};

use crate::graph::NODES;
use crate::io::source::excerpt;
use crate::io::text::Text;
use crate::io::{Dataset, budget};
use crate::{DType, Device, HeteroGraph, Result, Tensor};

/// By atomic number. `X` stands for no element.
const ELEMENTS: &str = "X H He Li Be B C N O F Ne Na Mg Al Si P S Cl Ar K Ca Sc Ti V Cr Mn Fe Co Ni Cu \
    Zn Ga Ge As Se Br Kr Rb Sr Y Zr Nb Mo Tc Ru Rh Pd Ag Cd In Sn Sb Te I Xe Cs Ba La Ce Pr Nd Pm Sm Eu \
    Gd Tb Dy Ho Er Tm Yb Lu Hf Ta W Re Os Ir Pt Au Hg Tl Pb Bi Po At Rn Fr Ra Ac Th Pa U Np Pu Am Cm Bk \
    Cf Es Fm Md No Lr Rf Db Sg Bh Hs Mt Ds Rg Cn Nh Fl Mc Lv Ts Og";

fn element(symbol: &str) -> Option<usize> {
    ELEMENTS.split(' ').position(|known| known.eq_ignore_ascii_case(symbol))
}

/// Fortran writes a `D` before the exponent.
fn real(word: &str) -> Option<f64> {
    word.parse().ok().or_else(|| word.replace(['d', 'D'], "e").parse().ok())
}

fn flag(word: &str) -> Option<f64> {
    let is = |names: [&str; 3]| names.iter().any(|name| name.eq_ignore_ascii_case(word));
    (is(["t", "true", "1"]) || is(["f", "false", "0"])).then(|| is(["t", "true", "1"]).into())
}

/// Each line with the byte at which it starts.
fn lines(content: &str) -> impl Iterator<Item = (usize, &str)> {
    let end = if content.contains('\n') { '\n' } else { '\r' };
    content
        .split_inclusive(end)
        .scan(0, |next, line| Some((std::mem::replace(next, *next + line.len()), line.trim())))
}

/// A count, a comment, and then an atom or the comment's word that there are properties.
pub(super) fn is_xyz(text: &Text) -> bool {
    let mut lines = lines(&text.content).map(|line| line.1).skip_while(|line| line.is_empty());
    let (Some(count), Some(comment), atom) = (lines.next(), lines.next(), lines.next()) else {
        return false;
    };
    let words: Vec<&str> = atom.unwrap_or_default().split_whitespace().take(4).collect();
    let is_atom = matches!(words[..], [symbol, x, y, z] if element(symbol).is_some() && [x, y, z].into_iter().all(|own| real(own).is_some()));
    count.parse::<usize>().is_ok() && (is_atom || pairs(comment).any(|pair| pair.0 == "properties"))
}

/// The `key=value` pairs of a comment, with the keys in lower case. Other words are passed over.
fn pairs(mut rest: &str) -> impl Iterator<Item = (String, &str)> {
    std::iter::from_fn(move || {
        let (before, after) = rest.split_once('=')?;
        let (key, after) =
            (before.split_whitespace().last().unwrap_or_default(), after.trim_start());
        let end = match after.chars().next() {
            Some(open @ ('"' | '\'' | '{')) => {
                let close = if open == '{' { '}' } else { open };
                let is_end =
                    |&(at, own): &(usize, char)| own == close && !after[..at].ends_with('\\');
                after.char_indices().skip(1).find(is_end).map(|end| end.0 + 1)
            }
            Some('[') => {
                let mut depth = 0;
                let closes = |own: char| {
                    depth += i32::from(own == '[') - i32::from(own == ']');
                    depth == 0
                };
                after.find(closes).map(|at| at + 1)
            }
            _ => after.find(char::is_whitespace),
        };
        let value;
        (value, rest) = after.split_at(end.unwrap_or(after.len()));
        Some((key.trim_matches('"').to_lowercase(), value.trim_matches(['"', '\'', '{', '}'])))
    })
}

fn numbers(value: &str) -> Option<Vec<f64>> {
    let words = value
        .split(|own: char| own.is_whitespace() || "[],".contains(own))
        .filter(|word| !word.is_empty());
    words
        .map(|word| real(word).or_else(|| flag(word)))
        .collect::<Option<Vec<_>>>()
        .filter(|all| !all.is_empty())
}

/// Some columns of the atoms' lines.
struct Property {
    name: String,
    /// `None` for text that is left out.
    dtype: Option<DType>,
    width: usize,
    values: Vec<f64>,
}

impl Property {
    /// From `name:type:columns` and so on.
    fn list(description: &str) -> Option<Vec<Self>> {
        let parts: Vec<String> = description.split(':').map(str::to_lowercase).collect();
        let (fields, []) = parts.as_chunks() else { return None };
        let has_species = fields.iter().any(|field| field[0] == "species");
        let property = |[name, kind, width]: &[String; 3]| {
            let name = match &**name {
                "force" => "forces",
                "positions" => "pos",
                "z" | "numbers" if !has_species => "species",
                name => name,
            };
            let dtype = match &**kind {
                "s" => (name == "species").then_some(DType::I64),
                "r" if name.contains("energ") => Some(DType::F64),
                "r" => Some(DType::F32),
                "i" => Some(DType::I64),
                "l" => Some(DType::Bool),
                _ => return None,
            };
            let width = width.parse().ok().filter(|width| (1..=1 << 16).contains(width))?;
            Some(Self { name: name.into(), dtype, width, values: Vec::new() })
        };
        fields.iter().map(property).collect()
    }

    /// The error says what the word should have been.
    fn push(&mut self, word: &str) -> Result<(), &'static str> {
        let whole = || {
            word.parse::<i64>()
                .ok()
                .filter(|own| own.unsigned_abs() < 1 << 53)
                .map(|own| own as f64)
        };
        self.values.push(match self.dtype {
            None => return Ok(()),
            _ if self.name == "species" => {
                element(word).map(|own| own as f64).or_else(whole).ok_or("an element")?
            }
            Some(DType::I64) => whole().ok_or("a whole number")?,
            Some(DType::Bool) => flag(word).ok_or("T or F")?,
            Some(_) => real(word).ok_or("a number")?,
        });
        Ok(())
    }
}

fn tensor(values: Vec<f64>, rows: usize, row: &[usize], dtype: DType) -> Result<Tensor> {
    let shape = [&[rows][..], if row == [1] { &[] } else { row }].concat();
    Tensor::from_vec(values, &shape, &Device::cpu())?.cast(dtype)
}

pub(super) fn read(text: &Text, warnings: Vec<String>) -> Result<Dataset> {
    let (mut lines, mut graphs, mut left_out) = (lines(&text.content), Vec::new(), BTreeSet::new());
    // For each key, the frames that have it, with their numbers.
    let mut keys: BTreeMap<String, Vec<(usize, Vec<f64>)>> = BTreeMap::new();
    while let Some((start, line)) = lines.find(|line| !line.1.is_empty()) {
        let not_count = || {
            text.error(
                start,
                format!("a frame starts with its number of atoms, not `{}`", excerpt(line)),
            )
        };
        let count: usize = line.parse().map_err(|_| not_count())?;
        let ended =
            || text.error(start, format!("the file ends within this frame of {count} atoms"));
        let (at, comment) = lines.next().ok_or_else(ended)?;
        let mut own: BTreeMap<String, &str> = pairs(comment).collect();
        let description = own.remove("properties");
        let malformed = || {
            text.error(
                at,
                "`Properties` is not a list of name:type:columns with types S, R, I or L",
            )
        };
        let mut properties =
            Property::list(description.unwrap_or("species:S:1:pos:R:3")).ok_or_else(malformed)?;
        // As in ASE, a frame with a lattice repeats along all of it unless it says otherwise.
        let periodic = if own.contains_key("lattice") { "T" } else { "F" };
        own.entry("pbc".into()).or_insert(periodic);
        own.entry("lattice".into()).or_insert("0 0 0 0 0 0 0 0 0");
        for (key, value) in own {
            let values = match (&*key, numbers(value)) {
                ("pbc", Some(values)) if [1, 3].contains(&values.len()) => {
                    values.repeat(3 / values.len())
                }
                ("lattice", Some(values)) if values.len() == 9 => values,
                ("pbc", _) => return Err(text.error(at, "`pbc` is not three of T and F")),
                ("lattice", _) => return Err(text.error(at, "`Lattice` is not nine numbers")),
                (_, Some(values)) if key != "cell" => values,
                _ => {
                    left_out.insert(key);
                    continue;
                }
            };
            keys.entry(key).or_default().push((graphs.len(), values));
        }

        let columns: usize = properties.iter().map(|property| property.width).sum();
        for _ in 0..count {
            let (at, line) = lines.find(|line| !line.1.is_empty()).ok_or_else(ended)?;
            let (found, mut words) = (line.split_whitespace().count(), line.split_whitespace());
            if found < columns || (found > columns && description.is_some()) {
                return Err(
                    text.error(at, format!("an atom has {columns} columns here, not {found}"))
                );
            } else if found > columns {
                left_out.insert("the columns after the position".into());
            }
            for property in &mut properties {
                for word in words.by_ref().take(property.width) {
                    property.push(word).map_err(|kind| {
                        text.error(at, format!("`{}` is not {kind}", excerpt(word)))
                    })?;
                }
            }
        }
        // A graph of its own costs a frame about this much.
        budget::reserve(&mut graphs, 1, 2048)?;
        let mut graph = HeteroGraph::homogeneous::<u32>(count, &[], &[])?;
        for Property { name, dtype, width, values } in properties {
            match dtype {
                Some(dtype) => graph
                    .nodes_mut(NODES)?
                    .insert(&name, tensor(values, count, &[width], dtype)?)?,
                None => drop(left_out.insert(name)),
            }
        }
        graphs.push(graph);
    }

    let mut dataset = Dataset { warnings, ..Dataset::new(graphs) };
    let (frames, note) =
        (dataset.graphs.len(), |problem: String| text.source.error(problem).to_string());
    for (key, rows) in keys {
        let width = rows[0].1.len();
        if rows.iter().any(|row| row.1.len() != width) {
            left_out.insert(key);
            continue;
        }
        if rows.len() < frames {
            dataset.warnings.push(note(format!(
                "`{}` is NaN in the {} frames that lack it",
                excerpt(&key),
                frames - rows.len()
            )));
        }
        let mut values = budget::repeat(f64::NAN, frames.saturating_mul(width))?;
        rows.iter().for_each(|(frame, row)| values[frame * width..][..width].copy_from_slice(row));
        let (name, label) = match &*key {
            "lattice" => ("cell".into(), tensor(values, frames, &[3, 3], DType::F64)?),
            "pbc" => (key, tensor(values, frames, &[3], DType::Bool)?),
            _ => (key, tensor(values, frames, &[width], DType::F64)?),
        };
        dataset.labels.insert(name, label);
    }
    if !left_out.is_empty() {
        let names = Vec::from_iter(left_out).join(", ");
        dataset.warnings.push(note(format!(
            "left out, as text or as lists of no one length: {}",
            excerpt(&names)
        )));
    }
    Ok(dataset)
}
