//! Any bytes parse or are refused, and what parses survives being encoded.

#![no_main]

use uet_core::wire::Headers;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Ok((headers, payload)) = Headers::parse(bytes) {
        let encoded = headers.encode();
        assert_eq!(encoded.len() + payload.len(), bytes.len());
        assert_eq!(Headers::parse(&encoded), Ok((headers, &[][..])));
    }
});
