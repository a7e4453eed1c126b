//! The named parameters of a model.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use super::Init;
use super::scale::LossScale;
use crate::{DType, Device, Error, Result, Tensor, rng};

/// A layer's handle on one parameter. [`Pass::get`](super::Pass::get) turns it into a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Param {
    pub(super) owner: u64,
    pub(super) index: usize,
}

#[derive(Debug)]
pub(crate) struct Entry {
    pub name: String,
    pub tensor: Tensor,
    pub trainable: bool,
    /// Whether the optimizer must leave it as it is.
    pub frozen: bool,
}

/// Owns a model's parameters, and the step counter that drives dropout. Layers hold only handles.
#[derive(Debug)]
pub struct Params {
    pub(crate) id: u64,
    pub(crate) entries: Vec<Entry>,
    /// Further names that entries are stored under.
    aliases: Vec<(String, usize)>,
    pub(super) seed: u64,
    /// Selects the dropout masks, together with the step. Each process of a job has its own.
    pub(crate) stream: u64,
    /// What passes compute in. The parameters are kept in its wide type.
    pub(super) dtype: DType,
    /// Only in `f16`.
    pub(crate) scale: Option<LossScale>,
    /// An `f64` on the device, so that a replayed step advances it.
    pub(super) step: Tensor,
}

impl Params {
    /// An empty set of `f32` parameters. Initial values depend on `seed` and the parameter's name.
    pub fn new(device: &Device, seed: u64) -> Result<Self> {
        Self::with_dtype(device, seed, DType::F32)
    }

    /// Like [`new`](Self::new), for a model that computes in any floating-point type.
    ///
    /// With a 16-bit type, training is in mixed precision. The parameters, their gradients and the
    /// optimizer's state stay `f32`, and each pass computes with rounded copies. In `f16`, small
    /// gradients would vanish, so [`Pass::backward`](super::Pass::backward) scales the loss up and
    /// the gradients down again. The optimizer skips a step that overflowed and halves the scale.
    pub fn with_dtype(device: &Device, seed: u64, dtype: DType) -> Result<Self> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        dtype.require_arithmetic("params")?;
        device.require_products("params", dtype)?;
        let scale = (dtype == DType::F16).then(|| LossScale::new(device)).transpose()?;
        let (id, step) =
            (NEXT_ID.fetch_add(1, Ordering::Relaxed), Tensor::zeros(&[], DType::F64, device)?);
        Ok(Self {
            id,
            entries: Vec::new(),
            aliases: Vec::new(),
            seed,
            stream: 0,
            dtype,
            scale,
            step,
        })
    }

    /// A place for a layer's parameters, whose names start with `name.` unless it is empty.
    pub fn scope(&mut self, name: &str) -> Scope<'_> {
        Scope { params: self, prefix: name.into() }
    }

    /// Where the parameters are.
    pub fn device(&self) -> &Device {
        self.step.device()
    }

    /// Keeps the parameter called `name`, or all that is now in the scope `name`, as it is: no
    /// gradient is computed for it, and neither weight decay nor momentum moves it. Running
    /// statistics in the scope stay too. The empty name is the whole model.
    ///
    /// A [`Replay`](crate::Replay) repeats the step that it recorded, so make a new one afterwards.
    ///
    /// ```
    /// use fusegraph::Device;
    /// use fusegraph::nn::{Linear, Params};
    ///
    /// let mut params = Params::new(&Device::cpu(), 0)?;
    /// let encoder = Linear::builder(8, 4).build(params.scope("encoder"))?;
    /// let head = Linear::builder(4, 2).build(params.scope("head"))?;
    /// params.freeze("encoder")?;
    /// # Ok::<(), fusegraph::Error>(())
    /// ```
    pub fn freeze(&mut self, name: &str) -> Result<()> {
        self.set_frozen(name, true)
    }

    /// Undoes [`freeze`](Self::freeze) for a parameter or a scope. An optimizer counts its steps
    /// for the whole model, so start a new Adam if its bias correction should start anew.
    pub fn unfreeze(&mut self, name: &str) -> Result<()> {
        self.set_frozen(name, false)
    }

    fn set_frozen(&mut self, name: &str, frozen: bool) -> Result<()> {
        let is_within = |own: &str| {
            let rest = own.strip_prefix(name);
            name.is_empty() || rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        let found: Vec<usize> =
            self.names().filter(|(own, _)| is_within(own)).map(|(_, index)| index).collect();
        if found.is_empty() {
            let known = self.names().map(|(own, _)| own);
            return Err(Error::not_found("parameter or scope", name, known));
        }
        found.into_iter().for_each(|index| self.entries[index].frozen = frozen);
        Ok(())
    }

    /// How many training steps have begun.
    pub fn step(&self) -> Result<u64> {
        Ok(self.step.item()? as u64)
    }

    /// Sets the step counter, to resume a run with the dropout masks that it would have had.
    pub fn set_step(&mut self, step: u64) -> Result<()> {
        self.step.assign(&Tensor::from_vec(vec![step as f64], &[], &Device::cpu())?)
    }

    /// The name and shape of each parameter and buffer, in the order that they were added.
    pub fn shapes(&self) -> impl ExactSizeIterator<Item = (&str, &[usize])> {
        self.entries.iter().map(|entry| (entry.name.as_str(), entry.tensor.shape()))
    }

    /// Each name in a `state_dict`, with its entry.
    pub(super) fn names(&self) -> impl Iterator<Item = (&String, usize)> + Clone {
        let aliases = self.aliases.iter().map(|(name, index)| (name, *index));
        self.entries.iter().map(|entry| &entry.name).zip(0..).chain(aliases)
    }

    /// A copy of every parameter and buffer, by name: a `state_dict`.
    pub fn state(&self) -> Result<BTreeMap<String, Tensor>> {
        self.names().map(|(name, at)| Ok((name.clone(), self.entries[at].tensor.copy()?))).collect()
    }

    /// Takes all values from `state`, converting type and device. The names and shapes must be
    /// exactly those of the model; otherwise nothing changes. The `module.` and `_orig_mod.` that
    /// PyTorch's wrappers put before all names are passed over.
    pub fn load(&mut self, state: &BTreeMap<String, Tensor>) -> Result<()> {
        let wrappers = self.wrappers_len(state);
        let state = state.iter().map(|(name, own)| (name[wrappers..].to_owned(), own));
        let state: BTreeMap<String, &Tensor> = state.collect();
        for Entry { name, tensor, .. } in &self.entries {
            let given = state
                .get(name)
                .ok_or_else(|| Error::not_found("stored tensor", name, state.keys()))?;
            if given.shape() != tensor.shape() {
                let problem = format!(
                    "`{name}` has shape {:?} in the model, and {:?} as stored",
                    tensor.shape(),
                    given.shape()
                );
                return Err(Error::shape("load", problem));
            }
        }
        let names = || self.names().map(|(name, _)| name);
        if let Some(extra) = state.keys().find(|&name| names().all(|known| known != name)) {
            return Err(Error::not_found("parameter", extra, names()));
        }
        self.entries.iter_mut().try_for_each(|entry| entry.tensor.make_exclusive())?;
        self.entries.iter_mut().try_for_each(|entry| entry.tensor.assign(state[&entry.name]))
    }

    /// The length of the wrappers' prefixes that all names have, and the model's do not.
    fn wrappers_len(&self, state: &BTreeMap<String, Tensor>) -> usize {
        let mut len = 0;
        loop {
            let names = || state.keys().map(|name| &name[len..]);
            let is_shared = |prefix: &&str| names().all(|name| name.starts_with(prefix));
            let is_foreign = |name: &str| self.names().all(|(known, _)| known != name);
            match ["module.", "_orig_mod."].into_iter().find(is_shared) {
                Some(prefix) if names().any(is_foreign) => len += prefix.len(),
                _ => return len,
            }
        }
    }
}

/// Adds parameters under a common prefix.
#[derive(Debug)]
pub struct Scope<'a> {
    params: &'a mut Params,
    prefix: String,
}

impl Scope<'_> {
    fn path(&self, name: &str) -> String {
        [&self.prefix, name]
            .iter()
            .filter(|part| !part.is_empty())
            .copied()
            .collect::<Vec<_>>()
            .join(".")
    }

    pub(super) fn dtype(&self) -> DType {
        self.params.dtype
    }

    pub(super) fn device(&self) -> &Device {
        self.params.device()
    }

    /// A scope within this one.
    pub fn scope(&mut self, name: &str) -> Scope<'_> {
        Scope { prefix: self.path(name), params: self.params }
    }

    /// Adds a trainable parameter.
    pub fn param(&mut self, name: &str, shape: &[usize], init: Init) -> Result<Param> {
        self.add(name, shape, init, true)
    }

    /// Adds a tensor that is stored with the parameters but not trained.
    pub fn buffer(&mut self, name: &str, shape: &[usize], init: Init) -> Result<Param> {
        self.add(name, shape, init, false)
    }

    /// Stores the parameters of the inner scope `own` under `other` too, as PyTorch does for a
    /// module with two names.
    pub(super) fn alias(&mut self, own: &str, other: &str) {
        let (own, other) = (self.path(own) + ".", self.path(other));
        let Params { entries, aliases, .. } = &mut *self.params;
        aliases.extend(entries.iter().enumerate().filter_map(|(index, entry)| {
            Some((format!("{other}.{}", entry.name.strip_prefix(&own)?), index))
        }));
    }

    fn add(&mut self, name: &str, shape: &[usize], init: Init, trainable: bool) -> Result<Param> {
        let (name, params) = (self.path(name), &mut *self.params);
        if params.names().any(|known| *known.0 == name) {
            return Err(Error::invalid(
                "params",
                format!("there already is a parameter `{name}`; give each layer its own scope"),
            ));
        }
        let tensor = init.draw(
            shape,
            rng::derive_named(params.seed, &name),
            params.dtype.wide(),
            params.device(),
        )?;
        params.entries.push(Entry { name, tensor, trainable, frozen: false });
        Ok(Param { owner: params.id, index: params.entries.len() - 1 })
    }
}
