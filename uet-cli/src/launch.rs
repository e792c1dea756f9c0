//! `--local N`: running this same command as N ranks on this machine.

use anyhow::{Context, Result};
use socket2::{Domain, Socket, Type};
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::Duration;

/// Tells a rank that it has been launched already.
const CHILD: &str = "UET_LOCAL_CHILD";

/// Ends the ranks that are still running when dropped.
struct Ranks(Vec<(u32, Child)>);

impl Drop for Ranks {
    fn drop(&mut self) {
        for (_, child) in &mut self.0 {
            let _ = child.kill();
            let _ = child.wait();
        }
    }
}

/// Whether this process is one of the ranks. If so, it will not outlive its launcher.
pub fn attach_to_launcher() -> bool {
    let is_child = std::env::var_os(CHILD).is_some();
    if is_child {
        // Standard input is a pipe from the launcher, which closes when the launcher ends.
        std::thread::spawn(|| {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            std::process::exit(1);
        });
    }
    is_child
}

/// Finds a free TCP port on loopback, and keeps it for rank 0 while the socket lives.
///
/// The kernel gives a bound port to nobody who asks for any free one. Rank 0 can still listen on it,
/// because both sockets set `SO_REUSEADDR` and this one does not listen.
fn reserve_port() -> io::Result<(Socket, SocketAddr)> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into())?;
    let address = socket.local_addr()?.as_socket().ok_or(io::ErrorKind::AddrNotAvailable)?;
    Ok((socket, address))
}

/// Returns the status of the first rank that fails.
pub fn run_ranks(count: u32) -> Result<ExitCode> {
    let (_reservation, master) = reserve_port().context("cannot find a free port on loopback")?;
    let mut command = Command::new(std::env::current_exe()?);
    command
        .args(std::env::args_os().skip(1))
        .stdin(Stdio::piped())
        .env(CHILD, "1")
        .env("WORLD_SIZE", count.to_string());
    command.env("MASTER_ADDR", master.ip().to_string()).env("MASTER_PORT", master.port().to_string());
    let mut ranks = Ranks(Vec::new());
    for rank in 0..count {
        ranks.0.push((
            rank,
            command
                .env("RANK", rank.to_string())
                .spawn()
                .with_context(|| format!("cannot start rank {rank}"))?,
        ));
    }
    while !ranks.0.is_empty() {
        std::thread::sleep(Duration::from_millis(20));
        for index in (0..ranks.0.len()).rev() {
            let Some(status) = ranks.0[index].1.try_wait()? else { continue };
            let (rank, _) = ranks.0.remove(index);
            match status.code() {
                Some(0) => {}
                Some(code) => {
                    // The other ranks may be about to print a better reason, so they are not killed at once.
                    std::thread::sleep(Duration::from_millis(200));
                    return Ok(ExitCode::from(if code == 2 { 2 } else { 1 }));
                }
                None => anyhow::bail!("rank {rank} ended by {status}"),
            }
        }
    }
    Ok(ExitCode::SUCCESS)
}
