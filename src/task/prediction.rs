//! What a model says about a data set.

use super::attention::Attention;
use super::data::Data;
use super::table::{Table, cell};
use super::{bad_data, bad_settings};
use crate::{Device, Ids, Result, Tensor};

/// The result of [`Model::predict`](super::Model::predict), on the host. It has a row for each node
/// of the classified type, or for each graph.
pub struct Prediction {
    logits: Tensor,
    classes: Ids,
    /// Of each row's predicted class.
    probabilities: Vec<f32>,
    /// The title of the table's id column.
    heading: &'static str,
    names: Option<Vec<String>>,
    attention: Option<Attention>,
    notes: Vec<String>,
    warnings: Vec<String>,
}

impl Prediction {
    pub(super) fn new(
        logits: &Tensor,
        heading: &'static str,
        names: Option<Vec<String>>,
        attention: Option<Attention>,
        Data { notes, warnings, .. }: Data,
    ) -> Result<Self> {
        let logits = logits.to(&Device::cpu())?;
        let probabilities = logits.softmax()?.max(1)?.to_vec::<f32>()?;
        if let Some(row) = probabilities.iter().position(|probability| probability.is_nan()) {
            return Err(bad_data(format!(
                "the prediction for row {row} is NaN; look for NaN in the features"
            )));
        }
        let classes = Ids::from_tensor(&logits.argmax(1)?)?;
        Ok(Self { logits, classes, probabilities, heading, names, attention, notes, warnings })
    }

    /// The `[rows, classes]` scores. Their `softmax` gives the probabilities.
    pub fn logits(&self) -> &Tensor {
        &self.logits
    }

    /// The likeliest class of each row.
    pub fn classes(&self) -> &Ids {
        &self.classes
    }

    /// Each row's id in the user's file, if that has ids other than row numbers.
    pub fn row_names(&self) -> Option<&[String]> {
        self.names.as_deref()
    }

    /// What was chosen on the caller's behalf, such as predicting layer by layer, in sentences for
    /// a user.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// What may be a mistake in the data, in sentences for a user.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// A table of each row's id, its class and that class's probability.
    pub fn to_csv(&self) -> Result<String> {
        let mut table = Table::new(&[self.heading, "prediction", "probability"])?;
        for (row, (class, probability)) in self.classes.iter().zip(&self.probabilities).enumerate()
        {
            let id = self.names.as_ref().map_or_else(|| row.to_string(), |names| cell(&names[row]));
            table.row([id, class.to_string(), probability.to_string()])?;
        }
        table.finish()
    }

    /// A table of the attention weight of each layer, edge and head. It needs
    /// [`Model::with_attention`](super::Model::with_attention).
    pub fn attention_csv(&self) -> Result<String> {
        self.attention()?.table()
    }

    /// A picture of the last layer's heaviest edges into the node with this name or row number. It
    /// needs [`Model::with_attention`](super::Model::with_attention).
    pub fn attention_svg(&self, node: &str) -> Result<String> {
        self.attention()?.picture(node)
    }

    fn attention(&self) -> Result<&Attention> {
        let problem = "no attention weights were kept; call `Model::with_attention` first";
        self.attention.as_ref().ok_or_else(|| bad_settings(problem))
    }
}

impl std::fmt::Debug for Prediction {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Prediction").field("logits", &self.logits).finish_non_exhaustive()
    }
}
