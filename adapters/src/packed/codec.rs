//! LZ4 with fixed dictionaries.
//!
//! They hold field names and the API server's defaults, in the order in which it writes them. One that was
//! learnt from objects would keep their text alive after they were deleted, and they may be Secrets. Packed
//! bytes never leave the process, so a dictionary can change in any release.

use lz4_flex::block::{compress_prepend_size_with_dict, decompress_size_prepended_with_dict};
use serde::de::Error;
use std::sync::Arc;

/// Each compression indexes its whole dictionary, so each part of an object has a short one of its own.
#[derive(Clone, Copy)]
pub(super) struct Dictionary(&'static [u8]);

impl Dictionary {
    pub(super) const OBJECTS: Self = Self(include_bytes!("objects.dictionary"));
    pub(super) const MANAGED_FIELDS: Self = Self(include_bytes!("managed_fields.dictionary"));
}

#[derive(Clone, PartialEq)]
pub(super) struct Compressed(Arc<[u8]>);

impl Compressed {
    pub(super) fn new(text: &str, dictionary: Dictionary) -> Self {
        Self(compress_prepend_size_with_dict(text.as_bytes(), dictionary.0).into())
    }

    pub(super) fn decompress(&self, dictionary: Dictionary) -> serde_json::Result<Vec<u8>> {
        decompress_size_prepended_with_dict(&self.0, dictionary.0).map_err(Error::custom)
    }
}
