//! Paths in settings and in requests, which must be spelled alike to be compared.

/// Drops doubled and trailing slashes. The root is empty.
pub(crate) fn tidy(path: &str) -> String {
    let segments = path.split('/').filter(|segment| !segment.is_empty());
    segments.flat_map(|segment| ["/", segment]).collect()
}

/// What follows `prefix` in `path`, if `path` is that or lies below it.
pub(crate) fn below<'a>(path: &'a str, prefix: &str) -> Option<&'a str> {
    path.strip_prefix(prefix).filter(|rest| rest.is_empty() || rest.starts_with('/'))
}
