//! Pages of a list that is ordered by a time and an id, the latest first.

use super::{Error, within_limit};

const DEFAULT_SIZE: u32 = 50;
const MAX_SIZE: usize = 1000;

pub struct Paging {
    pub size: u32,
    /// The time and the id of the last item of the page before.
    pub after: Option<(i64, String)>,
}

pub struct Paged<T> {
    pub items: Vec<T>,
    /// Asks for the next page, if there is one.
    pub next_token: Option<String>,
}

impl Paging {
    /// A `size` of zero is the default, and an empty `token` asks for the first page.
    pub fn new(what: &str, size: u32, token: &str) -> Result<Self, Error> {
        within_limit(&format!("{what} in a page"), size as usize, MAX_SIZE)?;
        Ok(Self {
            size: if size == 0 { DEFAULT_SIZE } else { size },
            after: read_token(token)?,
        })
    }

    /// `items` has one more than a page holds, if there are more.
    pub(super) fn cut<T>(&self, mut items: Vec<T>, key: fn(&T) -> (i64, &str)) -> Paged<T> {
        let has_more = items.len() > self.size as usize;
        items.truncate(self.size as usize);
        let last = items.last().filter(|_| has_more);
        let next_token = last.map(key).map(|(time, id)| token(time, id));
        Paged { items, next_token }
    }
}

pub(super) fn token(time: i64, id: &str) -> String {
    format!("{time}-{id}")
}

fn read_token(token: &str) -> Result<Option<(i64, String)>, Error> {
    if token.is_empty() {
        return Ok(None);
    }
    if let Some((time, id)) = token.split_once('-')
        && let Ok(time) = time.parse()
        && !id.contains('\0')
    {
        return Ok(Some((time, id.to_owned())));
    }
    Err(Error::invalid("the page token is not one that a list gave"))
}
