//! What a reader knows of a column beyond its tensor.

/// The table that a column is in. The columns of all relations' edges share their headings.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Owner {
    Nodes(String),
    Edges,
    Graphs,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Meaning {
    #[default]
    Numbers,
    /// The tensor holds places among these names, and -1 for a gap.
    Text(Vec<String>),
    /// Seconds since 1970.
    Time,
    /// Each element is the number of a category.
    Codes,
    /// It serves the split, and is no input unless the user names it.
    Aside,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Heading {
    pub meaning: Meaning,
    /// The files that the column came from, if it is from a user's tables.
    pub files: Option<String>,
    /// Why text that may be meant as numbers or dates was not read so, with its file and row.
    pub doubt: Option<String>,
    /// The form of dates whose order only some cells show, such as `%m/%d/%Y`.
    pub date_form: Option<&'static str>,
}

impl From<Meaning> for Heading {
    fn from(meaning: Meaning) -> Self {
        Self { meaning, ..Self::default() }
    }
}
