//! Which messages a subscription wants. Pure: no I/O and no state.

mod sql;

use self::sql::{Selector, SyntaxError};
use crate::message::{Properties, tag_code};

const MAX_EXPRESSION_BYTES: usize = 256 << 10;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum FilterError {
    #[error("the tag expression {0:?} names no tag")]
    NoTags(String),
    #[error("the expression is longer than 256 KiB")]
    TooLong,
    #[error(transparent)]
    Syntax(#[from] SyntaxError),
    #[error("filtering by {0:?} is not supported")]
    Unsupported(String),
}

#[derive(Debug, Clone, PartialEq)]
pub enum Filter {
    All,
    /// Sorted tag codes. Clients compare the text again, so equal hashes do no harm.
    Tags(Vec<i64>),
    Sql(Selector),
}

impl Filter {
    /// Codes come from the text: the Go and C++ clients send wrong ones beside it.
    pub fn parse(expression_type: &str, expression: &str) -> Result<Self, FilterError> {
        if expression.len() > MAX_EXPRESSION_BYTES {
            return Err(FilterError::TooLong);
        }
        match expression_type {
            "" | "TAG" => {}
            "SQL92" => return Ok(Self::Sql(Selector::parse(expression)?)),
            other => return Err(FilterError::Unsupported(other.to_owned())),
        }
        if matches!(expression, "" | "*") {
            return Ok(Self::All);
        }
        let tags = expression.split("||").map(|tag| tag.trim_matches(|c| c <= ' '));
        let mut codes: Vec<_> =
            tags.filter(|tag| !tag.is_empty()).map(|tag| tag_code(tag.as_bytes())).collect();
        if codes.is_empty() {
            return Err(FilterError::NoTags(expression.to_owned()));
        }
        codes.sort_unstable();
        Ok(Self::Tags(codes))
    }

    /// About how many bytes of memory it takes, which can be 60 times as many as its text.
    pub fn weight(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::All => 0,
                Self::Tags(codes) => codes.capacity() * size_of::<i64>(),
                Self::Sql(selector) => selector.weight(),
            }
    }

    /// Whether the queue entry is not enough to decide by.
    pub fn reads_properties(&self) -> bool {
        matches!(self, Self::Sql(_))
    }

    pub fn admits(&self, properties: Properties<'_>) -> bool {
        match self {
            Self::All | Self::Tags(_) => true,
            Self::Sql(selector) => selector.selects(properties),
        }
    }
    /// Whether a queue entry is worth reading the record for.
    pub fn admits_tag(&self, code: i64) -> bool {
        match self {
            Self::All | Self::Sql(_) => true,
            // A code outside 32 bits is no hash (Java's ConsumeQueueExt keeps addresses here).
            Self::Tags(codes) => codes.binary_search(&code).is_ok() || code < i32::MIN.into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tags_are_split_and_trimmed() {
        let filter = Filter::parse("TAG", " a ||订单|| ").unwrap();
        let admitted =
            ["a", "订单", "b", ""].map(|tag| filter.admits_tag(tag_code(tag.as_bytes())));
        assert_eq!(admitted, [true, true, false, false]);
    }

    #[test]
    fn an_expression_of_separators_is_refused() {
        assert_eq!(Filter::parse("", "||"), Err(FilterError::NoTags("||".into())));
    }
}
