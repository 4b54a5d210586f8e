//! Fields of a response that count as absent if they are null or of another type.
//!
//! Each borrows its JSON while it is read, so they work only with `serde_json::from_str`, and not within a
//! flattened field or a tagged enum.

use std::{fmt, marker::PhantomData};

use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, Error as _, SeqAccess, Visitor},
};
use serde_json::value::RawValue;

/// `{},` is three bytes of a response, and may be hundreds once it is read.
const MAX_LIST_BYTES: usize = 16 << 20;

#[derive(Default)]
pub struct Lenient<T>(pub T);

/// Empty if it is absent.
pub type Text = Lenient<String>;

/// A number of tokens, zero if it is absent.
pub type Count = Lenient<u64>;

/// Leaves out the items of another type.
pub struct List<T>(pub Vec<T>);

/// `None` if the JSON is of another type. Text that cannot be decoded is still an error.
pub fn parse<T: DeserializeOwned>(json: &RawValue) -> serde_json::Result<Option<T>> {
    match serde_json::from_str(json.get()) {
        Ok(value) => Ok(Some(value)),
        Err(error) if error.is_data() => Ok(None),
        Err(error) => Err(error),
    }
}

impl Count {
    /// Small enough that no sum of counts overflows.
    pub fn tokens(&self) -> u64 {
        self.0.min(u32::MAX.into())
    }
}

impl<'de, T: DeserializeOwned + Default> Deserialize<'de> for Lenient<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = <&RawValue>::deserialize(deserializer)?;
        let value = parse(json).map_err(D::Error::custom)?;
        Ok(Self(value.unwrap_or_default()))
    }
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = <&RawValue>::deserialize(deserializer)?;
        if !json.get().starts_with('[') {
            return Ok(Self::default());
        }
        json.deserialize_seq(Items(PhantomData))
            .map_err(D::Error::custom)
    }
}

struct Items<T>(PhantomData<T>);

impl<'de, T: DeserializeOwned> Visitor<'de> for Items<T> {
    type Value = List<T>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<List<T>, A::Error> {
        let mut items = Vec::new();
        while let Some(json) = list.next_element::<&RawValue>()? {
            items.extend(parse::<T>(json).map_err(A::Error::custom)?);
            if size_of_val(items.as_slice()) > MAX_LIST_BYTES {
                return Err(A::Error::custom("a list has too many items"));
            }
        }
        Ok(List(items))
    }
}
