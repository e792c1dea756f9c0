//! Uses every public item of the last release with its exact types, so that it compiles only while programs
//! written for that release do.
//!
//! An error in `released.rs` means that a change breaks such programs. Mend the change, not that file: an
//! item may move if it is re-exported, and may be renamed if `pub use New as Old` keeps the old name.

/// Checks the type of a field that a pattern has borrowed. A reference would not do, since `&Box<T>`
/// coerces to `&T`.
macro_rules! field {
    ($binding:ident: $type:ty) => {
        let _: *const $type = &raw const *$binding;
    };
}

#[rustfmt::skip]
#[allow(unused, deprecated, clippy::all, reason = "it is generated, and never run")]
mod released;
