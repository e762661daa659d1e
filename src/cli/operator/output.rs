//! Tables, JSON, questions and exit codes. Whatever is printed here is safe for a terminal.

use std::fmt::Write as _;
use std::io::{self, IsTerminal, Write};

use anyhow::{Result, bail};
use serde::Serialize;
use serde_json::json;
use unicode_width::UnicodeWidthStr;

use crate::cluster::Partial;
use crate::cluster::text::{is_active, plain};

/// An outcome that has been printed, and is not a plain success. 1 is failure, and 2 bad usage.
#[derive(Debug, Clone, Copy, thiserror::Error)]
pub enum Exit {
    #[error("not all who were asked have answered")]
    Incomplete = 3,
    #[error("the doctor has found trouble")]
    Trouble = 4,
}

/// What a command tells a person.
#[derive(Default)]
pub struct Text(String);

impl Text {
    pub fn line(&mut self, line: impl AsRef<str>) {
        self.0.extend([&plain(line.as_ref()), "\n"]);
    }

    /// A heading that begins with `>` puts its column to the right. Empty headings are left out.
    pub fn table<const N: usize>(
        &mut self,
        headings: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) {
        let head = headings.map(|heading| heading.trim_start_matches('>').to_owned());
        let head = Some(head).filter(|head| !head[0].is_empty());
        let rows: Vec<_> = head.into_iter().chain(rows).map(|row| row.map(plain)).collect();
        let widths: [usize; N] =
            std::array::from_fn(|at| rows.iter().map(|row| row[at].width()).max().unwrap_or(0));
        for row in rows {
            let mut line = String::new();
            for ((cell, heading), width) in row.iter().zip(headings).zip(widths) {
                let gap = " ".repeat(width - cell.width());
                let (left, right) =
                    if heading.starts_with('>') { (&gap, cell) } else { (cell, &gap) };
                line.extend([left, right, "  "]);
            }
            self.0.extend([line.trim_end(), "\n"]);
        }
    }

    /// A table, or a sentence in place of an empty one.
    pub fn table_or<const N: usize>(
        &mut self,
        instead: impl AsRef<str>,
        headings: [&str; N],
        rows: impl IntoIterator<Item = [String; N]>,
    ) {
        let mut rows = rows.into_iter().peekable();
        if rows.peek().is_some() { self.table(headings, rows) } else { self.line(instead) }
    }
}

#[derive(Debug, clap::Args)]
pub struct Consent {
    /// Do it without asking
    #[arg(short, long)]
    yes: bool,
}

impl Consent {
    /// Says what will be done, on standard error, and fails unless the user agrees.
    pub fn ask(&self, describe: impl FnOnce(&mut Text)) -> Result<()> {
        let mut plan = Text::default();
        describe(&mut plan);
        write!(io::stderr(), "{}", plan.0)?;
        if self.yes {
            return Ok(());
        }
        if !io::stdin().is_terminal() {
            bail!("nothing was changed; add --yes, or run this in a terminal to be asked");
        }
        write!(io::stderr(), "Go ahead? [y/N] ")?;
        let mut answer = String::new();
        io::stdin().read_line(&mut answer)?;
        if !matches!(answer.trim().to_lowercase().as_str(), "y" | "yes") {
            bail!("nothing was changed");
        }
        Ok(())
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// Prints `answer` under `name`, or as `describe` tells it. Fails with [`Exit`] if it has gaps.
    pub fn print<T: Serialize>(
        self,
        name: &str,
        answer: &Partial<T>,
        describe: impl FnOnce(&mut Text, &T),
    ) -> Result<()> {
        let mut text = Text::default();
        if self.json {
            let object = json!({ name: answer.found, "gaps": answer.gaps });
            for character in serde_json::to_string_pretty(&object)?.chars() {
                // JSON itself escapes only those below the space.
                if character > ' ' && is_active(character) {
                    write!(text.0, "\\u{:04x}", u32::from(character))?;
                } else {
                    text.0.push(character);
                }
            }
            text.0.push('\n');
        } else {
            describe(&mut text, &answer.found);
        }
        io::stdout().write_all(text.0.as_bytes())?;
        for gap in &answer.gaps {
            writeln!(io::stderr(), "boostermq: this leaves out {}", plain(gap.to_string()))?;
        }
        if answer.gaps.is_empty() { Ok(()) } else { Err(Exit::Incomplete.into()) }
    }

    /// Reports a change that followed `plan`.
    pub fn done(self, name: &str, plan: impl Serialize, outcome: Partial<()>) -> Result<()> {
        let verdict = if outcome.gaps.is_empty() { "Done." } else { "Done in part; run it again." };
        self.print(name, &outcome.map(|()| plan), |text, _| text.line(verdict))
    }
}

pub fn or_dash(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).filter(|text| !text.is_empty()).unwrap_or("-".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_under_wide_and_escaped_characters() {
        let mut text = Text::default();
        let rows = [["订单", "7", "a"], ["\x1b", "1,000", ""]].map(|row| row.map(str::to_owned));
        text.table(["KEY", ">N", "TAG"], rows);
        assert_eq!(text.0, "KEY         N  TAG\n订单        7  a\n\\u{1b}  1,000\n");
    }
}
