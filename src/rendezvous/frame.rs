//! The rendezvous's two messages, and their framing: a magic word, a length, a CRC-32, then JSON.

use super::roster::{Card, Roster};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::net::SocketAddr;

/// Its last byte is the version of the whole protocol between ranks, tags and schedules included.
const MAGIC: [u8; 4] = *b"UET\x01";
const HEADER: usize = 12;

/// From each rank to rank 0.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Hello {
    pub rank: u32,
    pub world_size: u32,
    pub job: Option<String>,
    /// Its address is merely that of its route to rank 0.
    pub may_move: bool,
    pub card: Card,
}

/// From rank 0 to each rank.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Reply {
    Roster(Roster),
    Refusal(String),
    /// Connect again, to this address, whose route is one that the other ranks can use.
    ComeBy(SocketAddr),
}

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
        let reply = Reply::Refusal("no".into());
        let frame = encode(&reply);
        assert_eq!(parse(&frame, 100), Parsed::Whole(reply));
        assert_eq!(parse::<Reply>(&frame, 5), Parsed::Garbage);
        for at in 0..frame.len() {
            assert_eq!(parse::<Reply>(&frame[..at], 100), Parsed::Incomplete);
            let mut damaged = frame.clone();
            damaged[at] ^= 0x80;
            assert_eq!(parse::<Reply>(&damaged, 100), Parsed::Garbage);
        }
    }
}
