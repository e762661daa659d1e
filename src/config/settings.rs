//! A properties file and what was made of it.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::net::IpAddr;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::Duration;

use encoding_rs::UTF_8;
use java_properties::{LineContent, PropertiesIter};

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read {origin}: {cause}")]
    Unreadable { origin: String, cause: String },
    #[error("{place}: {key}={value:?}: {problem}")]
    BadValue { place: String, key: String, value: String, problem: String },
}

/// A type that a setting can have.
pub trait Value: Sized {
    /// `text` is trimmed. The error says what was expected.
    fn read(text: &str) -> Result<Self, String>;
    fn show(&self) -> String;
}

macro_rules! parsed_values {
    ($($type:ty: $expected:literal),*) => {$(
        impl Value for $type {
            fn read(text: &str) -> Result<Self, String> {
                text.to_ascii_lowercase().parse().map_err(|_| concat!("expected ", $expected).into())
            }
            fn show(&self) -> String {
                self.to_string()
            }
        }
    )*};
}

parsed_values!(
    bool: "true or false",
    i32: "a whole number",
    i64: "a whole number",
    u16: "a whole number from 0 to 65535",
    u32: "a whole number from 0 to 4294967295",
    u64: "a whole number, 0 or more",
    usize: "a whole number, 0 or more",
    IpAddr: "an IP address"
);

impl Value for String {
    fn read(text: &str) -> Result<Self, String> {
        // `key=value # note` looks fine to a person, but the note is part of the value.
        match text.contains(" #") || text.contains("\t#") {
            true => Err("a comment needs a line of its own".into()),
            false => Ok(text.to_owned()),
        }
    }
    fn show(&self) -> String {
        self.clone()
    }
}

impl Value for PathBuf {
    fn read(text: &str) -> Result<Self, String> {
        std::path::absolute(String::read(text)?).map_err(|error| error.to_string())
    }
    fn show(&self) -> String {
        self.display().to_string()
    }
}

/// Written in milliseconds.
impl Value for Duration {
    fn read(text: &str) -> Result<Self, String> {
        u32::read(text).map(|millis| Duration::from_millis(millis.into()))
    }
    fn show(&self) -> String {
        self.as_millis().to_string()
    }
}

/// Whether the value of `key` must stay out of every reply and log.
fn is_secret(key: &str) -> bool {
    let key = key.to_ascii_lowercase();
    ["initauthenticationuser", "credential", "password", "secret", "token", "exporterheader"]
        .iter()
        .any(|word| key.contains(word))
}

fn line_of(key: &str, value: &str) -> String {
    format!("{key}={}\n", value.replace('\\', "\\\\").replace('\n', "\\n").replace('\r', "\\r"))
}

#[derive(Debug, Clone)]
struct Entry {
    value: String,
    line: Option<usize>,
}

#[derive(Debug, Clone, Default)]
pub struct Settings {
    origin: String,
    file: Option<PathBuf>,
    given: BTreeMap<String, Entry>,
    effective: BTreeMap<&'static str, String>,
    /// What is so, whatever the file says.
    facts: BTreeMap<&'static str, String>,
}

impl Settings {
    pub fn load(path: &Path) -> Result<Self, ConfigError> {
        let origin = path.display().to_string();
        let unreadable = |error: std::io::Error| ConfigError::Unreadable {
            origin: origin.clone(),
            cause: error.to_string(),
        };
        let settings = Self::parse(&origin, &std::fs::read(path).map_err(unreadable)?)?;
        Ok(Self { file: Some(std::path::absolute(path).map_err(unreadable)?), ..settings })
    }

    pub fn parse(origin: &str, bytes: &[u8]) -> Result<Self, ConfigError> {
        // The parser would read escapes in comments too, and fail on `# C:\users`.
        let text = UTF_8.decode(bytes).0;
        let is_comment = |line: &str| line.trim_start().starts_with(['#', '!']);
        let lines = text.split_inclusive(['\n', '\r']);
        let text: String = lines
            .map(|line| if is_comment(line) { line.replace('\\', "/") } else { line.to_owned() })
            .collect();
        let mut settings = Self { origin: origin.to_owned(), ..Self::default() };
        for line in PropertiesIter::new_with_encoding(text.as_bytes(), UTF_8) {
            let line = line.map_err(|error| ConfigError::Unreadable {
                origin: origin.to_owned(),
                cause: error.to_string(),
            })?;
            if let LineContent::KVPair(key, value) = line.content() {
                let entry =
                    Entry { value: value.trim().to_owned(), line: Some(line.line_number()) };
                settings.given.insert(key.trim().to_owned(), entry);
            }
        }
        Ok(settings)
    }

    /// The file that these settings came from.
    pub fn file(&self) -> Option<&Path> {
        self.file.as_deref()
    }

    /// Sets a value over the file's.
    pub fn set(&mut self, key: &str, value: impl Display) {
        let line = None;
        self.given.insert(key.to_owned(), Entry { value: value.to_string(), line });
    }

    pub fn given(&self) -> impl Iterator<Item = (&str, &str)> {
        self.given.iter().map(|(key, entry)| (key.as_str(), entry.value.as_str()))
    }

    /// Keys that were given and that nothing has read.
    pub fn ignored_keys(&self) -> Vec<&str> {
        let is_met = |key: &str, value: &str| {
            self.effective.contains_key(key)
                || self.facts.get(key).is_some_and(|fact| fact == value)
        };
        self.given().filter(|(key, value)| !is_met(key, value)).map(|(key, _)| key).collect()
    }

    pub fn effective(&self, key: &str) -> Option<&str> {
        self.effective.get(key).map(String::as_str)
    }

    /// Every honoured key with its value, as a properties file. Secrets are left out.
    pub fn effective_text(&self) -> String {
        let shown = BTreeMap::from_iter(self.facts.iter().chain(&self.effective));
        let shown = shown.into_iter().filter(|(key, _)| !is_secret(key));
        shown.map(|(key, value)| line_of(key, value)).collect()
    }

    /// An empty value counts as absent, because Java writes unset keys that way.
    pub(super) fn get<T: Value>(
        &mut self,
        key: &'static str,
        default: T,
    ) -> Result<T, ConfigError> {
        let value = match self.given.get(key).filter(|entry| !entry.value.is_empty()) {
            Some(entry) => T::read(&entry.value).map_err(|problem| self.refuse(key, problem))?,
            None => default,
        };
        self.effective.insert(key, value.show());
        Ok(value)
    }

    pub(super) fn get_within<T: Value + PartialOrd>(
        &mut self,
        key: &'static str,
        default: T,
        range: RangeInclusive<T>,
    ) -> Result<T, ConfigError> {
        let value = self.get(key, default)?;
        match range.contains(&value) {
            true => Ok(value),
            false => Err(self.refuse(
                key,
                format!("expected {} to {}", range.start().show(), range.end().show()),
            )),
        }
    }

    /// For a key that tools need to find, and that we do not read.
    pub(super) fn state_fact(&mut self, key: &'static str, value: impl Display) {
        self.facts.insert(key, value.to_string());
    }

    /// Stops on a mode that we lack: running without it would be unsafe, not merely slower.
    pub(super) fn require(
        &mut self,
        key: &'static str,
        supported: &str,
        feature: &str,
    ) -> Result<(), ConfigError> {
        match self.get(key, supported.to_owned())?.eq_ignore_ascii_case(supported) {
            true => Ok(()),
            false => Err(self.refuse(
                key,
                format!("{feature} is not supported; the only value that works is {supported:?}"),
            )),
        }
    }

    pub(super) fn refuse(&self, key: &str, problem: impl Into<String>) -> ConfigError {
        let entry = self.given.get(key);
        let value = entry.map(|entry| entry.value.as_str()).or(self.effective(key));
        ConfigError::BadValue {
            place: match entry.and_then(|entry| entry.line) {
                Some(line) => format!("{}, line {line}", self.origin),
                None => "setting".to_owned(),
            },
            key: key.to_owned(),
            value: if is_secret(key) { "(secret)" } else { value.unwrap_or_default() }.to_owned(),
            problem: problem.into(),
        }
    }

    /// The file's text with the effective values of `keys` in place, and all else as it was.
    pub fn rewrite(&self, original: &[u8], keys: &[&str]) -> Result<Vec<u8>, ConfigError> {
        let on_disk = Self::parse(&self.origin, original)?;
        let mut lines: Vec<Vec<u8>> =
            original.split_inclusive(|&byte| byte == b'\n').map(Vec::from).collect();
        for (key, value) in keys.iter().filter_map(|key| Some((key, self.effective(key)?))) {
            let new_line = line_of(key, value).into_bytes();
            let index = on_disk.given.get(*key).and_then(|entry| entry.line?.checked_sub(1));
            let is_whole =
                |line: &&mut Vec<u8>| !line.contains(&b'\\') && !line.trim_ascii().contains(&b'\r');
            match index.and_then(|index| lines.get_mut(index)).filter(is_whole) {
                Some(line) => *line = new_line,
                // The last of a repeated key wins.
                None => lines.push([b"\n", &new_line[..]].concat()),
            }
        }
        Ok(lines.concat())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Settings {
        Settings::parse("broker.conf", text.as_bytes()).unwrap()
    }

    #[test]
    fn a_file_as_people_save_it_reads_like_a_clean_one() {
        let mut settings =
            parse("\u{feff}port = 10 \r\n# 端口 C:\\users\\\r\n  flag:TRUE\t\r\nname=\r\nother=1");
        assert_eq!(settings.get("port", 0_u16).unwrap(), 10);
        assert!(settings.get("flag", false).unwrap());
        assert_eq!(settings.get("name", "default".to_owned()).unwrap(), "default");
        assert_eq!(settings.ignored_keys(), ["other"]);
        assert_eq!(settings.effective_text(), "flag=true\nname=default\nport=10\n");
    }

    #[test]
    fn a_bad_value_is_named_with_its_line() {
        let mut settings = parse("# note\nport=70000\nname=a # the first\n");
        let error = settings.get("port", 0_u16).unwrap_err().to_string();
        assert_eq!(
            error,
            "broker.conf, line 2: port=\"70000\": expected a whole number from 0 to 65535"
        );
        assert!(settings.get("name", String::new()).unwrap_err().to_string().contains("line 3"));
    }

    #[test]
    fn a_secret_is_neither_listed_nor_quoted_in_an_error() {
        let keys =
            ["initAuthenticationUser", "innerClientAuthenticationCredentials", "keyPassword"];
        for key in keys {
            let mut settings = parse(&format!("{key}=hunter2"));
            assert_eq!(settings.get(key, String::new()).unwrap(), "hunter2");
            assert_eq!(settings.effective_text(), "");
            let error = settings.get(key, false).unwrap_err().to_string();
            assert!(error.contains(key) && !error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn a_rewrite_keeps_comments_and_other_keys() {
        let original = "# mine\nflag = false\nkept=1";
        let mut settings = parse(original);
        for key in ["flag", "added"] {
            settings.set(key, "TRUE");
            settings.get(key, false).unwrap();
        }
        let text = settings.rewrite(original.as_bytes(), &["flag", "added"]).unwrap();
        assert_eq!(text, b"# mine\nflag=true\nkept=1\nadded=true\n");
    }
}
