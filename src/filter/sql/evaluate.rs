//! A tree applied to a message. Logic has three values, runs from left to right, and stops early.

use std::cmp::Ordering;
use std::str::FromStr;

use super::expression::{Expression, Number, Order, Search};
use crate::message::Properties;

/// A property is not of the type that it is compared with. It rejects the whole message.
#[derive(Debug, PartialEq, Eq)]
pub struct Unconvertible;

/// `None` is unknown.
type Truth = Result<Option<bool>, Unconvertible>;

#[derive(Debug, Clone, Copy)]
enum Value<'a> {
    Boolean(bool),
    Number(Number),
    Text(&'a str),
}

pub fn condition(expression: &Expression, properties: Properties<'_>) -> Truth {
    let value = |expression| value(expression, properties);
    let is_ordered = |order, left, right| {
        let Some(left) = value(left)? else { return Ok(None) };
        value(right)?.map(|right| holds(order, left, right)).transpose()
    };
    Ok(match expression {
        Expression::Truth(truth) => *truth,
        Expression::Not(inner) => condition(inner, properties)?.map(|truth| !truth),
        Expression::All(items) => {
            decide(false, items.iter().map(|item| condition(item, properties)))?
        }
        Expression::Any(items) => {
            decide(true, items.iter().map(|item| condition(item, properties)))?
        }
        Expression::Equal(operands) => match (value(&operands[0])?, value(&operands[1])?) {
            (Some(left), Some(right)) => Some(compare(left, right)?.is_eq()),
            // Lopsided, because Java builds IS NULL out of this.
            (None, Some(_)) => None,
            (left, None) => Some(left.is_none()),
        },
        Expression::Ordered(order, operands) => is_ordered(*order, &operands[0], &operands[1])?,
        Expression::Between(operands) => {
            let [subject, low, high] = &**operands;
            let Some(subject) = value(subject)? else { return Ok(None) };
            let test = |(order, bound)| {
                value(bound)?.map(|bound| holds(order, subject, bound)).transpose()
            };
            decide(false, [(Order::AtLeast, low), (Order::AtMost, high)].into_iter().map(test))?
        }
        Expression::In { property, options } => properties
            .get(property)
            .map(|text| options.binary_search_by(|option| option.as_str().cmp(text)).is_ok()),
        Expression::Search { needle, .. } if needle.is_empty() => Some(false),
        Expression::Search { search, subject, needle, negated } => {
            Some(match (value(subject)?, search) {
                (Some(Value::Text(text)), Search::Contains) => text.contains(needle) != *negated,
                (Some(Value::Text(text)), Search::StartsWith) => {
                    text.starts_with(needle) != *negated
                }
                (Some(Value::Text(text)), Search::EndsWith) => text.ends_with(needle) != *negated,
                _ => false,
            })
        }
        Expression::Property(_)
        | Expression::Number(_)
        | Expression::Text(_)
        | Expression::Negative(_) => value(expression)?.map(|_| false),
    })
}

/// AND with `decisive` false, OR with it true.
fn decide(decisive: bool, truths: impl Iterator<Item = Truth>) -> Truth {
    let mut outcome = Some(!decisive);
    for truth in truths {
        match truth? {
            Some(truth) if truth == decisive => return Ok(Some(decisive)),
            Some(_) => {}
            None => outcome = None,
        }
    }
    Ok(outcome)
}

fn value<'a>(
    expression: &'a Expression,
    properties: Properties<'a>,
) -> Result<Option<Value<'a>>, Unconvertible> {
    Ok(match expression {
        Expression::Number(number) => Some(Value::Number(*number)),
        Expression::Text(text) => Some(Value::Text(text)),
        Expression::Property(name) => properties.get(name).map(Value::Text),
        Expression::Negative(inner) => match value(inner, properties)? {
            Some(Value::Number(Number::Int(number))) => Some(Value::Number(Number::Int(-number))),
            Some(Value::Number(Number::Long(number))) => Some(Value::Number(Number::Long(-number))),
            Some(Value::Number(Number::Double(number))) => {
                Some(Value::Number(Number::Double(-number)))
            }
            // A property is text, and text has no negative.
            _ => None,
        },
        other => condition(other, properties)?.map(Value::Boolean),
    })
}

fn holds(order: Order, left: Value<'_>, right: Value<'_>) -> Result<bool, Unconvertible> {
    let ordering = match (left, right) {
        (Value::Text(left), Value::Text(right)) => double(left)?.compare(double(right)?),
        _ => compare(left, right)?,
    };
    Ok(match order {
        Order::Less => ordering.is_lt(),
        Order::AtMost => ordering.is_le(),
        Order::AtLeast => ordering.is_ge(),
        Order::Greater => ordering.is_gt(),
    })
}

/// Text takes the type of the other side.
fn compare(left: Value<'_>, right: Value<'_>) -> Result<Ordering, Unconvertible> {
    Ok(match (left, right) {
        (Value::Number(left), Value::Number(right)) => left.compare(right),
        (Value::Text(left), Value::Text(right)) => left.cmp(right),
        (Value::Boolean(left), Value::Boolean(right)) => left.cmp(&right),
        (Value::Text(left), Value::Number(right)) => convert(left, right)?.compare(right),
        (Value::Number(left), Value::Text(right)) => left.compare(convert(right, left)?),
        (Value::Text(left), Value::Boolean(right)) => left.eq_ignore_ascii_case("true").cmp(&right),
        // Java converts the wrong side here, and fails.
        (Value::Boolean(_), Value::Text(_)) => return Err(Unconvertible),
        (Value::Boolean(_), Value::Number(_)) | (Value::Number(_), Value::Boolean(_)) => {
            Ordering::Less
        }
    })
}

fn convert(text: &str, like: Number) -> Result<Number, Unconvertible> {
    match like {
        Number::Int(_) => whole(text).map(Number::Int),
        Number::Long(_) => whole(text).map(Number::Long),
        Number::Double(_) => double(text),
    }
}

/// Java reads the digits of every script in a whole number. These are their zeros.
const ZEROS: [u32; 36] = [
    0x0660, 0x06F0, 0x07C0, 0x0966, 0x09E6, 0x0A66, 0x0AE6, 0x0B66, 0x0BE6, 0x0C66, 0x0CE6, 0x0D66,
    0x0DE6, 0x0E50, 0x0ED0, 0x0F20, 0x1040, 0x1090, 0x17E0, 0x1810, 0x1946, 0x19D0, 0x1A80, 0x1A90,
    0x1B50, 0x1BB0, 0x1C40, 0x1C50, 0xA620, 0xA8D0, 0xA900, 0xA9D0, 0xA9F0, 0xAA50, 0xABF0, 0xFF10,
];

fn whole<T: FromStr>(text: &str) -> Result<T, Unconvertible> {
    let to_ascii = |character: char| {
        let digit = |zero: &u32| char::from_digit(u32::from(character).checked_sub(*zero)?, 10);
        ZEROS.iter().find_map(digit).unwrap_or(character)
    };
    if text.is_ascii() {
        text.parse()
    } else {
        text.chars().map(to_ascii).collect::<String>().parse()
    }
    .map_err(|_| Unconvertible)
}

/// The forms of Java's `Double.valueOf`.
fn double(text: &str) -> Result<Number, Unconvertible> {
    let text = text.trim_matches(|character| character <= ' ');
    let digits = text.strip_suffix(['d', 'D', 'f', 'F']).unwrap_or(text);
    let number = match text.strip_prefix(['+', '-']).unwrap_or(text) {
        "NaN" => Some(f64::NAN),
        "Infinity" => text.parse().ok(),
        unsigned if unsigned.starts_with(|first: char| first.is_alphabetic()) => None,
        // Only a hexadecimal number has a binary exponent, and it must.
        unsigned if unsigned.contains(['p', 'P']) => hexfloat2::parse(digits).ok(),
        _ => digits.parse().ok(),
    };
    number.map(Number::Double).ok_or(Unconvertible)
}
