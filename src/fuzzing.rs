//! The fuzzer's entry.

use crate::bootstrap::membership_from;
use crate::config::Config;
use crate::engine::Engine;

/// Takes `body` for a start-up message, and goes as far as making the engine.
pub fn fuzz_rendezvous(body: &[u8]) {
    let config = Config { entropies: 1, ..Config::default() };
    if let Some(Ok((driver, ranks))) = membership_from(body, &config).map(|it| it.into_driver(&config)) {
        _ = Engine::for_rank(driver, None, 0, &ranks);
    }
}
