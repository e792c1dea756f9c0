//! Sums a NumPy array with those of the other ranks, which may be on other hosts.
//!
//! `RANK=0 WORLD_SIZE=2 MASTER_ADDR=host0 MASTER_PORT=29500 allreduce_npy IN.npy OUT.npy`

use npyz::{DType, NpyHeader, Order, TypeChar};
use std::error::Error;
use std::fs::{self, File};
use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use uet::{Communicator, Element, ReduceOp};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// An open `.npy` file, read as far as its elements.
struct Input {
    file: File,
    /// The output has the same type, shape and order, so it gets the same header.
    header_bytes: Vec<u8>,
    header: NpyHeader,
    data_len: u64,
}

type Sum = fn(Input, &Path) -> Result<()>;

/// The parser reserves as much memory as the header claims to be long, which from format 2 on may be 4 GiB.
fn check_header_fits(file: &mut File) -> Result<()> {
    let mut start = [0; 12];
    if file.read_exact(&mut start).is_ok()
        && let [0x93, b'N', b'U', b'M', b'P', b'Y', 2..=255, _, a, b, c, d] = start
        && u64::from(u32::from_le_bytes([a, b, c, d])) > file.metadata()?.len()
    {
        return Err("its header claims more bytes than the file holds: save it again".into());
    }
    Ok(file.rewind()?)
}

fn open(path: &Path) -> Result<(Input, Sum)> {
    let mut file = File::open(path)?;
    if !file.metadata()?.is_file() {
        return Err("it is not a regular file".into());
    }
    check_header_fits(&mut file)?;
    let header = NpyHeader::from_reader(&mut file).map_err(|error| match error.kind() {
        std::io::ErrorKind::UnexpectedEof => "it ends within its header: save it again".into(),
        _ => format!("it is not an array saved by numpy.save ({error})"),
    })?;
    let mut header_bytes = vec![0; file.stream_position()? as usize];
    file.rewind()?;
    file.read_exact(&mut header_bytes)?;
    let data_len = file.metadata()?.len() - header_bytes.len() as u64;

    let unsupported =
        || format!("its type is {}: use integers or floats of up to 64 bits", header.dtype().descr());
    let DType::Plain(element) = header.dtype() else { return Err(unsupported().into()) };
    let sum: Sum = match (element.type_char(), element.size_field()) {
        (TypeChar::Float, 2) => sum::<uet::f16>,
        (TypeChar::Float, 4) => sum::<f32>,
        (TypeChar::Float, 8) => sum::<f64>,
        (TypeChar::Int, 1) => sum::<i8>,
        (TypeChar::Int, 2) => sum::<i16>,
        (TypeChar::Int, 4) => sum::<i32>,
        (TypeChar::Int, 8) => sum::<i64>,
        (TypeChar::Uint, 1) => sum::<u8>,
        (TypeChar::Uint, 2) => sum::<u16>,
        (TypeChar::Uint, 4) => sum::<u32>,
        (TypeChar::Uint, 8) => sum::<u64>,
        _ => return Err(unsupported().into()),
    };
    if element.endianness() == npyz::Endianness::Big {
        return Err("it is big-endian: save a.astype(a.dtype.newbyteorder('<'))".into());
    }
    let expected = header.shape().iter().try_fold(element.size_field(), |bytes, &len| bytes.checked_mul(len));
    if expected != Some(data_len) {
        return Err(format!(
            "it has {data_len} bytes of data, which is not what the shape {:?} needs: save it again",
            header.shape()
        )
        .into());
    }
    Ok((Input { file, header_bytes, header, data_len }, sum))
}

fn sum<T: Element>(mut input: Input, output: &Path) -> Result<()> {
    let mut values = vec![T::zeroed(); input.data_len as usize / size_of::<T>()];
    input.file.read_exact(bytemuck::cast_slice_mut(&mut values))?;

    let group = Communicator::from_env()?;
    check_layouts_agree(&group, &input.header)?;
    group.allreduce(&mut values, ReduceOp::Sum)?;

    let written = write(output, &input.header_bytes, bytemuck::cast_slice(&values));
    written.map_err(|error| format!("cannot write {}: {error}", output.display()))?;
    let (rank, size, counters) = (group.rank(), group.size(), group.counters());
    say(format!(
        "rank {rank} of {size}: summed {} elements; {} packets, {} resent",
        values.len(),
        counters.data_packets,
        counters.retransmits
    ));
    Ok(())
}

/// One write, so that the lines of ranks that share a terminal stay whole.
fn say(line: String) {
    let _ = std::io::stderr().write_all((line + "\n").as_bytes());
}

/// The library compares counts and types, but cannot know that 2 x 3 is not 3 x 2.
fn check_layouts_agree(group: &Communicator, header: &NpyHeader) -> Result<()> {
    let by_columns =
        header.order() == Order::Fortran && header.shape().iter().filter(|&&len| len > 1).count() > 1;
    let layout = format!(
        "{} of shape {:?}{}",
        header.dtype().descr(),
        header.shape(),
        if by_columns { " in Fortran order" } else { "" }
    );
    let digest = crc32fast::hash(layout.as_bytes());
    let mut extremes = [digest, !digest];
    group.allreduce(&mut extremes, ReduceOp::Max)?;
    if extremes != [digest, !digest] {
        return Err(format!(
            "the ranks' arrays differ in type, shape or order; rank {} has {layout}",
            group.rank()
        )
        .into());
    }
    Ok(())
}

/// Through a second name, so that a failure leaves the old file whole, even if it was the input.
fn write(path: &Path, header: &[u8], data: &[u8]) -> std::io::Result<()> {
    let write_to = |path: &Path| {
        File::create(path).and_then(|mut file| file.write_all(header).and_then(|()| file.write_all(data)))
    };
    if path.symlink_metadata().is_ok_and(|existing| !existing.is_file()) {
        return write_to(path);
    }
    let partial = path.with_extension(format!("{}.partial", std::process::id()));
    write_to(&partial)
        .and_then(|()| fs::rename(&partial, path))
        .inspect_err(|_| _ = fs::remove_file(&partial))
}

fn main() -> ExitCode {
    tracing_subscriber::fmt().with_max_level(tracing::Level::WARN).with_writer(std::io::stderr).init();
    let arguments: Vec<PathBuf> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    let [input, output] = &arguments[..] else {
        eprintln!(
            "usage: allreduce_npy IN.npy OUT.npy\nRANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT describe the group."
        );
        return ExitCode::from(2);
    };
    let opened = open(input).map_err(|error| format!("cannot read {}: {error}", input.display()).into());
    let Err(error) = opened.and_then(|(input, sum)| sum(input, output)) else { return ExitCode::SUCCESS };
    say(format!("allreduce_npy: {error}"));
    let is_usage = error.downcast_ref::<uet::Error>().is_some_and(|it| it.kind() == uet::ErrorKind::Invalid);
    ExitCode::from(if is_usage { 2 } else { 1 })
}
