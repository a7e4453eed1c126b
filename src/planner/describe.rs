//! Terms as text in which every name is defined before it is used.

use crate::ir::{Form, Op, Side, TermId, Terms};

/// Longer text gets a name and a line of its own.
const LONGEST: usize = 72;

pub(crate) struct Describer<'a> {
    terms: &'a Terms,
    /// The text of each term that was met: its name, if it has a line.
    known: Vec<Option<String>>,
    names: usize,
    /// A label and a text for each line so far.
    pub lines: Vec<(&'static str, String)>,
}

impl<'a> Describer<'a> {
    pub fn new(terms: &'a Terms) -> Self {
        Self { terms, known: vec![None; terms.len()], names: 0, lines: Vec::new() }
    }

    /// Gives a term a name, on a line that ends with `remark`.
    pub fn define(&mut self, label: &'static str, id: TermId, remark: &str) {
        let text = self.text(id);
        self.name(label, id, format!("{text}{remark}"));
    }

    fn name(&mut self, label: &'static str, id: TermId, text: String) -> String {
        self.names += 1;
        self.lines.push((label, format!("t{} = {text}", self.names)));
        self.known[id].insert(format!("t{}", self.names)).clone()
    }

    /// Tensors are `x0`, `x1` and so on, and the results of stages are `stage1` and so on.
    pub fn text(&mut self, id: TermId) -> String {
        if let Some(text) = &self.known[id] {
            return text.clone();
        }
        let term = &self.terms[id];
        let args: Vec<String> = term.args.iter().map(|&arg| self.text(arg)).collect();
        let call = |name: &str| format!("{name}({})", args.join(", "));
        let infix = [(Op::Add, '+'), (Op::Sub, '-'), (Op::Mul, '*'), (Op::Div, '/')];
        let text = match term.form {
            Form::Read(read) => format!("{}(x{})", read.side.name(), read.slot),
            Form::Constant(bits) => f64::from_bits(bits).to_string(),
            Form::Map(op) => match infix.iter().find(|known| known.0 == op) {
                Some((_, sign)) => format!("({} {sign} {})", args[0], args[1]),
                None => call(op.name()),
            },
            Form::Sum => call("sum"),
            Form::SumOver(axis) => format!("sum_over({}, {axis})", args[0]),
            Form::Shift => call("largest"),
            Form::Lookup(_) => call("lookup"),
            Form::Matmul => call("matmul"),
            Form::Concat => call("concat"),
            Form::Transpose => call("transpose"),
            Form::Reshape => format!("reshape({}, {:?})", args[0], term.shape),
            Form::Slice { axis, start } => {
                format!("narrow({}, {axis}, {start}, {})", args[0], term.shape[axis])
            }
            Form::Pad { axis, start } => format!("pad({}, {axis}, {start})", args[0]),
            Form::Expand => format!("expand({}, {:?})", args[0], term.shape),
            Form::Won => call("won"),
            Form::Keep(_) => "dropout's factor".into(),
            Form::InverseDegree => "(1 / in-degree)".into(),
            Form::Stored { side: Side::Edge, stage, .. } => format!("e(stage{})", stage + 1),
            Form::Stored { stage, .. } => format!("stage{}", stage + 1),
        };
        if text.len() > LONGEST {
            return self.name("let", id, text);
        }
        self.known[id].insert(text).clone()
    }
}
