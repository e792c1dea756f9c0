//! Serves the pages of an `mmap`ed pool to clients that come and go, from one tokio task.
//!
//! ```sh
//! cargo run --release --example page_server serve server.addr &    # writes its address to the file
//! cargo run --release --example page_server fetch server.addr 100000
//! ```
//!
//! A request is an empty message. Its tag is the key of the client's region, and its data names a page and a slot
//! there. The server writes the page straight from the pool into that slot, with the request as immediate data.

use std::error::Error;
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::time::Instant;
use tokio::io::{Interest, unix::AsyncFd};
use uet::{
    Access, Address, Buffer, Completion, CompletionKind, Config, Endpoint, Matching, Operation, PeerId,
    Region, Target,
};

const PAGE_BYTES: usize = 64 << 10;
const POOL_PAGES: u32 = 256;
/// The requests that one client may have under way, which bounds what it can make the server hold.
const SLOTS: u32 = 64;

type Outcome<T = ()> = Result<T, Box<dyn Error + Send + Sync>>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Outcome {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let config = Config::from_env()?;
    match &arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["serve", file] => serve(config, Path::new(file)).await,
        ["fetch", file, pages] => {
            let (pages, start): (u64, _) = (pages.parse()?, Instant::now());
            fetch(&config, read_address(Path::new(file))?, pages, |_| ()).await?;
            let bits = pages as f64 * PAGE_BYTES as f64 * 8.0;
            println!("{pages} pages were right, at {:.1} Gb/s", bits / start.elapsed().as_nanos() as f64);
            Ok(())
        }
        _ => Err("usage: page_server serve ADDRESS_FILE, or page_server fetch ADDRESS_FILE PAGES".into()),
    }
}

/// Serves until the process is ended.
pub async fn serve(mut config: Config, address_file: &Path) -> Outcome {
    // This task does all the polling, so the endpoint needs no thread.
    (config.accept_peers, config.progress_thread) = (true, false);
    let endpoint = Endpoint::open(&config)?;
    let mut map = memmap2::MmapMut::map_anon(POOL_PAGES as usize * PAGE_BYTES)?;
    for (page, bytes) in (0..).zip(map.chunks_mut(PAGE_BYTES)) {
        fill(page, bytes);
    }
    // Only the server reads the pool, so peers get no access.
    let pool = endpoint.register_owned(map, Access::new())?;
    std::fs::write(address_file, endpoint.address().to_bytes())?;
    println!("serving at {}", endpoint.address());

    let descriptor = watch(&endpoint)?;
    let mut completions = Vec::new();
    loop {
        let mut ready = descriptor.readable().await?;
        if endpoint.poll(&mut completions, 256)? == 0 {
            ready.clear_ready();
        }
        for completion in completions.drain(..) {
            // A client that has just left makes posting fail. Its `PeerLeft` follows, and nobody else is affected.
            let _ = on_completion(&endpoint, &pool, &completion);
        }
    }
}

fn on_completion(endpoint: &Endpoint, pool: &Region, completion: &Completion) -> uet::Result<()> {
    let Some(client) = completion.peer else { return Ok(()) };
    match (completion.kind, completion.envelope) {
        (CompletionKind::PeerJoined, _) => {
            println!("client {} joined", client.0);
            for _ in 0..SLOTS {
                await_request(endpoint, client)?;
            }
        }
        (CompletionKind::PeerLeft, _) => {
            println!("client {} left", client.0);
            // This drops the requests that it sent and we never received.
            endpoint.remove_peer(client)?;
        }
        (CompletionKind::Recv, Some(request)) => {
            let (page, slot) = (completion.value >> 32, completion.value & 0xFFFF_FFFF);
            let place = Target::new(client).at(request.tag.unwrap_or(0), slot * PAGE_BYTES as u64);
            let write = Operation::write(place, pool.span(page as usize * PAGE_BYTES, PAGE_BYTES));
            if let Err(error) = endpoint.post(write.data(completion.value), 0) {
                println!("client {} is dropped: {error}", client.0);
                endpoint.remove_peer(client)?;
            }
        }
        (CompletionKind::Write, _) => await_request(endpoint, client)?,
        _ => {}
    }
    Ok(())
}

fn await_request(endpoint: &Endpoint, client: PeerId) -> uet::Result<()> {
    let any_tag = Matching::tag(0).ignoring(u64::MAX).from(client);
    endpoint.post(Operation::recv(any_tag, Buffer::empty()), 0).map(drop)
}

/// Fetches and checks `pages` pages, and tells `on_page` how many it has so far.
pub async fn fetch(config: &Config, server: Address, pages: u64, mut on_page: impl FnMut(u64)) -> Outcome {
    let endpoint = Endpoint::open(config)?;
    let server = endpoint.connect_async(server).await?;
    let slots = pages.min(SLOTS.into());
    let region = endpoint.register(vec![0; slots as usize * PAGE_BYTES], Access::new().write())?;
    let request = |number: u64, slot: u64| {
        let page = number % u64::from(POOL_PAGES);
        endpoint.post(Operation::send(server, Some(region.key()), &[]).data(page << 32 | slot).lazy(), 0)?;
        endpoint.post(Operation::await_immediate(), 0)
    };
    for slot in 0..slots {
        request(slot, slot)?;
    }

    let descriptor = watch(&endpoint)?;
    let (mut completions, mut received) = (Vec::new(), 0);
    let (mut found, mut expected) = (vec![0; PAGE_BYTES], vec![0; PAGE_BYTES]);
    while received < pages {
        let mut ready = descriptor.readable().await?;
        if endpoint.poll(&mut completions, 256)? == 0 {
            ready.clear_ready();
        }
        for completion in completions.drain(..) {
            let completion = completion.into_result()?;
            if completion.kind == CompletionKind::PeerLeft {
                return Err("the server has gone".into());
            }
            if completion.kind != CompletionKind::Immediate {
                continue;
            }
            let (page, slot) = (completion.value >> 32, completion.value & 0xFFFF_FFFF);
            region.read(slot as usize * PAGE_BYTES, &mut found)?;
            fill(page, &mut expected);
            if found != expected {
                return Err(format!("page {page} is wrong").into());
            }
            if received + slots < pages {
                request(received + slots, slot)?;
            }
            received += 1;
            on_page(received);
        }
    }
    drop(descriptor);
    Ok(endpoint.close_async().await?)
}

#[allow(unsafe_code, reason = "tokio has no safe way to watch a descriptor")]
fn watch(endpoint: &Endpoint) -> Outcome<AsyncFd<BorrowedFd<'_>>> {
    let descriptor = endpoint.descriptor()?;
    // SAFETY: the descriptor stays open for as long as the endpoint is borrowed.
    Ok(unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }
        .map_err(|it| it.to_string())?)
}

/// Reads the file that the server wrote.
pub fn read_address(file: &Path) -> Outcome<Address> {
    let bytes = std::fs::read(file).map_err(|error| format!("{}: {error}", file.display()))?;
    Ok(Address::from_bytes(&bytes).ok_or("that file holds no address: give the one that the server wrote")?)
}

/// Every word of the pool is different, so a client can check that each byte is in its place.
fn fill(page: u64, bytes: &mut [u8]) {
    for (index, word) in (0..).zip(bytes.as_chunks_mut().0) {
        *word = (page << 32 | index).to_le_bytes();
    }
}
