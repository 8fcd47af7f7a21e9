//! What all the watches of a supervisor share.

use std::time::Duration;

#[derive(Clone, Copy)]
pub(crate) struct Options {
    pub(crate) rewind_check: Option<Duration>,
    pub(crate) relist: Option<Duration>,
    pub(crate) staleness_limit: Option<Duration>,
    pub(crate) is_optional: bool,
    pub(crate) lag_limit: usize,
}

impl Default for Options {
    fn default() -> Self {
        let rewind_check = Some(Duration::from_secs(30));
        Self { rewind_check, relist: None, staleness_limit: None, is_optional: false, lag_limit: 65_536 }
    }
}
