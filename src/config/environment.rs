//! Defaults that come from the machine, and from the variables that Java's scripts read.

use std::net::{IpAddr, Ipv4Addr};
use std::path::{Path, PathBuf};
use std::{env, fs};

use nix::net::if_::InterfaceFlags;

use super::ConfigError;

#[derive(Debug, Clone)]
pub struct Environment {
    pub home: PathBuf,
    pub host_name: String,
    pub host_ip: IpAddr,
    pub namesrv_addresses: String,
    /// The host of an address server, and the list to ask it for. Empty if not given.
    pub address_server: [String; 2],
    /// Empty if not given.
    pub rocketmq_home: String,
    /// Under that home.
    pub plain_acl_file: String,
    /// Settings that are given as fractions in `-D` flags, which beat the file.
    pub disk_ratios: Vec<(&'static str, String)>,
    pub memory_bytes: u64,
}

impl Environment {
    pub fn detect() -> Result<Self, ConfigError> {
        let options = java_options();
        let property = |name: &str| {
            java_properties(&options).filter(|(key, _)| *key == name).map(|(_, value)| value).last()
        };
        Ok(Self {
            home: property("user.home")
                .map(PathBuf::from)
                .or_else(env::home_dir)
                .unwrap_or_else(|| "/".into()),
            host_name: rustix::system::uname().nodename().to_string_lossy().into_owned(),
            host_ip: host_ip(),
            namesrv_addresses: property("rocketmq.namesrv.addr")
                .map(str::to_owned)
                .or_else(|| env::var("NAMESRV_ADDR").ok())
                .unwrap_or_default(),
            address_server: ["rocketmq.namesrv.domain", "rocketmq.namesrv.domain.subgroup"]
                .map(|name| property(name).unwrap_or_default().to_owned()),
            rocketmq_home: property("rocketmq.home.dir")
                .map(str::to_owned)
                .or_else(|| env::var("ROCKETMQ_HOME").ok())
                .unwrap_or_default(),
            plain_acl_file: property("rocketmq.acl.plain.file")
                .unwrap_or("conf/plain_acl.yml")
                .to_owned(),
            disk_ratios: ["diskSpaceWarningLevelRatio", "diskSpaceCleanForciblyRatio"]
                .into_iter()
                .filter_map(|key| {
                    Some((key, property(&format!("rocketmq.broker.{key}"))?.to_owned()))
                })
                .collect(),
            memory_bytes: memory_bytes(),
        })
    }
}

pub(super) fn java_options() -> String {
    ["JAVA_OPT", "JAVA_OPT_EXT"].map(|name| env::var(name).unwrap_or_default()).join(" ")
}

/// The `-D` flags among `options`. The last for a name wins.
pub(super) fn java_properties(options: &str) -> impl Iterator<Item = (&str, &str)> {
    options.split_whitespace().filter_map(|word| word.strip_prefix("-D")?.split_once('='))
}

/// The machine's memory, or the lowest cap of the control groups that we run in.
pub(super) fn memory_bytes() -> u64 {
    let machine = rustix::system::sysinfo();
    let groups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let caps = memory_caps(&groups, Path::new("/sys/fs/cgroup"));
    caps.fold(machine.totalram as u64 * u64::from(machine.mem_unit), u64::min)
}

/// A container sees its own group at the root, whatever path `groups` gives.
fn memory_caps(groups: &str, root: &Path) -> impl Iterator<Item = u64> {
    let places =
        groups.lines().filter_map(|line| match line.split_once(':')?.1.split_once(":/")? {
            ("", group) => Some((root.to_owned(), Path::new(group), "memory.max")),
            ("memory", group) => {
                Some((root.join("memory"), Path::new(group), "memory.limit_in_bytes"))
            }
            _ => None,
        });
    places.flat_map(|(root, group, file)| {
        group.ancestors().filter_map(move |group| {
            fs::read_to_string(root.join(group).join(file)).ok()?.trim().parse().ok()
        })
    })
}

/// The IPv4 address that other machines most likely reach. Container bridges come last.
fn host_ip() -> IpAddr {
    let interfaces = nix::ifaddrs::getifaddrs().into_iter().flatten();
    let usable = interfaces
        .filter(|interface| interface.flags.contains(InterfaceFlags::IFF_UP))
        .filter_map(|interface| {
            let ip = interface.address?.as_sockaddr_in()?.ip();
            let is_bridge = ["docker", "br-", "virbr", "cni"]
                .iter()
                .any(|prefix| interface.interface_name.starts_with(prefix));
            Some(((ip.is_loopback(), is_bridge, ip.is_link_local()), ip))
        });
    usable.min_by_key(|(rank, _)| *rank).map_or(Ipv4Addr::LOCALHOST, |(_, ip)| ip).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn caps_are_found_in_our_control_groups_and_above_them() {
        let root = tempfile::tempdir().unwrap();
        for (file, cap) in [
            ("a/b/memory.max", "max\n"),
            ("a/memory.max", "7\n"),
            ("other/memory.max", "1\n"),
            ("memory/memory.limit_in_bytes", "9\n"),
        ] {
            let file = root.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, cap).unwrap();
        }
        let caps = memory_caps("5:cpu:/other\n4:memory:/docker/x\n0::/a/b\n", root.path());
        assert_eq!(caps.collect::<Vec<_>>(), [9, 7]);
    }
}
