//! Text to tokens.

use super::expression::Number;

const KEYWORDS: [&str; 12] = [
    "NOT",
    "AND",
    "OR",
    "BETWEEN",
    "IN",
    "TRUE",
    "FALSE",
    "NULL",
    "IS",
    "CONTAINS",
    "STARTSWITH",
    "ENDSWITH",
];
const SYMBOLS: [&str; 11] = ["<>", "<=", ">=", "<", ">", "=", "(", ")", ",", "+", "-"];

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("bad SQL92 expression at column {column}: {problem}")]
pub struct SyntaxError {
    /// In characters, from 1.
    pub column: usize,
    pub problem: &'static str,
}

impl SyntaxError {
    pub(super) fn at(text: &str, byte: usize, problem: &'static str) -> Self {
        Self { column: text[..byte].chars().count() + 1, problem }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Token<'a> {
    /// A keyword in upper case, or a symbol.
    Fixed(&'static str),
    Name(&'a str),
    Number(Number),
    Text(String),
    End,
}

/// Each token with the byte at which it starts. The last is [`Token::End`].
pub fn tokens(text: &str) -> Result<Vec<(usize, Token<'_>)>, SyntaxError> {
    let (mut tokens, mut rest) = (Vec::new(), skip_blanks(text));
    while !rest.is_empty() {
        let at = text.len() - rest.len();
        let (token, len) = token(rest).map_err(|problem| SyntaxError::at(text, at, problem))?;
        tokens.push((at, token));
        rest = skip_blanks(&rest[len..]);
    }
    tokens.push((text.len(), Token::End));
    Ok(tokens)
}

fn skip_blanks(mut text: &str) -> &str {
    loop {
        text = text.trim_ascii_start();
        let line_comment = || text.strip_prefix("--")?.split_once(['\n', '\r']);
        match line_comment().or_else(|| text.strip_prefix("/*")?.split_once("*/")) {
            Some((_, after)) => text = after,
            None => return text,
        }
    }
}

fn token(text: &str) -> Result<(Token<'_>, usize), &'static str> {
    if let Some(symbol) = SYMBOLS.iter().find(|symbol| text.starts_with(*symbol)) {
        return Ok((Token::Fixed(symbol), symbol.len()));
    }
    let is_in_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"_$".contains(byte);
    match text.as_bytes() {
        [b'\'', ..] => quoted(text),
        [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..] => number(text),
        [first, ..] if is_in_name(first) => {
            let word = &text[..text.bytes().take_while(is_in_name).count()];
            let keyword = KEYWORDS.iter().find(|keyword| keyword.eq_ignore_ascii_case(word));
            Ok((keyword.map_or(Token::Name(word), |keyword| Token::Fixed(keyword)), word.len()))
        }
        _ => Err("this character has no meaning here"),
    }
}

fn quoted(text: &str) -> Result<(Token<'_>, usize), &'static str> {
    let mut len = 0;
    // A doubled quote closes one piece and opens the next.
    while text[len..].starts_with('\'') {
        len += text[len + 1..].find('\'').ok_or("this string has no closing quote")? + 2;
    }
    Ok((Token::Text(text[1..len - 1].replace("''", "'")), len))
}

fn number(text: &str) -> Result<(Token<'_>, usize), &'static str> {
    let after_digits =
        |from: usize| from + text[from..].bytes().take_while(u8::is_ascii_digit).count();
    let whole = after_digits(0);
    let mut len = if text[whole..].starts_with('.') { after_digits(whole + 1) } else { whole };
    if text[len..].starts_with(['e', 'E']) {
        let digits = len + 1 + usize::from(text[len + 1..].starts_with(['+', '-']));
        len = Some(after_digits(digits)).filter(|end| *end > digits).unwrap_or(len);
    }
    if len > whole {
        let number = text[..len].parse().ok().filter(|number: &f64| number.is_finite());
        return Ok((Token::Number(Number::Double(number.ok_or("this number is too large")?)), len));
    }
    if whole > 1 && text.starts_with('0') {
        return Err("a whole number cannot start with 0");
    }
    let number: i64 = text[..whole].parse().map_err(|_| "this number is too large")?;
    // As in Java, the size decides the type, whatever the suffix says.
    let number = i32::try_from(number).map_or(Number::Long(number), Number::Int);
    Ok((Token::Number(number), whole + usize::from(text[whole..].starts_with(['l', 'L']))))
}
