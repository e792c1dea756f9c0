//! Lines of `NAME=value` as the environment.

#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    let lookup = |name: &str| {
        text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix('=')).map(String::from)
    };
    match uet::Config::from_variables(lookup) {
        Ok(config) => _ = config.dpdk.check(),
        Err(error) => assert!(error.kind() == uet::ErrorKind::Invalid && error.to_string().contains('=')),
    }
});
