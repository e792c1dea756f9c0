//! `uet._native`. The package's interface and its documentation are in `python/uet`.

#[allow(unsafe_code, reason = "it passes Python's memory to the endpoint")]
mod endpoint;
mod endpoint_arguments;
mod endpoint_request;
mod errors;
mod group;
mod guard;
mod memory;
#[allow(unsafe_code, reason = "it passes Python's memory to the group")]
mod request;
mod settings;
mod wait;
mod wake;

use pyo3::prelude::*;
use tracing::level_filters::LevelFilter;

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    let level = std::env::var("UET_LOG").ok().filter(|it| !it.is_empty()).and_then(|it| it.parse().ok());
    let logger = tracing_subscriber::fmt().with_max_level(level.unwrap_or(LevelFilter::WARN));
    // Straight to standard error, since Python's logging would need the GIL under the engine's lock.
    let _ = logger.with_writer(std::io::stderr).try_init();
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_class::<endpoint::Endpoint>()?;
    module.add_class::<endpoint_request::Completion>()?;
    module.add_class::<endpoint_request::EndpointRequest>()?;
    module.add_class::<memory::RawMemory>()?;
    module.add_class::<wake::TokenWaker>()?;
    module.add_class::<wake::WakeQueue>()?;
    module.add_class::<group::Candidate>()?;
    module.add_class::<group::Group>()?;
    module.add_class::<request::Request>()
}
