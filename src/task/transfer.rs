//! Starts a model from the weights of another run.

use super::ByType;
use super::description::Description;
use crate::nn::Params;
use crate::{Error, Result, Tensor};

/// Whether a parameter gives the outputs, whose meaning depends on the labels.
fn is_output(description: &Description, name: &str) -> bool {
    let is_last_layer = description.columns.is_none()
        && description.level == super::description::Level::Node
        && name.starts_with(&format!("layers.{}.", description.settings.layers - 1));
    is_last_layer || name.starts_with("output")
}

/// Copies what fits of the `weights` of the model `start` into `params`, and says what it did.
pub fn start_from(
    (start, weights): (&Description, &ByType),
    description: &Description,
    params: &mut Params,
) -> Result<String> {
    let (mut state, mut fresh) = (params.state()?, Vec::new());
    let keeps_outputs =
        start.target.is_like(&description.target) && start.classes == description.classes;
    for (name, own) in &mut state {
        let given = weights.get(name).filter(|_| keeps_outputs || !is_output(description, name));
        match given.map(|given| (given, given.shape(), own.shape())) {
            Some((given, before, now)) if before == now => *own = given.clone(),
            // New categories come after the known ones, and start as the unknown one does.
            Some((given, &[known, before], &[all, now]))
                if name.contains(".tables.") && before == now && known < all =>
            {
                let new = Tensor::zeros(&[all - known, now], given.dtype(), given.device())?;
                *own = Tensor::concat(&[given, &new], 0)?;
            }
            _ => fresh.push(name.clone()),
        }
    }
    if fresh.len() == state.len() {
        return Err(Error::invalid("init", "none of these weights fits the new model"));
    }
    params.load(&state)?;
    Ok(match fresh.is_empty() {
        true => "starting from all the weights of the earlier run".into(),
        false => {
            format!("starting from the earlier run, but for these weights: {}", fresh.join(", "))
        }
    })
}
