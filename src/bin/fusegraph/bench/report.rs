//! What `bench` finds, as JSON and as a table.

use serde::Serialize;

pub const NEW_BATCH: &str = "new batch";

/// The columns of the table.
#[derive(Clone, Copy, Serialize)]
pub struct Costs {
    pub prepare_ms: f64,
    pub forward_ms: f64,
    pub train_ms: f64,
    pub peak_bytes: usize,
}

#[derive(Serialize)]
pub struct Figures {
    #[serde(flatten)]
    pub costs: Costs,
    pub output_norm: f64,
    pub gradient_norm: f64,
    /// The largest difference from the fused mode's outputs and gradients, relative to the largest
    /// element of the same tensor.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub difference: Option<f64>,
}

#[derive(Serialize)]
pub struct NewBatch {
    #[serde(flatten)]
    pub costs: Costs,
    /// Of one batch from the same corpus, used on every step.
    pub fixed_train_ms: f64,
    pub ratio: f64,
}

#[derive(Serialize)]
#[serde(untagged)]
pub enum Outcome<T> {
    Measured(T),
    TooLarge {
        error: String,
        /// Of the per-edge tensors, where there are any.
        #[serde(skip_serializing_if = "Option::is_none")]
        needed_bytes: Option<u64>,
    },
}

/// One mode's results. Programs expect one line of JSON for each mode, so the new batches are a
/// field of the fused mode's.
#[derive(Serialize)]
pub struct Line {
    pub mode: &'static str,
    pub device: &'static str,
    #[serde(flatten)]
    pub outcome: Outcome<Figures>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub new_batch: Option<Outcome<NewBatch>>,
}

pub fn header() -> String {
    format!(
        "{:<13}{:>12}{:>12}{:>12}{:>10}",
        "mode", "prepare ms", "forward ms", "train ms", "peak MB"
    )
}

impl Costs {
    fn row(&self, name: &str) -> String {
        let Self { prepare_ms, forward_ms, train_ms, peak_bytes } = self;
        let megabytes = *peak_bytes as f64 / 1e6;
        format!("{name:<13}{prepare_ms:>12.3}{forward_ms:>12.3}{train_ms:>12.3}{megabytes:>10.1}")
    }
}

impl<T> Outcome<T> {
    fn row(&self, name: &str, measured: impl FnOnce(&T) -> String) -> String {
        match self {
            Self::Measured(figures) => measured(figures),
            Self::TooLarge { error, needed_bytes: None } => {
                format!("{name:<13}does not fit: {error}")
            }
            Self::TooLarge { error, needed_bytes: Some(bytes) } => format!(
                "{name:<13}does not fit: its per-edge tensors take about {} MB\n\n{error}",
                bytes / 1_000_000
            ),
        }
    }
}

impl Line {
    /// The mode's rows of the table, and how a mode after the fused one compares with it.
    pub fn rows(&self, fused: Option<Costs>) -> String {
        let own = self.outcome.row(self.mode, |Figures { costs, difference, .. }| {
            let row = costs.row(self.mode);
            let Some((fused, difference)) = fused.zip(*difference) else { return row };
            let faster = costs.train_ms / fused.train_ms;
            let smaller = costs.peak_bytes as f64 / fused.peak_bytes as f64;
            format!(
                "{row}\n\nfused trains {faster:.1} times as fast in 1/{smaller:.1} of the memory; \
                 largest relative difference {difference:.1e}"
            )
        });
        let Some(new_batch) = &self.new_batch else { return own };
        let next = new_batch.row(NEW_BATCH, |NewBatch { costs, fixed_train_ms, ratio }| {
            format!("{}  {ratio:.2}x a fixed batch's {fixed_train_ms:.3} ms", costs.row(NEW_BATCH))
        });
        format!("{own}\n{next}")
    }
}
