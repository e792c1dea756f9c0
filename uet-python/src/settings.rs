//! A dictionary of settings as a `Config`.

use crate::errors::raise;
use pyo3::prelude::*;
use std::collections::HashMap;
use uet::Config;

/// The environment gives the settings that the dictionary lacks.
pub fn config(settings: &HashMap<String, String>) -> PyResult<Config> {
    for (name, value) in settings {
        Config::check_variable(name, value).map_err(raise)?;
    }
    Config::from_variables(|name| settings.get(name).cloned().or_else(|| std::env::var(name).ok()))
        .map_err(raise)
}
