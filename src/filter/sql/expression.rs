//! The tree that an expression is parsed into.

use std::cmp::Ordering;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Number {
    Int(i32),
    Long(i64),
    Double(f64),
}

impl Number {
    pub fn compare(self, other: Self) -> Ordering {
        match (self.whole(), other.whole()) {
            (Some(left), Some(right)) => left.cmp(&right),
            _ => self.double().total_cmp(&other.double()),
        }
    }

    fn whole(self) -> Option<i64> {
        match self {
            Self::Int(number) => Some(number.into()),
            Self::Long(number) => Some(number),
            Self::Double(_) => None,
        }
    }

    fn double(self) -> f64 {
        match self {
            Self::Int(number) => number.into(),
            Self::Long(number) => number as f64,
            Self::Double(number) => number,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Order {
    Less,
    AtMost,
    AtLeast,
    Greater,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Search {
    Contains,
    StartsWith,
    EndsWith,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Expression {
    /// TRUE, FALSE or NULL.
    Truth(Option<bool>),
    Number(Number),
    Text(String),
    Property(String),
    Negative(Box<Self>),
    Not(Box<Self>),
    All(Vec<Self>),
    Any(Vec<Self>),
    Equal(Box<[Self; 2]>),
    Ordered(Order, Box<[Self; 2]>),
    /// Subject, lower bound, upper bound.
    Between(Box<[Self; 3]>),
    /// The options are sorted.
    In {
        property: String,
        options: Vec<String>,
    },
    /// Not a [`Expression::Not`] when negated, because then too it is FALSE for what is no text.
    Search {
        search: Search,
        subject: Box<Self>,
        needle: String,
        negated: bool,
    },
}

impl Expression {
    /// About how many bytes of memory the tree takes.
    pub fn weight(&self) -> usize {
        let of_text = |text: &String| 16 + text.len();
        let of_all = |operands: &[Self]| operands.iter().map(Self::weight).sum::<usize>();
        size_of::<Self>()
            + match self {
                Self::Truth(_) | Self::Number(_) => 0,
                Self::Text(text) | Self::Property(text) => of_text(text),
                Self::Negative(operand) | Self::Not(operand) => operand.weight(),
                Self::All(items) | Self::Any(items) => {
                    (items.capacity() - items.len()) * size_of::<Self>() + of_all(items)
                }
                Self::Equal(pair) | Self::Ordered(_, pair) => of_all(&**pair),
                Self::Between(operands) => of_all(&**operands),
                Self::In { property, options } => {
                    options.capacity() * size_of::<String>()
                        + options.iter().chain([property]).map(of_text).sum::<usize>()
                }
                Self::Search { subject, needle, .. } => subject.weight() + of_text(needle),
            }
    }

    pub fn is_constant(&self) -> bool {
        matches!(self, Self::Truth(_) | Self::Number(_) | Self::Text(_))
    }

    pub fn is_condition(&self) -> bool {
        !matches!(self, Self::Number(_) | Self::Text(_) | Self::Property(_) | Self::Negative(_))
    }
}
