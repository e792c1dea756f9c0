//! Just enough of a client for the key-value store that torchrun keeps on `MASTER_PORT`. Rank 0 may
//! be on another host, so it listens where it can and leaves its address there.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};

const KEY: &[u8] = b"/uet/rank0";
const VALIDATE: [u8; 5] = [0, 0xCE, 0xF7, 0x85, 0x3C];
const SET: u8 = 1;
const GET: u8 = 3;
const CHECK: u8 = 5;
const READY: u8 = 0;

fn string(bytes: &[u8]) -> Vec<u8> {
    [&(bytes.len() as u64).to_le_bytes(), bytes].concat()
}

fn read<const N: usize>(store: &mut TcpStream) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    store.read_exact(&mut bytes).map(|()| bytes)
}

/// Reading it back shows that the store has taken it, and is one.
pub(super) fn publish(store: &mut TcpStream, address: SocketAddr) -> io::Result<()> {
    store.write_all(
        &[&VALIDATE[..], &[SET], &string(KEY), &string(address.to_string().as_bytes())].concat(),
    )?;
    fetch(store).map(drop)
}

/// What it gives may be left from an earlier attempt, where nobody listens any more.
pub(super) fn look_up(store: &mut TcpStream) -> io::Result<SocketAddr> {
    store.write_all(&VALIDATE)?;
    fetch(store)
}

fn fetch(store: &mut TcpStream) -> io::Result<SocketAddr> {
    store.write_all(&[&[CHECK][..], &1u64.to_le_bytes(), &string(KEY)].concat())?;
    if read(store)? != [READY] {
        return Err(io::Error::other("rank 0 has left no address in torchrun's store"));
    }
    store.write_all(&[&[GET][..], &string(KEY)].concat())?;
    let (len, mut text) = (u64::from_le_bytes(read(store)?), String::new());
    store.take(len.min(100)).read_to_string(&mut text)?;
    text.parse().map_err(io::Error::other)
}
