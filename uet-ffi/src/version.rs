//! The version of the header and of the library.

/// The version of this header. A later library with the same soname has all that it declares.
pub const UET_VERSION_MAJOR: u32 = 0;
pub const UET_VERSION_MINOR: u32 = 1;
pub const UET_VERSION_PATCH: u32 = 0;
/// The three as one number, which grows with every release.
pub const UET_VERSION: u32 = UET_VERSION_MAJOR * 1_000_000 + UET_VERSION_MINOR * 1000 + UET_VERSION_PATCH;

// cbindgen needs literals, so they are compared with the package's version here.
const _: () = assert!(
    is(env!("CARGO_PKG_VERSION_MAJOR"), UET_VERSION_MAJOR)
        && is(env!("CARGO_PKG_VERSION_MINOR"), UET_VERSION_MINOR)
        && is(env!("CARGO_PKG_VERSION_PATCH"), UET_VERSION_PATCH),
    "UET_VERSION_* differ from the package's version: change them, and run `make header`"
);

const fn is(text: &str, number: u32) -> bool {
    matches!(u32::from_str_radix(text, 10), Ok(parsed) if parsed == number)
}

/// The UET_VERSION of the library that is running. If it is less than the header's, calls may be missing.
#[unsafe(no_mangle)]
pub extern "C" fn uet_version() -> u32 {
    UET_VERSION
}
