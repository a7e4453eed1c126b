//! The labelled nodes or graphs: the loss on some of them, and the outcome on others.

use super::description::Target;
use super::encoding::Scale;
use super::labels::Labels;
use super::outcome::{Outcome, largest};
use super::{Metric, Task};
use crate::{DType, Device, Ids, Result, Tensor};

pub struct Examples {
    pub labels: Labels,
    /// The rows for training, validation and test.
    pub parts: [Ids; 3],
    /// Of the training labels: each class's share, or each column's mean and deviation.
    pub usual: Vec<Scale>,
    /// Whether rare classes count as much in the loss as common ones.
    pub is_balanced: bool,
}

/// What a model should answer for some examples, on its device.
#[allow(clippy::large_enum_variant, reason = "a step has one")]
pub enum Wanted {
    Classes(Ids),
    /// The places of the right classes among all logits, and a weight for each.
    WeightedClasses(Ids, Tensor),
    /// A weight of zero marks an unknown value.
    Values {
        values: Tensor,
        weights: Tensor,
    },
}

impl Wanted {
    /// The mean loss of the model's outputs.
    pub fn loss(&self, target: &Target, outputs: &Tensor) -> Result<Tensor> {
        let (losses, weights) = match self {
            Self::Classes(classes) => return outputs.cross_entropy(classes),
            Self::WeightedClasses(places, weights) => {
                (outputs.log_softmax()?.reshape(&[outputs.len()])?.gather(places)?.neg()?, weights)
            }
            Self::Values { values, weights } => match (target.task, target.metric) {
                (Task::Multilabel, _) => (outputs.softplus()?.sub(&outputs.mul(values)?)?, weights),
                (_, Metric::Mae) => (outputs.sub(values)?.abs()?, weights),
                _ => (outputs.sub(values)?.square()?, weights),
            },
        };
        losses.mul(weights)?.mean_all()
    }
}

impl Examples {
    pub fn wanted(&self, target: &Target, rows: &Ids, device: &Device) -> Result<Wanted> {
        let width = self.usual.len();
        let Labels::Values(all, _) = &self.labels else {
            let classes = Vec::from_iter(rows.iter().map(|row| self.labels.class(row)));
            if !self.is_balanced {
                return Ok(Wanted::Classes(Ids::new(&classes)?));
            }
            let present = self.usual.iter().filter(|class| class.mean > 0.0).count() as f64;
            let weights =
                classes.iter().map(|&class| (1.0 / (present * self.usual[class].mean)) as f32);
            let places = classes.iter().enumerate().map(|(row, class)| row * width + class);
            let weights = Tensor::from_vec(weights.collect(), &[rows.len()], device)?;
            return Ok(Wanted::WeightedClasses(Ids::new(&Vec::from_iter(places))?, weights));
        };
        let cell = |(at, &value): (usize, &f64)| match target.task {
            _ if value.is_nan() => (0.0, 0.0),
            Task::Regress => (target.scales[at].apply(value), 1.0),
            _ => {
                let share =
                    if value == 1.0 { self.usual[at].mean } else { 1.0 - self.usual[at].mean };
                (value as f32, if self.is_balanced { 0.5 / share as f32 } else { 1.0 })
            }
        };
        let cells =
            rows.iter().flat_map(|row| all[row * width..][..width].iter().enumerate().map(cell));
        let (values, weights): (Vec<f32>, Vec<f32>) = cells.unzip();
        let put = |cells| Tensor::from_vec(cells, &[rows.len(), width], device);
        Ok(Wanted::Values { values: put(values)?, weights: put(weights)? })
    }

    /// What the host needs of a model's outputs. Unless they are wanted `whole`, that of a
    /// classifier is only each row's class.
    pub fn summary(&self, outputs: Tensor, whole: bool) -> Result<Tensor> {
        match self.labels {
            Labels::Classes(_) if !whole => outputs.argmax(1),
            _ => Ok(outputs),
        }
    }

    /// The columns of a [`summary`](Self::summary).
    pub fn summary_width(&self, whole: bool) -> usize {
        if matches!(self.labels, Labels::Classes(_)) && !whole { 1 } else { self.usual.len() }
    }

    /// `summary` has a row for each example of the part.
    pub fn outcome(
        &self,
        target: &Target,
        part: usize,
        mut summary: Vec<f64>,
        whole: bool,
    ) -> Outcome {
        let (rows, width) = (&self.parts[part], self.usual.len());
        let Labels::Values(all, _) = &self.labels else {
            let truth = rows.iter().map(|row| self.labels.class(row)).collect();
            if !whole {
                let predicted = summary.iter().map(|&class| class as usize).collect();
                return Outcome::Classes { truth, predicted, probabilities: Vec::new(), width };
            }
            let predicted = summary.chunks(width).map(largest).collect();
            target.finish(&mut summary, width);
            return Outcome::Classes { truth, predicted, probabilities: summary, width };
        };
        let truth = rows.iter().flat_map(|row| &all[row * width..][..width]).copied().collect();
        target.finish(&mut summary, width);
        match target.task {
            Task::Regress => Outcome::Values { truth, predicted: summary, width },
            _ => Outcome::Labels { truth, probabilities: summary, width },
        }
    }

    /// What tells these examples from others.
    pub fn words(&self) -> Box<dyn Iterator<Item = u64> + '_> {
        let parts = self.parts.iter().flat_map(Ids::iter).map(|row| row as u64);
        match &self.labels {
            Labels::Classes(all) => {
                Box::new(all.iter().map(|own| own.unwrap_or(0) as u64).chain(parts))
            }
            Labels::Values(all, _) => Box::new(all.iter().map(|own| own.to_bits()).chain(parts)),
        }
    }
}

/// A tensor's elements on the host.
pub fn download(tensor: &Tensor) -> Result<Vec<f64>> {
    tensor.detach().to(&Device::cpu())?.cast(DType::F64)?.to_vec()
}

impl Target {
    /// Turns rows of outputs into probabilities, or into numbers in the label's own units.
    pub fn finish(&self, outputs: &mut [f64], width: usize) {
        for row in outputs.chunks_mut(width) {
            match self.task {
                Task::Class => {
                    let most = row[largest(row)];
                    row.iter_mut().for_each(|own| *own = (*own - most).exp());
                    let sum: f64 = row.iter().sum();
                    row.iter_mut().for_each(|own| *own /= sum);
                }
                Task::Multilabel => {
                    row.iter_mut().for_each(|own| *own = 1.0 / (1.0 + (-*own).exp()))
                }
                _ => row
                    .iter_mut()
                    .zip(&self.scales)
                    .for_each(|(own, scale)| *own = scale.mean + *own * scale.deviation),
            }
        }
    }
}
