//! What `train` prints before and after the epochs.

use fusegraph::Device;
use fusegraph::task::{ColumnUse, Epoch, Metric, Score, Task};
use serde_json::json;

use crate::compute::{self, median};
use crate::console::{printable, say};

/// What was done with each column.
pub fn print_columns(columns: &[ColumnUse]) {
    let columns = Vec::from_iter(
        columns
            .iter()
            .map(|own| [&own.table, &own.name, &own.treatment].map(|cell| printable(cell))),
    );
    let [first, second] = [0, 1]
        .map(|at| columns.iter().map(|own| own[at].chars().count()).fold(0, usize::max).min(32));
    columns
        .iter()
        .for_each(|[table, name, words]| say(format!("{table:first$}  {name:second$}  {words}")));
}

pub fn figure(metric: Metric, score: Option<f64>) -> String {
    match score {
        None => "not measured".into(),
        Some(score) if metric == Metric::Accuracy => format!("{:.1}%", 100.0 * score),
        Some(score) => Score::figure(score),
    }
}

pub struct Ending<'a> {
    pub task: Task,
    pub metric: Metric,
    pub best: Epoch,
    pub history: Vec<Epoch>,
    pub scores: Vec<Score>,
    pub device: &'a Device,
}

impl Ending<'_> {
    fn last(&self) -> &Epoch {
        self.history.last().unwrap_or(&self.best)
    }

    fn epoch_ms(&self) -> f64 {
        let durations = self.history.iter().filter_map(Epoch::duration);
        median(&mut Vec::from_iter(durations.map(|time| time.as_secs_f64() * 1e3)))
    }

    pub fn json(&self) -> String {
        let each = |own: &Score| {
            (
                own.metric.to_string(),
                json!({ "val": own.val, "test": own.test, "baseline": own.baseline }),
            )
        };
        let line = json!({
            "best_epoch": self.best.number(),
            "val_accuracy": self.best.val_accuracy(),
            "test_accuracy": self.best.test_accuracy(),
            "last_test_accuracy": self.last().test_accuracy(),
            "epoch_ms": self.epoch_ms(),
            "peak_bytes": self.device.memory_stats().peak,
            "device": compute::kind(self.device),
            "task": self.task,
            "metric": self.metric,
            "val_score": self.best.val_score(),
            "test_score": self.best.test_score(),
            "scores": serde_json::Map::from_iter(self.scores.iter().map(each)),
        });
        line.to_string()
    }

    pub fn words(&self) -> String {
        let (metric, best, device) = (self.metric, self.best.number(), self.device);
        let [validation, test] =
            [self.best.val_score(), self.best.test_score()].map(|own| figure(metric, own));
        let row = |name: &str, [val, test, baseline]: [String; 3]| {
            format!("{name:18}{val:>14}{test:>14}{baseline:>14}")
        };
        let mut lines = vec![
            format!(
                "best epoch {best} of {}: validation {metric} {validation}, test {metric} {test}",
                self.last().number()
            ),
            row("", ["validation", "test", "baseline"].map(String::from)),
        ];
        lines.extend(self.scores.iter().map(|own| {
            row(
                &own.metric.to_string(),
                [own.val, own.test, own.baseline].map(|it| figure(own.metric, it)),
            )
        }));
        let megabytes = device.memory_stats().peak as f64 / 1e6;
        lines.push(format!(
            "{:.2} ms an epoch and {megabytes:.1} MB at the peak, on {device}",
            self.epoch_ms()
        ));
        lines.join("\n")
    }
}
