//! Prints the public API in the rustdoc JSON file that it is given, one item a line.

use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    let json = std::env::args().nth(1).ok_or("usage: api RUSTDOC_JSON")?;
    // Auto traits stay in: losing `Send` breaks users as surely as losing a method.
    let api = public_api::Builder::from_rustdoc_json(json).omit_blanket_impls(true).build()?;
    let is_noise =
        |line: &String| ["::Freeze for", "::UnsafeUnpin for"].iter().any(|marker| line.contains(marker));
    api.items().map(ToString::to_string).filter(|line| !is_noise(line)).for_each(|line| println!("{line}"));
    Ok(())
}
