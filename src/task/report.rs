//! `report.html`: one page without scripts or other files, in which all data stays text.

use super::curves::{self, tick_label, ticks};
use super::description::{Description, Target};
use super::outcome::{Outcome, binary, label_column};
use super::problem::Remarks;
use super::progress::Progress;
use super::svg::{COLORS, FAINT, INK, Svg, escaped};
use super::{Metric, Score};

/// The most classes or labels that a table shows, and the most points in a picture.
const ROWS: usize = 30;
const POINTS: usize = 2000;

const HEAD: &str = r#"<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
body { font: 16px/1.45 sans-serif; color: #222; background: white; max-width: 920px; margin: 2em auto; padding: 0 1em; overflow-wrap: anywhere }
h1 { font-size: 1.5em } h2 { font-size: 1.15em; margin-top: 2em }
svg { max-width: 100%; height: auto }
div { overflow-x: auto }
table { border-collapse: collapse }
th, td { padding: 0.3em 0.8em; border-bottom: 1px solid #d9d9d9; text-align: left; overflow-wrap: break-word; max-width: 30em }
.figures td, .figures th + th { text-align: right; font-variant-numeric: tabular-nums }
</style>
"#;

pub struct Report<'a> {
    pub description: &'a Description,
    pub remarks: &'a Remarks,
    pub progress: &'a Progress,
    pub scores: &'a [Score],
    /// For validation and test.
    pub outcomes: &'a [Outcome; 2],
}

fn element(tag: &str, text: &str) -> String {
    format!("<{tag}>{}</{tag}>\n", escaped(text))
}

/// `rows` are markup already.
fn table(
    class: &str,
    headings: impl IntoIterator<Item = impl AsRef<str>>,
    rows: impl Iterator<Item = String>,
) -> String {
    let headings: String = headings.into_iter().map(|own| element("th", own.as_ref())).collect();
    let rows: String = rows.map(|row| format!("<tr>{row}</tr>\n")).collect();
    format!("<div><table class=\"{class}\">\n<tr>{headings}</tr>\n{rows}</table></div>\n")
}

fn figures(name: &str, values: &[Option<f64>]) -> String {
    let cells =
        values.iter().map(|own| element("td", &own.map_or("not measured".into(), Score::figure)));
    element("th", name) + &String::from_iter(cells)
}

/// Rare classes share the last row and column, if there are too many.
fn confusion(target: &Target, truth: &[usize], predicted: &[usize], width: usize) -> String {
    let mut counts = vec![0usize; width];
    truth.iter().chain(predicted).for_each(|&class| counts[class] += 1);
    let mut shown = Vec::from_iter((0..width).filter(|&class| counts[class] > 0));
    shown.sort_by_key(|&class| std::cmp::Reverse(counts[class]));
    let has_others = shown.len() > ROWS;
    shown.truncate(ROWS);
    shown.sort_unstable();
    let names =
        shown.iter().map(|&class| target.name(class)).chain(has_others.then(|| "(others)".into()));
    let names = Vec::from_iter(names);
    let place = |class: &usize| shown.binary_search(class).unwrap_or(ROWS);
    let mut cells = vec![vec![0usize; names.len()]; names.len()];
    truth.iter().zip(predicted).for_each(|(truth, own)| cells[place(truth)][place(own)] += 1);
    let rows = names.iter().zip(&cells).map(|(name, row)| {
        let total = row.iter().sum::<usize>().max(1) as f64;
        let cell = |&count: &usize| {
            format!(
                "<td style=\"background: rgba(86, 180, 233, {:.2})\">{count}</td>",
                count as f64 / total
            )
        };
        element("th", name) + &String::from_iter(row.iter().map(cell))
    });
    table("figures", ["true \\ predicted".into()].iter().chain(&names), rows)
}

/// Predicted against true values, on one scale.
fn scatter(name: &str, pairs: &[(f64, f64)]) -> String {
    const SIDE: f64 = 330.0;
    let all = || pairs.iter().flat_map(|own| [own.0, own.1]);
    let (low, high) =
        (all().fold(f64::INFINITY, f64::min), all().fold(f64::NEG_INFINITY, f64::max));
    let span = (high - low).max(1e-6 * high.abs()).max(1e-30);
    if !span.is_finite() || pairs.is_empty() {
        return String::new();
    }
    let step = ticks(span, 0.0)[1];
    let first = (low / step).floor();
    let steps = ((high / step).ceil() - first).max(1.0);
    let share = |value: f64| (value / step - first) / steps;
    let place = |x: f64, y: f64| (95.0 + SIDE * x, 40.0 + SIDE * (1.0 - y));
    let mut svg = Svg::new(455.0, 425.0);
    for tick in (0..=steps as usize).map(|tick| tick as f64) {
        let (at, label) = (tick / steps, tick_label((first + tick) * step + 0.0));
        svg.line([place(0.0, at), place(1.0, at)], FAINT, 1.0);
        svg.line([place(at, 0.0), place(at, 1.0)], FAINT, 1.0);
        svg.text((87.0, place(0.0, at).1), "end", INK, &label);
        svg.text((place(at, 0.0).0, 386.0), "middle", INK, &label);
    }
    svg.line([place(0.0, 0.0), place(1.0, 1.0)], COLORS[1], 1.5);
    for &(truth, own) in pairs.iter().step_by(pairs.len().div_ceil(POINTS)) {
        svg.dot(place(share(truth), share(own)), 2.2, &format!("{}80", COLORS[0]));
    }
    svg.text((95.0, 18.0), "start", INK, &format!("predicted {name}"));
    svg.text((260.0, 410.0), "middle", INK, &format!("true {name}"));
    svg.finish()
}

/// How the scores of the held-out links and of the random pairs are spread.
fn spread(scores: &[(f64, bool)]) -> String {
    const BINS: usize = 40;
    let all = || scores.iter().map(|own| own.0);
    let (low, high) =
        (all().fold(f64::INFINITY, f64::min), all().fold(f64::NEG_INFINITY, f64::max));
    let mut counts = [[0usize; BINS]; 2];
    for &(score, is_link) in scores {
        counts[usize::from(!is_link)]
            [(((score - low) / (high - low) * BINS as f64) as usize).min(BINS - 1)] += 1;
    }
    let most = counts.as_flattened().iter().copied().fold(1, usize::max) as f64;
    let place = |bin: usize, count: usize| {
        (40.0 + 560.0 * bin as f64 / BINS as f64, 240.0 - 195.0 * count as f64 / most)
    };
    let mut svg = Svg::new(640.0, 295.0);
    svg.line([place(0, 0), place(BINS, 0)], FAINT, 1.0);
    for (at, (name, counts)) in ["held-out links", "random pairs"].iter().zip(&counts).enumerate() {
        let steps = counts
            .iter()
            .enumerate()
            .flat_map(|(bin, &count)| [place(bin, count), place(bin + 1, count)]);
        svg.line(steps, COLORS[at], 2.0);
        svg.text((40.0 + 160.0 * at as f64, 18.0), "start", COLORS[at], name);
    }
    for bin in (0..=BINS).step_by(BINS / 4) {
        svg.text(
            (place(bin, 0).0, 256.0),
            "middle",
            INK,
            &format!("{:.1}", low + (high - low) * bin as f64 / BINS as f64),
        );
    }
    svg.text((320.0, 280.0), "middle", INK, "score");
    svg.finish()
}

impl Report<'_> {
    /// The answers on the test examples, or without any on the validation examples.
    fn answers(&self) -> String {
        let target = &self.description.target;
        let parts = self.outcomes.iter().zip(["validation", "test"]);
        let Some((outcome, part)) = parts.rev().find(|own| !own.0.is_empty()) else {
            return String::new();
        };
        let first = |shown: usize, all: usize| {
            if all > shown { format!(", for the first {shown} of {all}") } else { String::new() }
        };
        let (title, body) = match outcome {
            Outcome::Classes { truth, predicted, width, .. } => (
                format!("Confusion matrix of the {part} examples"),
                confusion(target, truth, predicted, *width),
            ),
            Outcome::Labels { truth, probabilities, width } => {
                let metrics = [Metric::MacroF1, Metric::RocAuc, Metric::AveragePrecision];
                let row = |at: usize| {
                    figures(
                        &target.name(at),
                        &metrics
                            .map(|by| binary(by, label_column(truth, probabilities, *width, at))),
                    )
                };
                let body = table(
                    "figures",
                    ["label", "f1", "roc-auc", "average-precision"],
                    (0..ROWS.min(*width)).map(row),
                );
                (format!("Each label on the {part} examples{}", first(ROWS, *width)), body)
            }
            Outcome::Values { truth, predicted, width } => {
                let picture = |at: usize| {
                    let pairs = truth
                        .iter()
                        .copied()
                        .zip(predicted.iter().copied())
                        .skip(at)
                        .step_by(*width);
                    scatter(
                        &target.name(at),
                        &Vec::from_iter(pairs.filter(|own| own.0.is_finite() && own.1.is_finite())),
                    )
                };
                (
                    format!("Predicted against true, on the {part} examples{}", first(6, *width)),
                    (0..6.min(*width)).map(picture).collect(),
                )
            }
            Outcome::Links { scores, .. } => {
                (format!("Scores of the {part} links"), spread(scores))
            }
        };
        element("h2", &title) + &body
    }

    pub fn page(&self) -> String {
        let (settings, title) =
            (&self.description.settings, format!("Predicting {}", self.description.question()));
        let mut page = HEAD.to_owned() + &element("title", &title) + &element("h1", &title);
        page += &element(
            "p",
            &format!(
                "A {} model with {} layers of width {}, and seed {}. It has the weights of epoch {} of {}, picked by {}.",
                settings.model.name(),
                settings.layers,
                settings.width(),
                settings.seed,
                self.progress.best().map_or(0, |best| best.epoch),
                self.progress.history().len(),
                self.progress.metric,
            ),
        );
        let scores = self
            .scores
            .iter()
            .map(|own| figures(&own.metric.to_string(), &[own.val, own.test, own.baseline]));
        page += &element("h2", "Scores");
        page += &table("figures", ["", "validation", "test", "baseline"], scores);
        page += &element(
            "p",
            "The baseline is the test score of a trivial model: the commonest class, the mean, or links in random order.",
        );
        page += &(element("h2", "Training") + &curves::draw(self.progress) + &self.answers());
        let columns = self.remarks.columns.iter().map(|own| {
            [&own.table, &own.name, &own.treatment].map(|cell| element("td", cell)).concat()
        });
        page += &(element("h2", "Columns") + &table("words", ["table", "column", "use"], columns));
        for (title, lines) in [("Warnings", &self.remarks.warnings), ("Notes", &self.remarks.notes)]
        {
            let items: String =
                lines.iter().map(|line| element("li", &super::with_flags(line))).collect();
            if !items.is_empty() {
                page += &format!("{}<ul>\n{items}</ul>\n", element("h2", title));
            }
        }
        page + "</html>\n"
    }
}
