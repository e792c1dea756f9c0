#![no_main]

// The program is no library, so its parser is compiled in.
#[path = "../../uet-cli/src/decode/tunnel.rs"]
mod tunnel;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((&protocol, payload)) = bytes.split_first() else { return };
    if let Some(tunnel::Inner::Ethernet(inner) | tunnel::Inner::Ip(inner)) = tunnel::inner(protocol, payload)
    {
        assert!(payload.ends_with(inner));
    }
});
