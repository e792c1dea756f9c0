//! Messages and remote memory between endpoints that exchange addresses themselves.

mod handle;
#[allow(unsafe_code, reason = "it registers callers' memory by its address")]
mod region;

pub use handle::Endpoint;
pub use region::Region;
