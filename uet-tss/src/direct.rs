//! Direct mode, which every implementation of TSS has: the domain's key seals packets as it is.

use std::str::FromStr;

/// The associated data has room for this much beside the addresses and the TSS header.
const MAX_CLEARTEXT_LEN: u32 = 24;

/// What all members of a domain in direct mode must agree on, and who this one is. It is parsed from `direct`,
/// followed by any of `,sdi=N`, `,an=N`, `,clear=N`, `,ivmask=HEX`, `,ssi=N` or `,ssi=none`, and `,epoch=N`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Direct {
    pub(crate) sdi: u32,
    pub(crate) an: bool,
    pub(crate) cleartext_len: usize,
    pub(crate) iv_mask: [u8; 12],
    pub(crate) ssi: Ssi,
    pub(crate) epoch: u16,
}

/// What sets a member's nonces apart from the others'.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ssi {
    Random,
    Chosen(u32),
    /// The header has none, and the IPv4 address stands in.
    Absent,
}

impl Direct {
    /// Whether it can be used over IPv6, whose addresses are too long to stand in for an `ssi`.
    pub fn has_ssi(&self) -> bool {
        self.ssi != Ssi::Absent
    }
}

impl FromStr for Direct {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.to_ascii_lowercase();
        let mut items = text.split(',').map(str::trim);
        if items.next() != Some("direct") {
            return Err("start with direct, as in direct,sdi=1".into());
        }
        let mut direct =
            Self { sdi: 1, an: false, cleartext_len: 0, iv_mask: [0; 12], ssi: Ssi::Random, epoch: 0 };
        let mut has_epoch = false;
        for item in items {
            let (name, value) = item.split_once('=').unwrap_or((item, ""));
            let (name, value) = (name.trim(), value.trim());
            let number = |least: u32, most: u32| {
                let number = value.parse().ok().filter(|number| (least..=most).contains(number));
                number.ok_or(format!("give {name} a whole number from {least} to {most}"))
            };
            match name {
                "sdi" => direct.sdi = number(1, 0xFF_FFFF)?,
                "an" => direct.an = number(0, 1)? == 1,
                "clear" => direct.cleartext_len = number(0, MAX_CLEARTEXT_LEN)? as usize,
                "ivmask" => hex::decode_to_slice(value, &mut direct.iv_mask)
                    .map_err(|_| "give ivmask 24 hexadecimal digits")?,
                "ssi" if value == "none" => direct.ssi = Ssi::Absent,
                "ssi" => direct.ssi = Ssi::Chosen(number(0, u32::MAX)?),
                "epoch" => (direct.epoch, has_epoch) = (number(0, u16::MAX.into())? as u16, true),
                _ => return Err(format!("`{name}` is unknown: use sdi, an, clear, ivmask, ssi and epoch")),
            }
        }
        if direct.ssi != Ssi::Random && !has_epoch {
            return Err(
                "with ssi, add an epoch that this member has never used under the key, or nonces may repeat"
                    .into(),
            );
        }
        Ok(direct)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fixed_identity_needs_an_epoch_and_a_wrong_item_is_named() {
        let direct: Direct = " Direct, SDI = 7,ssi=none,epoch=3".parse().unwrap();
        assert_eq!((direct.sdi, direct.has_ssi(), direct.epoch), (7, false, 3));
        for (text, remedy) in [
            ("cluster", "start with direct"),
            ("direct,ssi=4", "add an epoch"),
            ("direct,sdi=0", "sdi a whole number from 1"),
            ("direct,clear=25", "to 24"),
            ("direct,ivmask=00", "24 hexadecimal"),
            ("direct,spi=1", "`spi` is unknown"),
        ] {
            assert!(text.parse::<Direct>().unwrap_err().contains(remedy), "{text}");
        }
    }
}
