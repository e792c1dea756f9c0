//! Any bytes parse or are refused, and what parses survives being encoded.

#![no_main]

use uet_core::wire::Headers;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let ends = ([192, 0, 2, 1], 4793).into();
    let wrapping = uet_core::wire::trailer::Encapsulation::Udp { source: ends, destination: ends };
    let mut member = uet_tss::Domain::new(uet_tss::DomainKey::new([7; 32]), uet_tss::Identity::of_rank(0));
    assert!(member.open(&mut <_>::default(), &wrapping, bytes).is_err(), "a forgery");
    uet_tss::Domain::peek(bytes);
    uet_core::link::Address::from_bytes(bytes);
    if let Ok((headers, payload)) = Headers::parse(bytes) {
        let encoded = headers.encode();
        assert_eq!(encoded.len() + payload.len(), bytes.len());
        assert_eq!(Headers::parse(&encoded), Ok((headers, &[][..])));
    }
});
