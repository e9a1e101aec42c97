//! A map or list whose values are read one at a time, as often as it is written.

use std::sync::Arc;
use std::{fmt, io};

use super::{Entries, Returned};

/// `None` leaves the entry out.
type Read = io::Result<Option<Returned>>;

#[derive(Clone)]
pub(crate) struct Lazy {
    pub(super) is_map: bool,
    pub(super) may_change: bool,
    pub(super) weight: usize,
    len: usize,
    key: Arc<dyn Fn(usize) -> String + Send + Sync>,
    read: Arc<dyn Fn(usize) -> Read + Send + Sync>,
}

impl Lazy {
    /// An entry for each item, whose keys must differ. `read` runs on a blocking thread.
    pub fn map<T: Send + Sync + 'static>(
        items: Vec<T>,
        key: fn(&T) -> &str,
        read: impl Fn(&T) -> Read + Send + Sync + 'static,
    ) -> Self {
        let weight = items.iter().map(|item| size_of::<T>() + key(item).len()).sum();
        let items = Arc::new(items);
        let named = Arc::clone(&items);
        Self {
            is_map: true,
            may_change: false,
            weight,
            len: items.len(),
            key: Arc::new(move |index| key(&named[index]).into()),
            read: Arc::new(move |index| read(&items[index])),
        }
    }

    pub fn by_id(ids: Vec<String>, read: impl Fn(&str) -> Read + Send + Sync + 'static) -> Self {
        Self::map(ids, String::as_str, move |id| read(id))
    }

    /// Its values alone. The keys stay known to [`Self::then`].
    pub fn into_list(self) -> Self {
        Self { is_map: false, ..self }
    }

    /// Marks it as reading what another call can change.
    pub fn changing(self) -> Self {
        Self { may_change: true, ..self }
    }

    /// Adds to its weight what its items keep alive.
    pub fn holding(self, bytes: usize) -> Self {
        Self { weight: self.weight + bytes, ..self }
    }

    /// Leaves out the other keys, and never reads them.
    pub fn only(self, is_wanted: impl Fn(&str) -> bool) -> Self {
        let places = (0..self.len).filter(|index| is_wanted(&(self.key)(*index)));
        let places: Arc<[usize]> = places.collect();
        let (key, read, named) = (self.key, self.read, Arc::clone(&places));
        Self {
            len: places.len(),
            key: Arc::new(move |index| key(named[index])),
            read: Arc::new(move |index| read(places[index])),
            ..self
        }
    }

    /// Changes each value when it is read.
    pub fn then(
        self,
        change: impl Fn(&str, Returned) -> io::Result<Returned> + Send + Sync + 'static,
    ) -> Self {
        let (key, read) = (Arc::clone(&self.key), self.read);
        let changed = move |index| read(index)?.map(|value| change(&key(index), value)).transpose();
        Self { read: Arc::new(changed), ..self }
    }

    pub fn keys(&self) -> impl Iterator<Item = String> {
        (0..self.len).map(|index| (self.key)(index))
    }

    pub fn entries(self) -> Entries {
        Box::new((0..self.len).filter_map(move |index| {
            let value = (self.read)(index).transpose()?;
            Some(value.map(|value| ((self.key)(index), value)))
        }))
    }

    /// Reads it now if `is_small`, which saves its answer a visit to a blocking thread.
    pub fn read_if(self, is_small: bool) -> io::Result<Returned> {
        Ok(match (is_small, self.is_map) {
            (false, _) => self.into(),
            (true, true) => Returned::Map(self.entries().collect::<Result<_, _>>()?),
            (true, false) => {
                Returned::List(self.entries().map(|it| Ok(it?.1)).collect::<io::Result<_>>()?)
            }
        })
    }
}

impl fmt::Debug for Lazy {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Lazy").field("len", &self.len).finish_non_exhaustive()
    }
}
