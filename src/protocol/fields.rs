//! `extFields`: a frame's named text values, and the typed headers made of them.
//!
//! As in Java, an absent field takes its default, and an unknown one is ignored. Unlike in Java,
//! a value that cannot be read is refused: taking it for 0 could move an offset.

use std::borrow::Cow;

use super::Refusal;

#[derive(Debug, Clone, Default)]
pub struct Fields<'a>(pub Vec<(Cow<'a, str>, Cow<'a, str>)>);

impl Fields<'_> {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.0.iter().rfind(|(key, _)| key == name).map(|(_, value)| &**value)
    }

    pub fn set(&mut self, name: &str, value: &str) {
        self.0.retain(|(key, _)| key != name);
        self.put(name, value);
    }

    pub fn into_owned(self) -> Fields<'static> {
        let owned = |(key, value): (Cow<str>, Cow<str>)| {
            (key.into_owned().into(), value.into_owned().into())
        };
        Fields(self.0.into_iter().map(owned).collect())
    }
}

pub trait ReadHeader<'a>: Sized {
    fn read(fields: &'a Fields<'_>) -> Result<Self, Refusal>;
}

pub trait WriteHeader {
    fn write(&self, sink: &mut impl FieldSink);
}

/// Where a header's fields go: into a [`Fields`], or straight onto the wire.
pub trait FieldSink {
    fn put(&mut self, name: &str, value: &str);

    /// For a name that need not be copied.
    #[inline(always)]
    fn put_known(&mut self, name: &'static str, value: &str) {
        self.put(name, value);
    }
}

impl FieldSink for Fields<'_> {
    fn put(&mut self, name: &str, value: &str) {
        self.0.push((name.to_owned().into(), value.to_owned().into()));
    }

    fn put_known(&mut self, name: &'static str, value: &str) {
        self.0.reserve(8_usize.saturating_sub(self.0.len()));
        self.0.push((name.into(), value.to_owned().into()));
    }
}

impl WriteHeader for Fields<'_> {
    fn write(&self, sink: &mut impl FieldSink) {
        for (name, value) in &self.0 {
            sink.put(name, value);
        }
    }
}

/// A type that a header field can have.
pub trait Field<'a>: Default {
    fn read(text: &'a str) -> Option<Self>;
    fn write(&self, name: &'static str, sink: &mut impl FieldSink);
}

impl<'a> Field<'a> for &'a str {
    fn read(text: &'a str) -> Option<Self> {
        Some(text)
    }
    #[inline(always)]
    fn write(&self, name: &'static str, sink: &mut impl FieldSink) {
        sink.put_known(name, self);
    }
}

impl Field<'_> for bool {
    fn read(text: &str) -> Option<Self> {
        Some(text.eq_ignore_ascii_case("true"))
    }
    #[inline(always)]
    fn write(&self, name: &'static str, sink: &mut impl FieldSink) {
        sink.put_known(name, if *self { "true" } else { "false" });
    }
}

impl<'a, T: Field<'a>> Field<'a> for Option<T> {
    fn read(text: &'a str) -> Option<Self> {
        T::read(text).map(Some)
    }
    #[inline(always)]
    fn write(&self, name: &'static str, sink: &mut impl FieldSink) {
        if let Some(value) = self {
            value.write(name, sink);
        }
    }
}

macro_rules! integer_fields {
    ($($type:ty),*) => {$(
        impl Field<'_> for $type {
            fn read(text: &str) -> Option<Self> {
                text.parse().ok()
            }
            #[inline(always)]
            fn write(&self, name: &'static str, sink: &mut impl FieldSink) {
                sink.put_known(name, itoa::Buffer::new().format(*self));
            }
        }
    )*};
}

integer_fields!(i32, u32, i64, u64);

/// Declares typed headers: `field: Type = "name on the wire" | "other name that is read"`.
macro_rules! headers {
    ($($(#[$doc:meta])* $name:ident $(<$life:lifetime>)? {
        $($(#[$field_doc:meta])* $field:ident: $type:ty = $key:literal $(| $alias:literal)?,)*
    })*) => {$(
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
        pub struct $name $(<$life>)? {
            $($(#[$field_doc])* pub $field: $type,)*
        }

        impl<'a> $crate::protocol::ReadHeader<'a> for $name $(<$life>)? {
            fn read(fields: &'a $crate::protocol::Fields<'_>) -> Result<Self, $crate::protocol::Refusal> {
                let mut header = Self::default();
                for (key, text) in fields.0.iter().filter(|(_, text)| !text.is_empty()) {
                    $(if key == $key $(|| key == $alias)? {
                        header.$field = $crate::protocol::fields::Field::read(text).ok_or_else(|| {
                            $crate::protocol::Refusal::invalid(format!("cannot read {key}={text:?}"))
                        })?;
                        continue;
                    })*
                }
                Ok(header)
            }
        }

        impl $(<$life>)? $crate::protocol::WriteHeader for $name $(<$life>)? {
            fn write(&self, sink: &mut impl $crate::protocol::FieldSink) {
                $($crate::protocol::fields::Field::write(&self.$field, $key, sink);)*
            }
        }
    )*};
}

pub(super) use headers;
