//! The tensors in a file of `torch.save`: a zip archive, or the stream of PyTorch 1.5 and earlier.

use std::collections::{BTreeMap, HashMap};

use super::cursor::Cursor;
use super::folder::Folder;
use super::pickle::{NUMPY_CLASSES, Pickle, Ref, Value};
use super::source::{Source, excerpt};
use crate::shape::MAX_RANK;
use crate::{DType, Device, Error, Result, Tensor};

/// The first pickle of the old format, after its protocol number and any frame.
const OLD_MAGIC: &[u8] = b"\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";

const STORAGES: [(&str, DType); 10] = [
    ("FloatStorage", DType::F32),
    ("DoubleStorage", DType::F64),
    ("HalfStorage", DType::F16),
    ("BFloat16Storage", DType::BF16),
    ("LongStorage", DType::I64),
    ("IntStorage", DType::I32),
    ("ShortStorage", DType::I16),
    ("CharStorage", DType::I8),
    ("ByteStorage", DType::U8),
    ("BoolStorage", DType::Bool),
];

/// The types that have no class of storage, so that a tensor names them itself.
const LATER_TYPES: [(&str, DType); 3] =
    [("uint16", DType::U16), ("uint32", DType::U32), ("uint64", DType::U64)];

const REBUILDERS: [&str; 3] = ["_rebuild_tensor_v2", "_rebuild_tensor_v3", "_rebuild_parameter"];

/// Tensors, and the plain settings that checkpoints hold beside them.
pub(super) fn allowed(module: &str, name: &str) -> bool {
    match module {
        "torch" => {
            let is_type =
                ["float", "bfloat", "int", "uint", "bool"].iter().any(|it| name.starts_with(it));
            is_type
                || matches!(name, "Size" | "device")
                || STORAGES.iter().any(|(known, _)| *known == name)
        }
        "torch.storage" => name == "UntypedStorage",
        "torch.torch_version" => name == "TorchVersion",
        "torch._utils" => REBUILDERS.contains(&name),
        "argparse" => name == "Namespace",
        "collections" => name == "Counter",
        "pathlib" | "pathlib._local" => name.ends_with("Path"),
        "builtins" | "__builtin__" if matches!(name, "set" | "frozenset") => true,
        _ => NUMPY_CLASSES.contains(&(module, name)),
    }
}

pub(super) fn invalid(problem: impl std::fmt::Display) -> Error {
    Error::invalid("load", problem)
}

pub(super) fn is_old_format(bytes: &[u8]) -> bool {
    let magic_at = |at: &usize| bytes.get(*at..).is_some_and(|rest| rest.starts_with(OLD_MAGIC));
    super::pickle::is_pickle(bytes) && [2, 11].iter().any(magic_at)
}

/// The folder with `data.pkl`, if `archive` comes from `torch.save`.
pub(super) fn contents(archive: &Folder) -> Result<Option<Folder>> {
    // The folder has the name of the file that was written, which may be a hidden one.
    let names = archive.names()?;
    let names = if names.is_empty() { archive.all_names()? } else { names };
    let [name] = &names[..] else { return Ok(None) };
    Ok(archive.child(name).filter(|inner| inner.has_file("data.pkl")))
}

/// The pickle of an archive, and the data that its tensors view.
pub(super) struct Stored<'a> {
    pub pickle: Pickle<'a>,
    data: Option<Folder>,
}

impl<'a> Stored<'a> {
    /// `index` is the file `data.pkl` of `contents`.
    pub fn read(
        contents: &Folder,
        index: &'a Source,
        allowed: &dyn Fn(&str, &str) -> bool,
    ) -> Result<Self> {
        if contents.find("byteorder")?.is_some_and(|order| order.bytes() == b"big") {
            return Err(invalid("the file was saved on a big-endian machine"));
        }
        let pickle = read_index(&mut Cursor::new(index.bytes()), allowed)?;
        Ok(Self { pickle, data: contents.child("data") })
    }

    pub fn is_tensor(&self, value: Ref) -> bool {
        is_tensor(&self.pickle, value)
    }

    pub fn tensor(&self, value: Ref) -> Result<Tensor> {
        let data = || self.data.as_ref().ok_or_else(|| invalid("the data is missing"));
        tensor(&self.pickle, value, &|key| data()?.read(key))
    }
}

/// Nested dictionaries and lists give dotted names. A lone tensor has the empty name.
pub(super) fn read_archive(contents: &Folder) -> Result<BTreeMap<String, Tensor>> {
    let index = contents.read("data.pkl")?;
    let stored = Stored::read(contents, &index, &allowed)?;
    let views = views(&stored.pickle)?.into_iter();
    views.map(|(name, value)| Ok((name, stored.tensor(value)?))).collect()
}

fn is_tensor(pickle: &Pickle, value: Ref) -> bool {
    pickle
        .call(value)
        .is_some_and(|(name, ..)| REBUILDERS.contains(&name) || name == "_reconstruct")
}

pub(super) fn read_old_format(source: &Source) -> Result<BTreeMap<String, Tensor>> {
    let mut cursor = Cursor::new(source.bytes());
    // The magic number, the version and facts about the machine.
    (0..3).try_for_each(|_| Pickle::read(&mut cursor, &allowed).map(drop))?;
    let (pickle, keys) = (read_index(&mut cursor, &allowed)?, Pickle::read(&mut cursor, &allowed)?);
    let views = views(&pickle)?;
    let mut types = HashMap::new();
    for view in views.iter().filter_map(|&(_, value)| View::new(&pickle, value).transpose()) {
        view.map(|view| types.insert(view.key, view.dtype))?;
    }
    let mut storages = HashMap::new();
    for &key in keys.list(keys.root)? {
        let key = keys.text(key)?;
        let dtype = types.get(key).ok_or_else(|| invalid("some data belongs to no tensor"))?;
        let len = cursor.u64("a tensor's length")?.saturating_mul(dtype.size() as u64);
        let (start, len) = (cursor.position(), cursor.take(len, "a tensor's data")?.len());
        storages.insert(key, source.part(&source.path, start, len));
    }
    let missing = || invalid("a tensor's data is missing");
    let storage = |key: &str| storages.get(key).cloned().flatten().ok_or_else(missing);
    views.into_iter().map(|(name, value)| Ok((name, tensor(&pickle, value, &storage)?))).collect()
}

fn read_index<'a>(
    cursor: &mut Cursor<'a>,
    allowed: &dyn Fn(&str, &str) -> bool,
) -> Result<Pickle<'a>> {
    let graph = super::identify::pickled_graph(cursor.rest());
    Pickle::read(cursor, allowed).map_err(|error| match (error, graph) {
        (Error::Invalid { .. }, Some(what)) => invalid(format!("this is {what}")),
        (Error::Invalid { problem, .. }, _) if problem.contains("no code is run") => invalid(
            format!("{problem}; save the weights alone: torch.save(model.state_dict(), path)"),
        ),
        (other, _) => other,
    })
}

/// The tensors and arrays in a pickle, by name. Other values, such as an epoch, are passed over.
fn views(pickle: &Pickle) -> Result<Vec<(String, Ref)>> {
    const MAX_NAME: usize = 1024;
    let (mut found, mut pending) = (BTreeMap::new(), vec![(String::new(), pickle.root)]);
    // A container may be reached more than once, but not without end.
    let mut steps_left = 4 * pickle.len() + 1024;
    while let Some((name, value)) = pending.pop() {
        let mut enter = |key: String, value| {
            let name = if name.is_empty() { key } else { format!("{name}.{key}") };
            steps_left = steps_left.saturating_sub(1);
            if name.len() > MAX_NAME || steps_left == 0 {
                return Err(invalid("the dictionaries are nested without end"));
            }
            if matches!(pickle.get(value), Value::Dict(_) | Value::List(_) | Value::Call { .. }) {
                pending.push((name, value));
            }
            Ok(())
        };
        match pickle.get(value) {
            Value::Dict(_) => {
                for &[key, value] in pickle.dict(value)? {
                    enter(key_name(pickle, key), value)?;
                }
            }
            Value::List(items) => {
                items.iter().enumerate().try_for_each(|(at, &item)| enter(at.to_string(), item))?;
            }
            _ if is_tensor(pickle, value) && found.insert(name.clone(), value).is_some() => {
                return Err(invalid(format!("two tensors are named `{}`", excerpt(name))));
            }
            _ => {}
        }
    }
    Ok(found.into_iter().collect())
}

fn key_name(pickle: &Pickle, key: Ref) -> String {
    let simple = |key| {
        pickle.text(key).map(Into::into).or_else(|_| pickle.integer(key).map(|it| it.to_string()))
    };
    match pickle.list(key) {
        // A relation's three names.
        Ok(parts) => {
            parts.iter().take(3).filter_map(|&part| simple(part).ok()).collect::<Vec<_>>().join(":")
        }
        Err(_) => simple(key).unwrap_or_default(),
    }
}

/// Where a tensor's elements are in its storage.
struct View<'a> {
    key: &'a str,
    dtype: DType,
    offset: usize,
    shape: Vec<usize>,
    strides: Vec<usize>,
}

impl<'a> View<'a> {
    /// `None` for a NumPy array.
    fn new(pickle: &Pickle<'a>, mut value: Ref) -> Result<Option<Self>> {
        if let Some(("_rebuild_parameter", arguments, _)) = pickle.call(value) {
            [value] = pickle.items(arguments)?;
        }
        let Some((rebuild @ ("_rebuild_tensor_v2" | "_rebuild_tensor_v3"), arguments, _)) =
            pickle.call(value)
        else {
            return Ok(None);
        };
        let damaged = || invalid("a tensor's description is damaged");
        let [storage, offset, shape, strides] = pickle.items(arguments)?;
        let &Value::External(storage) = pickle.get(storage) else { return Err(damaged()) };
        let [_tag, class, key] = pickle.items(storage)?;
        let (class, types) = match rebuild {
            "_rebuild_tensor_v3" => (pickle.items::<7>(arguments)?[6], &LATER_TYPES[..]),
            _ => (class, &STORAGES[..]),
        };
        let &Value::Class(_, class) = pickle.get(class) else { return Err(damaged()) };
        let unknown =
            || invalid(format!("a tensor has the type `{}`, which is not read", excerpt(class)));
        let &(_, dtype) = types.iter().find(|(name, _)| *name == class).ok_or_else(unknown)?;
        let (shape, strides) = (pickle.sizes(shape)?, pickle.sizes(strides)?);
        if shape.len() != strides.len() || shape.len() > MAX_RANK {
            return Err(invalid(format!(
                "a tensor has {} axes and {} strides",
                shape.len(),
                strides.len()
            )));
        }
        Ok(Some(Self {
            key: pickle.text(key)?,
            dtype,
            offset: pickle.size(offset)?,
            shape,
            strides,
        }))
    }

    fn copy(&self, storage: &[u8]) -> Result<Tensor> {
        let Self { dtype, offset, shape, strides, .. } = self;
        let reach = |last: usize, (size, stride): (&usize, &usize)| {
            last.checked_add(stride.checked_mul(size - 1)?)
        };
        let within = || {
            shape
                .iter()
                .zip(strides)
                .try_fold(*offset, reach)
                .is_some_and(|last| last < storage.len() / dtype.size())
        };
        if !shape.contains(&0) && !within() {
            return Err(invalid(format!("a tensor of shape {shape:?} reaches past its data")));
        }
        // The last axes are copied in one piece as far as they are dense.
        let (mut outer, mut run) = (shape.len(), 1usize);
        while outer > 0 && (strides[outer - 1] == run || shape[outer - 1] == 1) {
            outer -= 1;
            run = run.saturating_mul(shape[outer]);
        }
        Tensor::filled("load", shape, *dtype, &Device::cpu(), |out| {
            for (mut index, piece) in
                out.chunks_mut(run.saturating_mul(dtype.size()).max(1)).enumerate()
            {
                let mut at = *offset;
                for axis in (0..outer).rev() {
                    at += index % shape[axis] * strides[axis];
                    index /= shape[axis];
                }
                piece.copy_from_slice(&storage[at * dtype.size()..][..piece.len()]);
            }
            if *dtype == DType::Bool {
                out.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
            }
            Ok(())
        })
    }
}

fn tensor(pickle: &Pickle, value: Ref, storage: &dyn Fn(&str) -> Result<Source>) -> Result<Tensor> {
    match View::new(pickle, value)? {
        Some(view) => view.copy(storage(view.key)?.bytes()),
        None => pickle.array(value),
    }
}
