//! The C interface of uet. `include/uet.h` is generated from it, and `docs/c.md` introduces it.

#![allow(non_camel_case_types, reason = "they are C's names")]
#![allow(clippy::missing_safety_doc, reason = "the header states one contract for all pointers")]

#[allow(unsafe_code, reason = "C passes raw pointers")]
mod calls;
#[allow(unsafe_code, reason = "C passes raw pointers")]
mod endpoint;
#[allow(unsafe_code, reason = "C passes raw pointers")]
mod group;
mod handles;
#[allow(unsafe_code, reason = "it exports symbols")]
mod status;
mod types;
#[allow(unsafe_code, reason = "it exports a symbol")]
mod version;
#[allow(unsafe_code, reason = "C passes raw pointers")]
mod waiting;
