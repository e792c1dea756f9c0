//! The framing of start-up messages: a magic word, a length, a CRC-32, then JSON.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Its last byte is the version of this framing. The rest of the protocol between ranks has a fingerprint.
const MAGIC: [u8; 4] = *b"UET\x01";
const HEADER: usize = 12;

#[derive(Debug, PartialEq)]
pub(super) enum Parsed<T> {
    Incomplete,
    Garbage,
    Whole(T),
}

pub(super) fn encode(message: &impl Serialize) -> Vec<u8> {
    around(&serde_json::to_vec(message).expect("the messages are plain data"))
}

pub(super) fn around(body: &[u8]) -> Vec<u8> {
    [&MAGIC[..], &(body.len() as u32).to_be_bytes(), &crc32fast::hash(body).to_be_bytes(), body].concat()
}

/// Garbage is recognised as early as it can be, and a frame above `limit` bytes is garbage.
pub(super) fn parse<T: DeserializeOwned>(bytes: &[u8], limit: usize) -> Parsed<T> {
    if bytes.iter().zip(MAGIC).any(|(&byte, expected)| byte != expected) {
        return Parsed::Garbage;
    }
    let Some((header, body)) = bytes.split_first_chunk::<HEADER>() else { return Parsed::Incomplete };
    let [_, len, crc] = [0, 1, 2].map(|word| u32::from_be_bytes(header.as_chunks().0[word]));
    match len as usize {
        len if len > limit => Parsed::Garbage,
        len if len > body.len() => Parsed::Incomplete,
        _ if crc32fast::hash(body) != crc => Parsed::Garbage,
        _ => serde_json::from_slice(body).map_or(Parsed::Garbage, Parsed::Whole),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_frame_is_whole_only_when_all_of_it_is_right() {
        let message = String::from("no");
        let frame = encode(&message);
        assert_eq!(parse(&frame, 100), Parsed::Whole(message));
        assert_eq!(parse::<String>(&frame, 3), Parsed::Garbage);
        for at in 0..frame.len() {
            assert_eq!(parse::<String>(&frame[..at], 100), Parsed::Incomplete);
            let mut damaged = frame.clone();
            damaged[at] ^= 0x80;
            assert_eq!(parse::<String>(&damaged, 100), Parsed::Garbage);
        }
    }
}
