//! Takes a page of a list apart as it arrives, so that no more than a slice of it is in memory.

use crate::{object::Raw, redact};
use bytes::{Buf, Bytes};
use futures::{Stream, StreamExt};
use kube::core::ListMeta;
use serde::de::{DeserializeOwned, IgnoredAny};
use tower::BoxError;

/// How many bytes are read ahead. A value that they cut short is parsed again, so they should hold many.
const SLICE: usize = 256 << 10;

const NO_LIST: &str = "the answer is not a list";

pub(super) struct Page<S> {
    chunks: S,
    has_ended: bool,
    /// What is left of the last chunk.
    chunk: Bytes,
    buffer: Vec<u8>,
    /// How much of the buffer has been parsed.
    at: usize,
}

impl<S: Stream<Item = Result<Bytes, BoxError>> + Unpin> Page<S> {
    pub(super) fn new(chunks: S) -> Self {
        Self { chunks, has_ended: false, chunk: Bytes::new(), buffer: Vec::new(), at: 0 }
    }

    /// Passes the items on, a slice at a time, and returns the metadata.
    pub(super) async fn read<Passed: Future<Output = ()>>(
        mut self,
        mut pass_on: impl FnMut(Vec<Raw>) -> Passed,
    ) -> Result<ListMeta, BoxError> {
        let (mut metadata, mut has_items) = (ListMeta::default(), false);
        self.take_one_of(b"{").await?;
        loop {
            let field: String = self.value().await?;
            self.take_one_of(b":").await?;
            has_items |= field == "items";
            match &*field {
                "metadata" => metadata = self.value().await?,
                "items" if self.peek().await? == b'[' => self.items(&mut pass_on).await?,
                "items" => self.value::<()>().await?,
                _ => _ = self.value::<IgnoredAny>().await?,
            }
            if self.take_one_of(b",}").await? == b'}' {
                return if has_items { Ok(metadata) } else { Err(NO_LIST.into()) };
            }
        }
    }

    async fn items<Passed: Future<Output = ()>>(
        &mut self,
        pass_on: &mut impl FnMut(Vec<Raw>) -> Passed,
    ) -> Result<(), BoxError> {
        self.take_one_of(b"[").await?;
        if self.peek().await? == b']' {
            return self.take_one_of(b"]").await.map(drop);
        }
        let (mut items, mut bytes): (Vec<Raw>, usize) = (Vec::new(), 0);
        loop {
            bytes += items.push_mut(self.value().await?).json().len();
            let is_last = self.take_one_of(b",]").await? == b']';
            if is_last || bytes >= SLICE {
                bytes = 0;
                pass_on(std::mem::take(&mut items)).await;
            }
            if is_last {
                return Ok(());
            }
        }
    }

    async fn value<T: DeserializeOwned>(&mut self) -> Result<T, BoxError> {
        loop {
            let unread = &self.buffer[self.at..];
            let mut values = serde_json::Deserializer::from_slice(unread).into_iter::<T>();
            match values.next() {
                // Something follows each value. Until that has come, a number may have more digits.
                Some(Ok(value)) if values.byte_offset() < unread.len() => {
                    self.at += values.byte_offset();
                    return Ok(value);
                }
                Some(Err(cause)) if self.has_ended => {
                    return Err(format!("{NO_LIST}: {}", redact::decode_error(&cause)).into());
                }
                // Not every error of a value that is cut short says so.
                _ => {}
            }
            self.read_more().await?;
        }
    }

    async fn take_one_of(&mut self, wanted: &[u8]) -> Result<u8, BoxError> {
        let byte = self.peek().await?;
        self.at += 1;
        if wanted.contains(&byte) { Ok(byte) } else { Err(NO_LIST.into()) }
    }

    /// The next byte that is no white space.
    async fn peek(&mut self) -> Result<u8, BoxError> {
        loop {
            match self.buffer.get(self.at) {
                Some(byte) if byte.is_ascii_whitespace() => self.at += 1,
                Some(byte) => return Ok(*byte),
                None => self.read_more().await?,
            }
        }
    }

    /// At least doubles what is unread, so that a value of any size is parsed in linear time.
    async fn read_more(&mut self) -> Result<(), BoxError> {
        if self.has_ended {
            return Err(format!("{NO_LIST}: it ends too soon").into());
        }
        self.buffer.drain(..std::mem::take(&mut self.at));
        let wanted = SLICE.max(2 * self.buffer.len());
        while self.buffer.len() < wanted && !self.has_ended {
            if self.chunk.is_empty() {
                let chunk = self.chunks.next().await.transpose()?;
                (self.has_ended, self.chunk) = (chunk.is_none(), chunk.unwrap_or_default());
            }
            let taken = self.chunk.len().min(wanted - self.buffer.len());
            self.buffer.extend_from_slice(&self.chunk[..taken]);
            self.chunk.advance(taken);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::{Page, SLICE};
    use bytes::Bytes;
    use futures::{FutureExt, future::ready, stream};

    /// The version and the JSON of each item.
    fn read(page: &str) -> Result<(String, Vec<String>), String> {
        let chunks = page.as_bytes().chunks(50_000).map(|chunk| Ok(Bytes::copy_from_slice(chunk)));
        let mut items: Vec<String> = Vec::new();
        let read = Page::new(stream::iter(chunks)).read(|some| {
            items.extend(some.iter().map(|item| item.json().to_owned()));
            ready(())
        });
        let metadata = read.now_or_never().unwrap().map_err(|error| error.to_string())?;
        Ok((metadata.resource_version.unwrap_or_default(), items))
    }

    #[test]
    fn a_slice_may_end_at_any_byte() {
        let item = r#"{"metadata":{"name":"\u00e9é"},"n":-1.5e3,"t":[true,"]}"]}"#;
        let page =
            format!(r#"{{"n":1234, "items" : [ {item} , 7,{item}],"metadata":{{"resourceVersion":"9"}} }}"#);
        for cut in 0..=page.len() {
            let expected = ("9".into(), vec![item.into(), "null".into(), item.into()]);
            assert_eq!(read(&(" ".repeat(SLICE - cut) + &page)), Ok(expected), "{cut}");
        }
    }

    #[test]
    fn an_item_may_be_larger_than_many_slices_and_a_list_may_be_empty() {
        let item = format!(r#"{{"data":"{}"}}"#, "x".repeat(5 * SLICE));
        assert_eq!(read(&format!(r#"{{"items":[{item},{item}]}}"#)).unwrap().1, [item.clone(), item]);
        for page in [r#"{"items":[]}"#, r#"{"items":null}"#] {
            assert_eq!(read(page), Ok(Default::default()));
        }
    }

    #[test]
    fn what_is_no_whole_list_is_an_error_that_does_not_quote_it() {
        let page = r#"{"items":[{"data":"hunter2"}],"metadata":{}}"#;
        let cut_short = (0..page.len()).map(|len| &page[..len]);
        let others =
            ["{}", "<html>", r#"{"kind":"Status"}"#, r#"{"items":"hunter2"}"#, r#"{"items":[{} {}]}"#];
        for page in cut_short.chain(others) {
            let error = read(page).unwrap_err();
            assert!(
                error.starts_with("the answer is not a list") && !error.contains("hunter2"),
                "{page}: {error}"
            );
        }
    }
}
