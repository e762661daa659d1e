//! RocketMQ's SQL92 subset over message properties, with the typing and null rules of Java's
//! evaluator, quirks included: a subscription must select the same messages on either broker.

mod evaluate;
mod expression;
mod lexer;
mod parser;

use self::expression::Expression;
pub use self::lexer::SyntaxError;
use crate::message::Properties;

#[derive(Debug, Clone, PartialEq)]
pub struct Selector(Expression);

impl Selector {
    pub fn parse(text: &str) -> Result<Self, SyntaxError> {
        parser::parse(text).map(Self)
    }

    pub fn weight(&self) -> usize {
        self.0.weight()
    }

    /// Only TRUE selects: not unknown, and not a property that fails to convert.
    pub fn selects(&self, properties: Properties<'_>) -> bool {
        evaluate::condition(&self.0, properties) == Ok(Some(true))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn selects(expression: &str) -> bool {
        Selector::parse(expression)
            .unwrap()
            .selects(Properties(b"n\x015\x02half\x011.5\x02s\x01it's\x02"))
    }

    fn column_of_error(expression: &str) -> usize {
        Selector::parse(expression).unwrap_err().column
    }

    #[test]
    fn a_property_takes_the_type_of_the_literal_or_rejects_the_message() {
        assert!(selects("n > 4 and half > 1.0 AND s = 'it''s' AND n > half"));
        assert!(!selects("half > 1 OR TRUE"));
        assert!(selects("TRUE OR half > 1"));
    }

    #[test]
    fn a_missing_property_is_unknown() {
        assert!(
            !selects("gone = 1") && !selects("NOT (gone = 1)") && !selects("gone NOT IN ('a')")
        );
        assert!(selects("gone IS NULL AND (gone = 1 OR n BETWEEN 5 AND 5)"));
    }

    #[test]
    fn an_error_names_its_column() {
        assert_eq!(column_of_error("city LIKE 'P%'"), 6);
        assert_eq!(column_of_error("'杭州' = a AND b >"), 17);
        assert_eq!(column_of_error("a = 'open"), 5);
    }

    #[test]
    fn depth_is_bounded_and_breadth_is_not() {
        assert!(selects(&format!("{}n = 5", "n = 0 OR ".repeat(5000))));
        for deep in ["(".repeat(10_000), "NOT ".repeat(10_000), "a = ".repeat(10_000)] {
            assert!(
                Selector::parse(&format!("{deep}a")).unwrap_err().to_string().contains("deeply")
            );
        }
    }
}
