//! What an account may do to what. The most specific rule that applies decides, and on a tie, deny.

use std::net::IpAddr;
use std::ops::BitOr;

use foldhash::HashMap;

use super::addresses::Addresses;

/// A request names a few, and any one of them will do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Actions(u16);

impl Actions {
    pub const NONE: Self = Self(0);
    pub const PUB: Self = Self(1);
    pub const SUB: Self = Self(1 << 1);
    pub const CREATE: Self = Self(1 << 2);
    pub const UPDATE: Self = Self(1 << 3);
    pub const DELETE: Self = Self(1 << 4);
    pub const GET: Self = Self(1 << 5);
    pub const LIST: Self = Self(1 << 6);
    /// ACL 1.0 lets every account see what is not a message.
    pub const LOOK: Self = Self(1 << 7);
    /// ACL 1.0 lets whoever may consume move the offsets.
    pub const STEER: Self = Self(1 << 8);
    pub const ALL: Self = Self(u16::MAX);

    /// Those of ACL 2.0.
    pub const NAMED: [(&str, Self); 8] = [
        ("All", Self::ALL),
        ("Pub", Self::PUB),
        ("Sub", Self::SUB),
        ("Create", Self::CREATE),
        ("Update", Self::UPDATE),
        ("Delete", Self::DELETE),
        ("Get", Self::GET),
        ("List", Self::LIST),
    ];

    pub const fn or(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn meets(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub fn describe(self) -> String {
        let named = Self::NAMED[1..].iter().filter(|(_, action)| self.meets(*action));
        named.map(|(name, _)| *name).collect::<Vec<_>>().join(" or ")
    }
}

impl BitOr for Actions {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        self.or(other)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Cluster,
    Namespace,
    Topic,
    Group,
}

impl Kind {
    const ALL: [Self; 4] = [Self::Cluster, Self::Namespace, Self::Topic, Self::Group];
}

/// The resources that a rule is about.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Pattern {
    Everything,
    /// With an empty prefix, all of the kind.
    Prefix(Kind, String),
    Name(Kind, String),
}

impl Pattern {
    /// Reads `*`, `Topic:*`, `Topic:pay*` or `Topic:payments`.
    pub fn parse(text: &str) -> Result<Self, String> {
        if text == "*" {
            return Ok(Self::Everything);
        }
        let parse = |(kind, name): (&str, &str)| {
            let kind = Kind::ALL
                .into_iter()
                .find(|known| format!("{known:?}").eq_ignore_ascii_case(kind))?;
            Some(match name.split_once('*').filter(|_| name.ends_with('*')) {
                Some((prefix, _)) => Self::Prefix(kind, prefix.to_owned()),
                None => Self::Name(kind, name.to_owned()),
            })
        };
        text.split_once(':').and_then(parse).ok_or_else(|| {
            format!("{text:?} is not a resource such as Topic:name, Group:prefix* or *")
        })
    }
}

impl std::fmt::Display for Pattern {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Everything => write!(formatter, "*"),
            Self::Prefix(kind, prefix) => write!(formatter, "{kind:?}:{prefix}*"),
            Self::Name(kind, name) => write!(formatter, "{kind:?}:{name}"),
        }
    }
}

#[derive(Debug, Clone)]
pub struct Rule {
    /// It applies to a request for any of these,
    pub about: Actions,
    /// that comes from here.
    pub sources: Option<Addresses>,
    pub allowed: Actions,
}

#[derive(Debug, Default)]
pub struct Policy {
    /// By kind. An account may list thousands of names.
    names: [HashMap<String, Vec<Rule>>; 4],
    patterns: Vec<(Pattern, Rule)>,
}

impl Policy {
    pub fn add(&mut self, pattern: Pattern, rule: Rule) {
        match pattern {
            Pattern::Name(kind, name) => {
                self.names[kind as usize].entry(name).or_default().push(rule)
            }
            pattern => self.patterns.push((pattern, rule)),
        }
    }

    /// `None` if no rule applies. With no name, the question is about all of the kind.
    pub fn allows(
        &self,
        kind: Kind,
        name: Option<&str>,
        actions: Actions,
        source: IpAddr,
    ) -> Option<bool> {
        let named = name.and_then(|name| self.names[kind as usize].get(name)).into_iter().flatten();
        let patterns = self.patterns.iter().filter_map(|(pattern, rule)| match pattern {
            Pattern::Prefix(own, prefix)
                if *own == kind && name.unwrap_or_default().starts_with(prefix) =>
            {
                Some((1 + prefix.len(), rule))
            }
            Pattern::Everything => Some((0, rule)),
            _ => None,
        });
        named
            .map(|rule| (usize::MAX, rule))
            .chain(patterns)
            .filter(|(_, rule)| {
                rule.about.meets(actions)
                    && rule.sources.as_ref().is_none_or(|sources| sources.contains(source))
            })
            .map(|(specificity, rule)| (specificity, !rule.allowed.meets(actions)))
            .max()
            .map(|(_, denies)| !denies)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn allows(rules: &[(&str, bool)], topic: Option<&str>) -> Option<bool> {
        let mut policy = Policy::default();
        for (pattern, allows) in rules {
            let allowed = if *allows { Actions::ALL } else { Actions::NONE };
            policy.add(
                Pattern::parse(pattern).unwrap(),
                Rule { about: Actions::PUB, sources: None, allowed },
            );
        }
        assert_eq!(policy.allows(Kind::Topic, topic, Actions::SUB, [127, 0, 0, 1].into()), None);
        policy.allows(Kind::Topic, topic, Actions::PUB, [127, 0, 0, 1].into())
    }

    #[test]
    fn the_more_specific_rule_wins_in_any_order_and_on_a_tie_deny() {
        let ranked = ["Topic:pay", "topic:pay*", "Topic:p*", "Topic:*", "*"];
        for pair in ranked.windows(2) {
            for wins in [true, false] {
                assert_eq!(allows(&[(pair[0], wins), (pair[1], !wins)], Some("pay")), Some(wins));
                assert_eq!(allows(&[(pair[1], !wins), (pair[0], wins)], Some("pay")), Some(wins));
            }
        }
        assert_eq!(allows(&[("Topic:p*", true), ("Topic:p*", false)], Some("pay")), Some(false));
        assert_eq!(allows(&[("Group:pay", true), ("Topic:q*", true)], Some("pay")), None);
        assert_eq!(
            [allows(&[("Topic:p*", true)], None), allows(&[("Topic:*", true)], None)],
            [None, Some(true)]
        );
    }
}
