//! Tokens to a tree. From loosest to tightest: OR; AND; `=`, `<>` and IS; the other comparisons;
//! and then the prefixes, so that `NOT a = b` negates `a` alone.

use super::expression::{Expression, Order, Search};
use super::lexer::{SyntaxError, Token, tokens};

/// Bounds the recursion of parsing, evaluating and dropping a tree.
const MAX_DEPTH: usize = 100;
const ORDERS: [(&str, Order); 4] =
    [("<", Order::Less), ("<=", Order::AtMost), (">=", Order::AtLeast), (">", Order::Greater)];
const SEARCHES: [(&str, Search); 3] = [
    ("CONTAINS", Search::Contains),
    ("STARTSWITH", Search::StartsWith),
    ("ENDSWITH", Search::EndsWith),
];

type Parsed = Result<Expression, SyntaxError>;

pub fn parse(text: &str) -> Parsed {
    let mut parser = Parser { text, tokens: tokens(text)?, next: 0, depth: 0 };
    let expression = parser.any()?;
    if parser.tokens[parser.next].1 != Token::End {
        return Err(parser.error(parser.next, "expected AND, OR or the end"));
    }
    parser.as_condition(0, expression)
}

struct Parser<'a> {
    text: &'a str,
    tokens: Vec<(usize, Token<'a>)>,
    next: usize,
    depth: usize,
}

impl Parser<'_> {
    fn error(&self, token: usize, problem: &'static str) -> SyntaxError {
        SyntaxError::at(self.text, self.tokens[token].0, problem)
    }

    fn eat(&mut self, fixed: &'static str) -> bool {
        let found = self.tokens[self.next].1 == Token::Fixed(fixed);
        self.next += usize::from(found);
        found
    }

    fn eat_one_of<T: Copy>(&mut self, choices: &[(&'static str, T)]) -> Option<T> {
        choices.iter().find(|(fixed, _)| self.eat(fixed)).map(|(_, meaning)| *meaning)
    }

    fn expect(&mut self, fixed: &'static str, problem: &'static str) -> Result<(), SyntaxError> {
        if self.eat(fixed) { Ok(()) } else { Err(self.error(self.next, problem)) }
    }

    fn descend(&mut self) -> Result<(), SyntaxError> {
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            Err(self.error(self.next, "it is nested too deeply"))
        } else {
            Ok(())
        }
    }

    /// A bare property may stand for a condition, though it is never TRUE.
    fn as_condition(&self, start: usize, expression: Expression) -> Parsed {
        match expression.is_condition() || matches!(expression, Expression::Property(_)) {
            true => Ok(expression),
            false => Err(self.error(start, "expected a condition")),
        }
    }

    fn any(&mut self) -> Parsed {
        self.list("OR", Self::all, Expression::Any)
    }

    fn all(&mut self) -> Parsed {
        self.list("AND", Self::equality, Expression::All)
    }

    fn list(
        &mut self,
        joiner: &'static str,
        item: fn(&mut Self) -> Parsed,
        build: fn(Vec<Expression>) -> Expression,
    ) -> Parsed {
        let (start, first) = (self.next, item(self)?);
        if self.tokens[self.next].1 != Token::Fixed(joiner) {
            return Ok(first);
        }
        let mut items = vec![self.as_condition(start, first)?];
        while self.eat(joiner) {
            let (start, next) = (self.next, item(self)?);
            items.push(self.as_condition(start, next)?);
        }
        Ok(build(items))
    }

    fn equality(&mut self) -> Parsed {
        let mut left = self.comparison()?;
        let depth = self.depth;
        loop {
            let operator = self.next;
            let (right, negated) = if self.eat("IS") {
                let negated = self.eat("NOT");
                self.expect("NULL", "expected NULL")?;
                (Expression::Truth(None), negated)
            } else if let Some(negated) = self.eat_one_of(&[("=", false), ("<>", true)]) {
                let right = self.comparison()?;
                if [&left, &right].contains(&&Expression::Truth(None)) {
                    return Err(self.error(operator, "test for NULL with IS NULL"));
                }
                if matches!(left, Expression::Truth(_))
                    && right.is_constant()
                    && !right.is_condition()
                {
                    return Err(self.error(operator, "a boolean cannot equal a number or a string"));
                }
                (right, negated)
            } else {
                self.depth = depth;
                return Ok(left);
            };
            self.descend()?;
            left = negate_if(negated, Expression::Equal(Box::new([left, right])));
        }
    }

    fn comparison(&mut self) -> Parsed {
        let mut left = self.prefixed()?;
        let depth = self.depth;
        loop {
            let operator = self.next;
            left = if let Some(order) = self.eat_one_of(&ORDERS) {
                let right = self.prefixed()?;
                Expression::Ordered(order, self.orderable(operator, [left, right])?)
            } else {
                let negated = self.eat("NOT");
                if let Some(search) = self.eat_one_of(&SEARCHES) {
                    Expression::Search {
                        search,
                        subject: Box::new(left),
                        needle: self.text_literal()?,
                        negated,
                    }
                } else if self.eat("BETWEEN") {
                    self.between(operator, left, negated)?
                } else if self.eat("IN") {
                    negate_if(negated, self.options(operator, left)?)
                } else {
                    (self.next, self.depth) = (operator, depth);
                    return Ok(left);
                }
            };
            self.descend()?;
        }
    }

    fn orderable<const N: usize>(
        &self,
        operator: usize,
        operands: [Expression; N],
    ) -> Result<Box<[Expression; N]>, SyntaxError> {
        if operands
            .iter()
            .any(|operand| operand.is_condition() || matches!(operand, Expression::Text(_)))
        {
            return Err(self.error(operator, "only numbers have an order"));
        }
        Ok(Box::new(operands))
    }

    fn between(&mut self, operator: usize, subject: Expression, negated: bool) -> Parsed {
        let low = self.prefixed()?;
        self.expect("AND", "expected AND")?;
        let high = self.prefixed()?;
        if let (Expression::Number(low), Expression::Number(high), false) = (&low, &high, negated)
            && low.compare(*high).is_gt()
        {
            return Err(self.error(operator, "the lower bound is above the upper"));
        }
        Ok(negate_if(negated, Expression::Between(self.orderable(operator, [subject, low, high])?)))
    }

    fn options(&mut self, operator: usize, subject: Expression) -> Parsed {
        let Expression::Property(property) = subject else {
            return Err(self.error(operator, "IN needs a property before it"));
        };
        self.expect("(", "expected (")?;
        let mut options = vec![self.text_literal()?];
        while self.eat(",") {
            options.push(self.text_literal()?);
        }
        self.expect(")", "expected , or )")?;
        options.sort_unstable();
        Ok(Expression::In { property, options })
    }

    fn text_literal(&mut self) -> Result<String, SyntaxError> {
        let Token::Text(text) = &self.tokens[self.next].1 else {
            return Err(self.error(self.next, "expected a string in single quotes"));
        };
        self.next += 1;
        Ok(text.clone())
    }

    fn prefixed(&mut self) -> Parsed {
        let (start, token) = (self.next, self.tokens[self.next].1.clone());
        self.next += 1;
        let mut inner = |parse: fn(&mut Self) -> Parsed| {
            self.descend()?;
            let expression = parse(self);
            self.depth -= 1;
            expression
        };
        match token {
            Token::Name(name) => Ok(Expression::Property(name.to_owned())),
            Token::Number(number) => Ok(Expression::Number(number)),
            Token::Text(text) => Ok(Expression::Text(text)),
            Token::Fixed(word @ ("TRUE" | "FALSE" | "NULL")) => {
                Ok(Expression::Truth((word != "NULL").then_some(word == "TRUE")))
            }
            Token::Fixed("+") => inner(Self::prefixed),
            Token::Fixed("-") => Ok(Expression::Negative(Box::new(inner(Self::prefixed)?))),
            Token::Fixed("NOT") => {
                let operand = inner(Self::prefixed)?;
                Ok(negate_if(true, self.as_condition(start + 1, operand)?))
            }
            Token::Fixed("(") => {
                let expression = inner(Self::any)?;
                self.expect(")", "expected )").map(|()| expression)
            }
            Token::Fixed(_) | Token::End => {
                Err(self.error(start, "expected a property, a value or ("))
            }
        }
    }
}

fn negate_if(negated: bool, expression: Expression) -> Expression {
    if negated { Expression::Not(Box::new(expression)) } else { expression }
}
