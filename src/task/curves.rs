//! Draws the loss and the scores against the epoch.

use super::progress::{Epoch, Progress};
use super::svg::{COLORS, FAINT, INK, Svg};

const TOP: f64 = 50.0;
const HEIGHT: f64 = 250.0;
const WIDTH: f64 = 360.0;

type Series<'a> = (&'a str, &'static str, fn(&Epoch) -> Option<f64>);

pub fn draw(progress: &Progress) -> String {
    let mut svg = Svg::new(900.0, 360.0);
    let largest_loss = progress.history().iter().map(|metrics| metrics.loss).fold(1e-9, f64::max);
    panel(
        &mut svg,
        progress,
        70.0,
        largest_loss,
        &[("training loss", COLORS[0], |metrics| Some(metrics.loss))],
    );
    let [validation, test] =
        ["validation", "test"].map(|part| format!("{part} {}", progress.metric));
    let scores: [Series; 2] = [
        (&validation, COLORS[1], |metrics| metrics.val_score),
        (&test, COLORS[2], |metrics| metrics.test_score),
    ];
    let all = progress.history().iter().flat_map(|own| [own.val_score, own.test_score]).flatten();
    let largest = if progress.metric.is_error() {
        all.filter(|own| own.is_finite()).fold(1e-9, f64::max)
    } else {
        1.0
    };
    panel(&mut svg, progress, 510.0, largest, &scores);
    svg.finish()
}

/// Round values from 0 to at least `largest`, at least `least_step` apart.
pub fn ticks(largest: f64, least_step: f64) -> Vec<f64> {
    let unit = 10f64.powf((largest / 5.0).log10().floor());
    let step = [1.0, 2.0, 5.0, 10.0]
        .map(|factor| factor * unit)
        .into_iter()
        .find(|step| step * 5.001 >= largest);
    let step = step.unwrap_or(largest).max(least_step);
    (0..=(largest / step - 1e-9).ceil() as usize).map(|index| index as f64 * step).collect()
}

pub fn tick_label(value: f64) -> String {
    match value == 0.0 || (1e-4..1e6).contains(&value.abs()) {
        true => (value as f32).to_string(),
        false => format!("{:e}", value as f32),
    }
}

fn panel(svg: &mut Svg, progress: &Progress, left: f64, largest: f64, series: &[Series]) {
    let (across, up) = (ticks(progress.history().len().max(1) as f64, 1.0), ticks(largest, 0.0));
    let place = |epoch: f64, value: f64| {
        (
            left + WIDTH * epoch / across[across.len() - 1],
            TOP + HEIGHT * (1.0 - value / up[up.len() - 1]),
        )
    };
    for &value in &up {
        let y = place(0.0, value).1;
        svg.line([(left, y), (left + WIDTH, y)], FAINT, 1.0);
        svg.text((left - 8.0, y), "end", INK, &tick_label(value));
    }
    across.iter().for_each(|&epoch| {
        svg.text((place(epoch, 0.0).0, TOP + HEIGHT + 16.0), "middle", INK, &epoch.to_string())
    });
    let best = progress.best().map_or(0, |best| best.epoch);
    svg.text(
        (left + WIDTH / 2.0, TOP + HEIGHT + 40.0),
        "middle",
        INK,
        &format!("epoch (the dot is the saved one, {best})"),
    );
    for (index, (name, color, value)) in series.iter().enumerate() {
        let point = |metrics: &Epoch| Some(place(metrics.epoch as f64, value(metrics)?));
        if let Some(saved) = progress.best().and_then(point) {
            svg.text((left + 220.0 * index as f64, 24.0), "start", color, name);
            svg.line(progress.history().iter().filter_map(point), color, 2.0);
            svg.dot(saved, 4.5, color);
        }
    }
}
