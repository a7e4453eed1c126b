//! The few SVG shapes that the pictures need.

pub const INK: &str = "#222222";
pub const FAINT: &str = "#d9d9d9";
/// Distinct also to readers with a colour deficiency.
pub const COLORS: [&str; 6] = ["#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9"];

pub type Point = (f64, f64);

/// Text for an element of SVG or HTML, or for an attribute in quotes.
pub fn escaped(text: &str) -> String {
    let escape = |character: char| match character {
        '&' | '<' | '>' | '"' => format!("&#{};", u32::from(character)),
        _ if character.is_control() || matches!(character, '\u{fffe}' | '\u{ffff}') => {
            "\u{fffd}".into()
        }
        _ => character.into(),
    };
    text.chars().map(escape).collect()
}

pub struct Svg(String);

impl Svg {
    pub fn new(width: f64, height: f64) -> Self {
        Self(format!(
            "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"{width}\" height=\"{height}\" viewBox=\"0 0 {width} {height}\" \
             font-family=\"sans-serif\" font-size=\"14\">\n<rect width=\"100%\" height=\"100%\" fill=\"white\"/>\n"
        ))
    }

    /// `anchor` is `start`, `middle` or `end`. Whatever `text` holds stays text.
    pub fn text(&mut self, (x, y): Point, anchor: &str, color: &str, text: &str) {
        let text = escaped(text);
        self.0 += &format!(
            "<text x=\"{x:.1}\" y=\"{:.1}\" text-anchor=\"{anchor}\" fill=\"{color}\">{text}</text>\n",
            y + 5.0
        );
    }

    pub fn line(&mut self, points: impl IntoIterator<Item = Point>, color: &str, width: f64) {
        let points: String = points.into_iter().map(|(x, y)| format!("{x:.1},{y:.1} ")).collect();
        self.0 += &format!(
            "<polyline points=\"{points}\" fill=\"none\" stroke=\"{color}\" stroke-width=\"{width:.2}\"/>\n"
        );
    }

    pub fn dot(&mut self, (x, y): Point, radius: f64, color: &str) {
        self.0 +=
            &format!("<circle cx=\"{x:.1}\" cy=\"{y:.1}\" r=\"{radius}\" fill=\"{color}\"/>\n");
    }

    pub fn finish(self) -> String {
        self.0 + "</svg>\n"
    }
}
