//! Lists of row numbers, and the gathers and scatters that they drive.

use std::fmt;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::{Arc, OnceLock};

use super::{Tensor, record_one};
use crate::backend::calls::{Convert, Gather, Scatter};
use crate::backend::{HostIds, IdList};
use crate::shape::{Walk, elements, with_rows};
use crate::topology::{Cache, Groups, MAX_COUNT};
use crate::{DType, Device, Error, Reduce, Result};

/// An integer type that ids may be given in.
pub trait Id: sealed::Integer {}

mod sealed {
    pub trait Integer: Copy + TryInto<u32> + std::fmt::Display {}
}

macro_rules! ids {
    ($($type:ty),*) => {$(
        impl sealed::Integer for $type {}
        impl Id for $type {}
    )*};
}

ids!(u8, u16, u32, u64, usize, i8, i16, i32, i64, isize);

/// Checks that `ids` fit the private representation.
pub(crate) fn narrow_ids(op: &'static str, what: &str, ids: &[impl Id]) -> Result<Vec<u32>> {
    let narrowed: Vec<u32> = ids.iter().map(|&id| id.try_into().unwrap_or(u32::MAX)).collect();
    if narrowed.iter().copied().max().is_none_or(|largest| (largest as usize) < MAX_COUNT) {
        return Ok(narrowed);
    }
    let position = narrowed.iter().position(|&id| id as usize >= MAX_COUNT).unwrap_or(0);
    let problem = format!(
        "{what} {} at position {position} is not between 0 and {}",
        ids[position],
        MAX_COUNT - 1
    );
    Err(Error::invalid(op, problem))
}

struct Inner {
    len: usize,
    /// All ids are below this. It is the least such number if they were made on the host.
    bound: usize,
    /// The list, if a GPU made it. The host then gets a copy only when something reads it there.
    resident: Option<IdList>,
    host: OnceLock<HostIds>,
    cache: Cache,
}

/// Row numbers or class labels. They are checked once on the host and then kept on each device
/// that uses them, so make them outside a training loop. Clones share all of that.
#[derive(Clone)]
pub struct Ids(Arc<Inner>);

// It never changes, and its caches take only finished values, so a panic leaves nothing half done.
impl UnwindSafe for Ids {}
impl RefUnwindSafe for Ids {}

impl Ids {
    /// From integers of any type.
    pub fn new(ids: &[impl Id]) -> Result<Self> {
        narrow_ids("ids", "id", ids).map(Self::trusted)
    }

    pub(crate) fn trusted(values: impl Into<Arc<Vec<u32>>>) -> Self {
        let values = HostIds::new(values);
        let (len, bound, cache) = (values.len(), values.bound(), Cache::default());
        Self(Arc::new(Inner { len, bound, resident: None, host: values.into(), cache }))
    }

    /// Ids that stay on their device.
    pub(crate) fn resident(list: IdList) -> Self {
        let (len, bound, cache) = (list.len(), list.bound(), Cache::default());
        Self(Arc::new(Inner { len, bound, resident: Some(list), host: OnceLock::new(), cache }))
    }

    /// The device that made the ids, unless the host did.
    pub(crate) fn home(&self) -> Option<&Device> {
        self.0.resident.as_ref().map(IdList::device)
    }

    /// The ids on the host. The first call waits for those of a GPU.
    pub(crate) fn fetch(&self) -> Result<&HostIds> {
        if let Some(known) = self.0.host.get() {
            return Ok(known);
        }
        let values = self.0.resident.as_ref().map(IdList::download).transpose()?;
        Ok(self.0.host.get_or_init(|| HostIds::new(values.unwrap_or_default())))
    }

    /// From a tensor of integers with one in each row, such as a `label` feature. `bool` and
    /// `u8` are refused, because DGL stores masks in them.
    pub fn from_tensor(tensor: &Tensor) -> Result<Self> {
        if tensor.dtype.is_float() {
            return Err(Error::dtype("ids", format!("ids are integers, not {}", tensor.dtype)));
        }
        if matches!(tensor.dtype, DType::Bool | DType::U8) {
            let problem = format!(
                "{} is the type of masks: use `Ids::from_mask`, or `cast` ids to i64",
                tensor.dtype
            );
            return Err(Error::dtype("ids", problem));
        }
        Self::new(&column(tensor)?.cast(DType::I64)?.to_vec::<i64>()?)
    }

    /// The rows where a mask of zeros and ones is 1.
    pub fn from_mask(mask: &Tensor) -> Result<Self> {
        let flags = column(mask)?.cast(DType::F32)?.to_vec::<f32>()?;
        if let Some(row) = flags.iter().position(|&flag| flag != 0.0 && flag != 1.0) {
            let problem = format!("a mask holds 0 and 1, but row {row} is {}", flags[row]);
            return Err(Error::invalid("ids", problem));
        }
        Self::new(&(0..flags.len()).filter(|&row| flags[row] == 1.0).collect::<Vec<_>>())
    }

    /// How many there are.
    pub fn len(&self) -> usize {
        self.0.len
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.len == 0
    }

    /// The id at `position`, if there are so many.
    pub fn get(&self, position: usize) -> Option<usize> {
        self.values().get(position).map(|&id| id as usize)
    }

    /// The ids in order. Those that a GPU made are copied to the host on the first call, which a
    /// recorded step cannot do: there, and after a failure of the GPU, there are none.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = usize> + Clone + '_ {
        self.values().iter().map(|&id| id as usize)
    }

    /// The ids at `positions`, such as the labels of the training nodes.
    pub fn gather(&self, positions: &Self) -> Result<Self> {
        positions.require_below("gather", "position", self.len())?;
        if let Some(device) = positions.home().filter(|own| own.capabilities().builds_structure) {
            let (table, positions) = (self.on(device)?, positions.below(self.len(), device)?);
            return Ok(Self::resident(device.take(&table, &positions, table.bound())?));
        }
        let (values, positions) = (self.fetch()?, positions.fetch()?);
        Ok(Self::trusted(positions.iter().map(|&at| values[at as usize]).collect::<Vec<_>>()))
    }

    /// As an `i64` vector.
    pub fn to_tensor(&self, device: &Device) -> Result<Tensor> {
        let Some(list) = self.0.resident.as_ref().filter(|list| list.device() == device) else {
            let values = self.fetch()?.iter().map(|&id| i64::from(id)).collect();
            return Tensor::from_vec(values, &[self.len()], device);
        };
        let out = Tensor::empty("to_tensor", &[self.len()], DType::I64, device)?;
        if !out.is_empty() {
            let walk = Walk::new(&[self.len()], [&[1], &[1]]);
            device.convert(&Convert { walk, from: list.view(), to: out.view() })?;
        }
        Ok(out)
    }

    /// [`fetch`](Self::fetch) for callers that cannot fail.
    pub(crate) fn values(&self) -> &[u32] {
        self.fetch().map_or(&[], |values| values)
    }

    /// Whether one is a clone of the other.
    pub(crate) fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    pub(crate) fn cache(&self) -> &Cache {
        &self.0.cache
    }

    /// The rows and classes of `logits`, if these are a label for each row.
    pub(crate) fn require_labels(&self, op: &'static str, logits: &Tensor) -> Result<[usize; 2]> {
        match *logits.shape() {
            [rows, classes] if rows == self.len() && rows > 0 => {
                self.require_below(op, "label", classes).map(|()| [rows, classes])
            }
            ref shape => {
                let count = self.len();
                let problem = format!(
                    "logits must be [labels, classes], with a label or more; there are {count} labels, and the shape is {shape:?}"
                );
                Err(Error::shape(op, problem))
            }
        }
    }

    pub(crate) fn require_below(&self, op: &'static str, what: &str, count: usize) -> Result<()> {
        if self.0.bound <= count {
            return Ok(());
        }
        let bound = self.fetch()?.bound();
        if bound <= count {
            return Ok(());
        }
        let problem = format!("{what} {} is out of range: it must be below {count}", bound - 1);
        Err(Error::invalid(op, problem))
    }

    pub(crate) fn on(&self, device: &Device) -> Result<Arc<IdList>> {
        self.0.cache.get(&[device.id()], || match &self.0.resident {
            Some(list) if list.device() == device => Ok(list.clone()),
            _ => self.fetch()?.on(device, "ids"),
        })
    }

    /// Like [`on`](Self::on), with the least bound that a check has found.
    pub(crate) fn tight(&self, device: &Device) -> Result<Arc<IdList>> {
        self.below(self.0.host.get().map_or(self.0.bound, HostIds::bound), device)
    }

    /// Like [`on`](Self::on), for ids that are known to be below `count`, with a bound that says so.
    pub(crate) fn below(&self, count: usize, device: &Device) -> Result<Arc<IdList>> {
        if self.0.bound <= count {
            self.on(device)
        } else {
            self.fetch()?.on(device, "ids").map(Arc::new)
        }
    }

    /// The three lists of a [`Groups`] on a device.
    fn groups(&self, device: &Device) -> Result<Arc<[IdList; 3]>> {
        self.0.cache.get(&[device.id()], || {
            if self.home() == Some(device) && self.0.host.get().is_none() {
                let (list, mut ids) = (self.on(device)?, device.splice(1));
                let (sorted, positions) = device.sort_edges(list.bound(), &list, &list)?;
                ids.count_up(list.bound());
                return Ok([ids.finish(list.bound())?, sorted.offsets, positions]);
            }
            let values = self.fetch()?;
            let Groups { ids, offsets, positions } = Groups::new(values, values.bound());
            let place = |list: Vec<u32>| HostIds::new(list).on(device, "ids");
            Ok([place(ids)?, place(offsets)?, place(positions)?])
        })
    }
}

fn column(tensor: &Tensor) -> Result<Tensor> {
    match tensor.rows("ids")? {
        (_, row) if elements(row) == 1 => tensor.detach().to(&Device::cpu()),
        _ => Err(Error::shape(
            "ids",
            format!("shape {:?} does not have one value a row", tensor.shape),
        )),
    }
}

impl PartialEq for Ids {
    fn eq(&self, other: &Self) -> bool {
        self.values() == other.values()
    }
}

impl fmt::Debug for Ids {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Ids").field(&self.values()).finish()
    }
}

impl Tensor {
    /// The rows that `ids` name, in that order.
    pub fn gather(&self, ids: &Ids) -> Result<Self> {
        let (count, saved) = (self.rows("gather")?.0, ids.clone());
        ids.require_below("gather", "row", count)?;
        record_one(self, self.gather_won(ids, None)?, move |grad| {
            grad.scatter(Reduce::Sum, &saved, count)
        })
    }

    /// An untracked gather that keeps only the elements whose winner is the position gathered to.
    pub(crate) fn gather_won(&self, ids: &Ids, winners: Option<&Self>) -> Result<Self> {
        let (input, row) = (self.contiguous()?, self.rows("gather")?.1);
        let out = self.empty_like("gather", &with_rows(ids.len(), row))?;
        if !out.is_empty() {
            self.device().gather(&Gather {
                rows: ids.len(),
                width: elements(row),
                ids: Some(&*ids.below(self.shape[0], self.device())?),
                repeat: 1,
                winners: winners.map(Self::view),
                input: input.view(),
                out: out.view(),
            })?;
        }
        Ok(out)
    }

    /// Folds row `i` into row `ids[i]` of `count` rows. Rows that receive nothing are zero.
    pub(crate) fn scatter(&self, by: Reduce, ids: &Ids, count: usize) -> Result<Self> {
        let shape = with_rows(count, self.rows("scatter")?.1);
        let out = Self::zeros_for("scatter", &shape, self.dtype, self.device())?;
        let winners = by
            .has_winner()
            .then(|| Self::empty("scatter", &shape, DType::U32, self.device()))
            .transpose()?;
        self.scatter_into(by, ids, &out, winners.as_ref())?;
        let ids = ids.clone();
        record_one(self, out, move |grad| match &winners {
            None => grad.gather(&ids),
            Some(winners) if grad.is_tracked() => {
                grad.gather(&ids)?.keep_or(&grad.ones_like()?.gather_won(&ids, Some(winners))?, 0.0)
            }
            Some(winners) => grad.gather_won(&ids, Some(winners)),
        })
    }

    /// An untracked scatter into tensors that nothing else reads yet.
    pub(crate) fn scatter_into(
        &self,
        by: Reduce,
        ids: &Ids,
        out: &Self,
        winners: Option<&Self>,
    ) -> Result<()> {
        if self.is_empty() {
            return Ok(());
        }
        let (input, groups) = (self.contiguous()?, ids.groups(self.device())?);
        let [targets, offsets, positions] = &*groups;
        self.device().scatter(&Scatter {
            by,
            width: self.len() / ids.len(),
            ids: targets,
            offsets,
            positions,
            input: input.view(),
            out: out.view(),
            winners: winners.map(Self::view),
        })
    }
}
