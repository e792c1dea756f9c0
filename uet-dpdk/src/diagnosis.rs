//! Finding out from sysfs why DPDK has no memory or no port.

use std::fs;
use std::path::Path;

/// Drivers under which DPDK can use a device. Mellanox's shares it with the kernel.
const USABLE: [&str; 5] = ["vfio-pci", "uio_pci_generic", "igb_uio", "mlx5_core", "mlx4_core"];

/// What to do if no hugepage of any size is free under `root`.
pub(crate) fn missing_hugepages(root: &Path) -> Option<String> {
    let is_free = |size: fs::DirEntry| {
        fs::read_to_string(size.path().join("free_hugepages")).is_ok_and(|it| it.trim() != "0")
    };
    (!fs::read_dir(root).into_iter().flatten().flatten().any(is_free)).then(|| {
        "DPDK has no free hugepages: reserve some with `sysctl -w vm.nr_hugepages=512`, or for virtual devices add `--no-huge -m 256` to UET_DPDK_ARGS".into()
    })
}

/// What to do about network devices under `root` that DPDK cannot have: those that `words` mention, or else all.
pub(crate) fn unusable_devices(root: &Path, words: &[&String]) -> Option<String> {
    let is_network = |it: &fs::DirEntry| {
        fs::read_to_string(it.path().join("class")).is_ok_and(|it| it.starts_with("0x02"))
    };
    let devices = fs::read_dir(root).ok()?.flatten().filter(is_network);
    let mut names: Vec<_> = devices.filter_map(|it| it.file_name().into_string().ok()).collect();
    names.sort();
    // The domain may be left out.
    let is_named = |name: &String| {
        words.iter().any(|word| word.contains(name.split_once(':').map_or(&name[..], |it| it.1)))
    };
    if names.iter().any(is_named) {
        names.retain(is_named);
    }
    names.iter().find_map(|name| {
        let driver = fs::read_link(root.join(name).join("driver")).ok();
        let state = match driver.as_deref().and_then(|path| path.file_name()?.to_str()) {
            Some(driver) if USABLE.contains(&driver) => return None,
            Some(driver) => format!("is held by the kernel's driver {driver}"),
            None => "has no driver".into(),
        };
        Some(format!(
            "{name} {state}; if nothing else needs it, hand it over with `dpdk-devbind.py -b vfio-pci {name}`"
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hugepages_of_any_size_will_do() {
        let root = tempfile::tempdir().unwrap();
        for (size, free) in [("hugepages-2048kB", "0\n"), ("hugepages-1048576kB", "2\n")] {
            assert!(missing_hugepages(root.path()).unwrap().contains("vm.nr_hugepages"));
            fs::create_dir(root.path().join(size)).unwrap();
            fs::write(root.path().join(size).join("free_hugepages"), free).unwrap();
        }
        assert_eq!(missing_hugepages(root.path()), None);
    }

    #[test]
    fn the_device_that_was_asked_for_is_the_one_explained() {
        let root = tempfile::tempdir().unwrap();
        for (name, class, driver) in [
            ("0000:00:01.0", "0x010802", "nvme"),
            ("0000:3b:00.0", "0x020000", "ice"),
            ("0000:5e:00.0", "0x020000", "i40e"),
            ("0000:af:00.0", "0x020000", "vfio-pci"),
        ] {
            let device = root.path().join(name);
            fs::create_dir(&device).unwrap();
            fs::write(device.join("class"), class).unwrap();
            std::os::unix::fs::symlink(format!("../drivers/{driver}"), device.join("driver")).unwrap();
        }
        let explain = |word: &str| unusable_devices(root.path(), &[&word.into()]);
        assert!(explain("5e:00.0").unwrap().starts_with("0000:5e:00.0 is held by the kernel's driver i40e"));
        assert!(explain("-l").unwrap().contains("driver ice"));
        assert_eq!(explain("0000:af:00.0"), None);
    }
}
