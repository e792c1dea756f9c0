//! Addresses as text: `192.0.2.1:5000/5001-5032` listens on port 5000 and sends from ports 5001 to 5032.
//! Each further plane adds a comma and its IP address. An IP address alone is another implementation of UET.

use crate::calls::array;
use crate::group::text;
use crate::status::{Result, invalid};
use std::ffi::c_char;
use uet::Address;

/// Room for any address as text, with its final zero.
pub const UET_ADDRESS_BYTES: usize = 512;

/// # Safety
/// `start` is null or ends in a zero.
pub unsafe fn read(start: *const c_char) -> Result<Address> {
    // SAFETY: as the caller promises.
    let text = unsafe { text(start, "address") }?;
    parse(text.trim()).ok_or_else(|| {
        invalid(format!(
            "{text:?} is no address: use one from uet_endpoint_address, like 192.0.2.1:5000/5001-5032"
        ))
    })
}

/// # Safety
/// `start` is null or has `room` bytes.
pub unsafe fn write(address: Address, start: *mut c_char, room: usize) -> Result {
    let text = format(address) + "\0";
    if array(start, room, "address")?.len() < text.len() {
        return Err(invalid(format!(
            "the address takes {} bytes: give UET_ADDRESS_BYTES, which is {UET_ADDRESS_BYTES}",
            text.len()
        )));
    }
    // SAFETY: the caller has that much room.
    unsafe { start.copy_from_nonoverlapping(text.as_ptr().cast(), text.len()) };
    Ok(())
}

fn format(address: Address) -> String {
    if address.is_foreign() {
        return address.listening().ip().to_string();
    }
    let (first, last) = (address.source(0).port(), address.source(address.entropies() - 1).port());
    let mut text = format!("{}/{first}-{last}", address.listening());
    for ip in &address.planes()[1..] {
        text += &format!(",{ip}");
    }
    text
}

fn parse(text: &str) -> Option<Address> {
    if let Ok(ip) = text.parse() {
        return Some(Address::foreign(ip));
    }
    let mut planes = text.split(',');
    let (listening, sources) = planes.next()?.split_once('/')?;
    let (first, last) = sources.split_once('-')?;
    let (first, last) = (first.parse::<u16>().ok()?, last.parse::<u16>().ok()?);
    let mut address = Address::new(listening.parse().ok()?, first, last.checked_sub(first)?.checked_add(1)?);
    for ip in planes {
        address = address.with_plane(ip.parse().ok()?)?;
    }
    Some(address)
}
