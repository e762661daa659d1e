//! Sets of IP addresses, as each ACL version writes them.

use std::net::IpAddr;
use std::ops::RangeInclusive;

#[derive(Debug, Clone, Default)]
pub struct Addresses(Vec<RangeInclusive<u128>>);

/// IPv4 takes its place among the IPv6 addresses.
fn number(ip: IpAddr) -> u128 {
    match ip {
        IpAddr::V4(ip) => ip.to_ipv6_mapped(),
        IpAddr::V6(ip) => ip,
    }
    .to_bits()
}

fn single(text: &str) -> Option<RangeInclusive<u128>> {
    text.trim().parse().ok().map(number).map(|ip| ip..=ip)
}

impl Addresses {
    pub fn contains(&self, ip: IpAddr) -> bool {
        self.0.iter().any(|range| range.contains(&number(ip)))
    }

    /// Adds ACL 2.0's `10.0.0.1` or `10.0.0.0/8`.
    pub fn add_block(&mut self, text: &str) -> Result<(), String> {
        let block = || {
            let Some((ip, length)) = text.split_once('/') else { return single(text) };
            let ip: IpAddr = ip.trim().parse().ok()?;
            let free_bits =
                if ip.is_ipv4() { 32_u32 } else { 128 }.checked_sub(length.trim().parse().ok()?)?;
            let free = u128::MAX.unbounded_shr(128 - free_bits);
            Some(number(ip) & !free..=number(ip) | free)
        };
        self.0.push(
            block().ok_or_else(|| {
                format!("{text:?} is not an address or a block such as 10.0.0.0/8")
            })?,
        );
        Ok(())
    }

    /// Adds ACL 1.0's `10.0.0.1,10.0.0.2`, `10.0.0.{1,2}`, `10.0.1-9.*` or `*`.
    pub fn add_pattern(&mut self, text: &str) -> Result<(), String> {
        let text = text.trim();
        let ranges: Option<Vec<_>> = match text
            .strip_suffix('}')
            .and_then(|rest| rest.split_once('{'))
        {
            Some((head, ends)) => {
                ends.split(',').map(|end| single(&format!("{head}{}", end.trim()))).collect()
            }
            None if matches!(text, "*" | "*.*.*.*" | "*:*:*:*:*:*:*:*") => {
                Some(vec![RangeInclusive::new(0, u128::MAX)])
            }
            None if text.contains(['*', '-']) => open_ended(text).map(|range| vec![range]),
            None => text.split(',').filter(|part| !part.trim().is_empty()).map(single).collect(),
        };
        self.0.extend(
            ranges.ok_or_else(|| {
                format!("{text:?} is not an address or a pattern such as 10.0.0.*")
            })?,
        );
        Ok(())
    }
}

/// The first `*` or range decides, and all after it is free.
fn open_ended(text: &str) -> Option<RangeInclusive<u128>> {
    let (separator, count, most) =
        if text.contains(':') { (":", 8_usize, "ffff") } else { (".", 4, "255") };
    let parts: Vec<_> = text.split(separator).map(str::trim).collect();
    let open = parts.iter().position(|part| part.contains(['*', '-']))?;
    if open == 0 || parts[open + 1..].iter().any(|part| *part != "*") {
        return None;
    }
    let (low, high) = if parts[open] == "*" { ("0", most) } else { parts[open].split_once('-')? };
    let missing = if text.contains("::") { 0 } else { count.checked_sub(parts.len())? };
    let bound = |first, rest| {
        let rest = std::iter::repeat_n(rest, parts.len() - open - 1 + missing);
        let parts: Vec<_> = parts[..open].iter().copied().chain([first]).chain(rest).collect();
        parts.join(separator).parse().ok().map(number)
    };
    Some(bound(low, "0")?..=bound(high, most)?).filter(|range| !range.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_and_blocks_end_where_they_say() {
        let cases = [
            ("10.1.2.*", "10.1.2.255", "10.1.3.0"),
            ("10.1-3.*.*", "10.3.255.255", "10.4.0.0"),
            ("10.1.2.5-9", "10.1.2.5", "10.1.2.4"),
            ("10.1.2.{1, 7}", "10.1.2.7", "10.1.2.2"),
            ("10.0.0.1,10.0.0.3", "::ffff:10.0.0.3", "10.0.0.2"),
            ("1050::5:1-2f", "1050::5:2f", "1050::5:30"),
            ("1050:1:*", "1050:1:ffff::1", "1050:2::"),
            ("10.1.0.0/16", "10.1.255.255", "10.2.0.0"),
            ("0.0.0.0/0", "255.0.0.1", "::1"),
            ("fe80::1/128", "fe80::1", "fe80::2"),
        ];
        for (text, inside, outside) in cases {
            let mut set = Addresses::default();
            if text.contains('/') { set.add_block(text) } else { set.add_pattern(text) }.unwrap();
            assert_eq!(
                [inside, outside].map(|ip| set.contains(ip.parse().unwrap())),
                [true, false],
                "{text}"
            );
        }
    }

    #[test]
    fn what_is_unclear_is_refused() {
        for text in ["*.1.2.3", "10.*.2.3", "10.1.2.9-5", "10.1.2", "host", "10.1.2.256"] {
            assert!(Addresses::default().add_pattern(text).is_err(), "{text}");
        }
        assert!(Addresses::default().add_block("10.0.0.0/33").is_err());
    }
}
