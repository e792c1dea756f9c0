//! Parsing the values of settings. Each error is the remedy.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;
use uet_core::link::Dscp;

pub(crate) const TIMES: std::ops::RangeInclusive<f64> = 0.001..=1e6;
pub(crate) const TIMES_IN_WORDS: &str = "use seconds, from 0.001 to 1000000";

pub(crate) type Parsed<T> = Result<T, String>;

pub(crate) fn owned(text: &str) -> Parsed<String> {
    Ok(text.to_owned())
}

pub(crate) fn one_of<T>(text: &str, [first, second]: [(&str, T); 2]) -> Parsed<T> {
    let remedy = format!("use {} or {}", first.0, second.0);
    [first, second].into_iter().find(|it| text.eq_ignore_ascii_case(it.0)).map(|it| it.1).ok_or(remedy)
}

pub(crate) fn list<T: std::str::FromStr<Err: ToString>>(text: &str) -> Parsed<Vec<T>> {
    text.split(',').map(|item| item.trim().parse().map_err(|error: T::Err| error.to_string())).collect()
}

pub(crate) fn whole<T: std::str::FromStr + PartialOrd + std::fmt::Display>(
    text: &str,
    range: std::ops::RangeInclusive<T>,
) -> Parsed<T> {
    let value = text.trim().parse().ok().filter(|value| range.contains(value));
    value.ok_or_else(|| format!("use a whole number from {} to {}", range.start(), range.end()))
}

pub(crate) fn payload(text: &str) -> Parsed<u32> {
    let bytes = whole(text, 64..=8192).ok().filter(|bytes: &u32| bytes.is_multiple_of(64));
    bytes.ok_or("use a multiple of 64 up to 8192; the standard sizes are 1024, 2048, 4096 and 8192".into())
}

pub(crate) fn seconds(text: &str) -> Parsed<Duration> {
    text.parse()
        .ok()
        .filter(|value| TIMES.contains(value))
        .map(Duration::from_secs_f64)
        .ok_or(TIMES_IN_WORDS.into())
}

/// A port alone is on loopback, and `:PORT` on every address.
pub(crate) fn listening_address(text: &str) -> Parsed<SocketAddr> {
    let on = |ip: Ipv4Addr, port: &str| port.parse().ok().map(|port| SocketAddr::from((ip, port)));
    let address = match text.split_once(':') {
        None => on(Ipv4Addr::LOCALHOST, text),
        Some(("localhost", port)) => on(Ipv4Addr::LOCALHOST, port),
        Some(("", port)) => on(Ipv4Addr::UNSPECIFIED, port),
        Some(_) => text.parse().ok(),
    };
    let remedy =
        "use an IP address and a port, as in 0.0.0.0:9400 or [::]:9400, or a port alone for loopback";
    address.filter(|address| address.port() > 0).ok_or(remedy.into())
}

pub(crate) fn code_points(text: &str) -> Parsed<Dscp> {
    let values = text.split(',').map(|item| whole(item, 0..=63)).collect::<Parsed<Vec<u8>>>()?;
    let mut dscp = Dscp::default();
    [dscp.data, dscp.trimmed, dscp.trimmed_last_hop, dscp.control] = values
        .try_into()
        .map_err(|_| "give data, trimmed, last-hop trimmed and control, as in 10,12,14,46")?;
    check_code_points(dscp).map(|()| dscp)
}

pub(crate) fn check_code_points(dscp: Dscp) -> Parsed<()> {
    let (sent, trimmed) = ([dscp.data, dscp.control], [dscp.trimmed, dscp.trimmed_last_hop]);
    if sent.iter().chain(&trimmed).any(|&value| value > 63)
        || sent.iter().any(|value| trimmed.contains(value))
    {
        return Err(
            "use code points from 0 to 63, and others for trimmed packets than for data and control".into()
        );
    }
    Ok(())
}
