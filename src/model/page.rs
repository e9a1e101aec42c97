//! One page of a list.

pub(crate) struct Page<T> {
    pub items: Vec<T>,
    /// The key to go on after, if there may be more.
    pub next: Option<String>,
}

impl<T> Page<T> {
    /// Takes the first `limit` rows. Pass at least `limit + 1` where there are more, so that `next`
    /// is set.
    pub fn cut(rows: impl IntoIterator<Item = T>, limit: usize, key: fn(&T) -> &str) -> Self {
        let mut rows = rows.into_iter();
        let items: Vec<_> = rows.by_ref().take(limit).collect();
        let next = rows.next().and(items.last()).map(|last| key(last).into());
        Self { items, next }
    }

    /// Like [`Self::cut`], but rows with the same key stay on one page, which is then longer.
    pub fn cut_between_keys(
        rows: impl IntoIterator<Item = T>,
        limit: usize,
        key: fn(&T) -> &str,
    ) -> Self {
        let mut items = Vec::<T>::new();
        for row in rows {
            let last = items.last().filter(|_| items.len() >= limit).map(key);
            if let Some(last) = last.filter(|last| *last != key(&row)) {
                return Self { next: Some(last.into()), items };
            }
            items.push(row);
        }
        Self { items, next: None }
    }
}

#[cfg(test)]
mod tests {
    use super::Page;

    #[test]
    fn only_a_page_with_rows_behind_it_has_a_next_key() {
        let cut = |limit| {
            let page = Page::cut(["a", "b", "c"], limit, |row| row);
            (page.items.concat(), page.next)
        };
        assert_eq!(cut(2), ("ab".into(), Some("b".into())));
        assert_eq!(cut(3), ("abc".into(), None));
    }
}
