//! The codec against packets that another implementation encoded, and against itself.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Map, Value, json};
use uet_core::wire::{FieldValue, Headers, WireError};

fn unhex(text: &str) -> Vec<u8> {
    let digits = text.replace(' ', "");
    (0..digits.len()).step_by(2).map(|at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap()).collect()
}

/// The fields of a packet, having checked that they encode back to it.
fn fields(packet: &[u8]) -> Map<String, Value> {
    let (headers, payload) = Headers::parse(packet).unwrap();
    assert_eq!([&headers.encode(), payload].concat(), packet);
    let mut fields = Map::new();
    headers.fields(|name, value| {
        let value = match value {
            FieldValue::Unsigned(n) => json!(n),
            FieldValue::Signed(n) => json!(n),
            FieldValue::Wide(n) => json!(format!("{n:032x}")),
        };
        assert!(fields.insert(name.into(), value).is_none(), "{name} is listed twice");
    });
    fields.insert(
        "payload".into(),
        payload.iter().map(|byte| format!("{byte:02x}")).collect::<String>().into(),
    );
    fields
}

#[test]
#[ignore = "needs UET_TEST_DATA"]
fn xdp2_vectors_decode_to_their_fields_and_encode_back() {
    let folder = std::env::var("UET_TEST_DATA").expect("UET_TEST_DATA names the data folder");
    let text = std::fs::read_to_string(format!("{folder}/wire/vectors.jsonl")).unwrap();
    assert_eq!(text.lines().count(), 134);
    for line in text.lines() {
        let vector: Value = serde_json::from_str(line).unwrap();
        let packet = unhex(vector["udp_payload_hex"].as_str().unwrap());
        assert_eq!(Value::Object(fields(&packet)), vector["fields"], "{}", vector["name"]);
    }
}

#[test]
fn headers_that_the_vectors_lack() {
    let tss = fields(&unhex("08000001 1dc074e500000023 6c2c"));
    assert_eq!((&tss["tss.sdi"], &tss["tss.tsc"]), (&json!(1), &json!(0x1DC0_74E5_0000_0023_u64)));
    assert_eq!(tss["payload"], "6c2c");
    let tss = fields(&unhex("0d000002 00000009 0000000000000005"));
    assert_eq!((&tss["tss.an"], &tss["tss.ssi"], &tss["tss.tsc"]), (&json!(1), &json!(9), &json!(5)));

    let state = "0123456789abcdef0011223344556677";
    let ack = fields(&unhex(&format!("48000001 00000002 00030004 e008fff8 00000000000000ff {state}")));
    assert_eq!((&ack["pds.ccx_type"], &ack["pds.sack_psn_offset"]), (&json!(14), &json!(-8)));
    assert_eq!(ack["pds.ack_ccx_state"], state);
    let nack = fields(&unhex(&format!("60000100 00000002 00030004 00000000 f{}", &state[1..])));
    assert_eq!((&nack["pds.nccx_type"], &nack["pds.nack_ccx_state"]), (&json!(15), &json!(state)));

    let request = format!("1180ffff 00000001 00020003 0a03{}", "00".repeat(42));
    let send = fields(&unhex(&format!("{request} 00000010 07abc123 0000000000000040 0000000000000099")));
    for (name, value) in [("eager_length", 16), ("ri_generation", 7), ("pid_on_fep", 0xABC)] {
        assert_eq!(send[&format!("rndv.{name}")], value);
    }
    for (name, value) in [("resource_index", 0x123), ("read_offset", 0x40), ("read_key", 0x99)] {
        assert_eq!(send[&format!("rndv.{name}")], value);
    }
}

#[test]
fn errors_name_the_header_or_field() {
    let error = |hex| Headers::parse(&unhex(hex)).unwrap_err();
    assert_eq!(error("3800"), WireError::Truncated { header: "PDS", need: 12, have: 2 });
    assert_eq!(error("f8000000"), WireError::Reserved { field: "pds.type", value: 31 });
    assert_eq!(error("33800000"), WireError::Reserved { field: "pds.next_hdr", value: 7 });
    assert_eq!(error("31800000 05"), WireError::Truncated { header: "SES request", need: 44, have: 1 });
    let control = error("5f800000 00000000 00000000 00000000");
    assert_eq!(control, WireError::Reserved { field: "pds.ctl_type", value: 15 });
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 5000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..<_>::default() })]

    #[test]
    fn whatever_parses_survives_encoding(first in 8u8..120, rest in prop::collection::vec(any::<u8>(), 0..140)) {
        let packet = [&[first], &rest[..]].concat();
        if let Ok((headers, payload)) = Headers::parse(&packet) {
            let encoded = headers.encode();
            prop_assert_eq!(encoded.len() + payload.len(), packet.len());
            prop_assert_eq!(Headers::parse(&encoded), Ok((headers, &[][..])));
        }
    }
}
