//! A state as chunks: compressed, with a checksum. Users' code runs on a thread of its own.

use std::io::{self, BufWriter, Read, Write};

use futures_util::{StreamExt, TryStreamExt, stream};
use lz4_flex::frame::{FrameDecoder, FrameEncoder};

use crate::runtime::describe_panic;
use crate::store::{Store, StoreResult};
use crate::types::{DecodedState, GroupId, SnapshotInfo, StateDecoder, StateEncoder};

/// Small enough that storing or reading one never holds the server for long.
pub(super) const CHUNK_BYTES: usize = 512 << 10;

/// How many chunks are requested at a time.
const READ_DEPTH: usize = 4;

pub(super) struct EncodedState {
    pub bytes: Vec<u8>,
    pub checksum: u32,
    /// The size before compression.
    pub state_bytes: u64,
}

/// Counts what is written, and fails past a limit.
struct LimitedWriter<W> {
    inner: W,
    byte_count: u64,
    limit: u64,
}

impl<W: Write> Write for LimitedWriter<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.byte_count += bytes.len() as u64;
        if self.byte_count > self.limit {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.inner.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}

/// Encodes a state, and checks that it can be decoded: retention may remove the entries in it.
pub(super) async fn encode_state(
    encoder: StateEncoder,
    decoder: StateDecoder,
    limit: u64,
) -> Result<EncodedState, String> {
    run_blocking(move || {
        let mut limited =
            LimitedWriter { inner: FrameEncoder::new(Vec::new()), byte_count: 0, limit };
        let mut buffered = BufWriter::with_capacity(64 << 10, &mut limited);
        let written = encoder(&mut buffered)
            .and_then(|()| buffered.flush().map_err(|error| error.to_string()));
        drop(buffered);
        if limited.byte_count > limit {
            return Err(format!("the state is larger than max_bytes, which is {limit}"));
        }
        written.map_err(|cause| format!("the state cannot be serialized: {cause}"))?;
        let bytes = limited.inner.finish().map_err(|error| error.to_string())?;
        (decoder.decode)(decoder.version, &mut FrameDecoder::new(&*bytes))?;
        Ok(EncodedState {
            checksum: crc32fast::hash(&bytes),
            bytes,
            state_bytes: limited.byte_count,
        })
    })
    .await
}

/// The uncompressed state in `snapshot`, or `None` if a chunk is missing or altered.
pub async fn read_state_bytes(
    store: &dyn Store,
    view: &GroupId,
    snapshot: &SnapshotInfo,
) -> StoreResult<Option<impl Read + Send + use<>>> {
    let reads = Vec::from_iter(
        (0..snapshot.chunk_count).map(|index| store.read_chunk(view, (snapshot.id, index))),
    );
    let (mut chunks, mut bytes, mut checksum) =
        (stream::iter(reads).buffered(READ_DEPTH), Vec::new(), crc32fast::Hasher::new());
    while let Some(chunk) = chunks.try_next().await? {
        let Some(chunk) = chunk else { return Ok(None) };
        checksum.update(&chunk);
        bytes.extend_from_slice(&chunk);
    }
    Ok((checksum.finalize() == snapshot.checksum)
        .then(|| FrameDecoder::new(io::Cursor::new(bytes))))
}

pub(super) async fn decode_state(
    mut reader: impl Read + Send + 'static,
    version: u32,
    decoder: StateDecoder,
) -> Result<DecodedState, String> {
    run_blocking(move || (decoder.decode)(version, &mut reader)).await
}

async fn run_blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, String> + Send + 'static,
) -> Result<T, String> {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| {
        Err(error.try_into_panic().map_or_else(
            |error| error.to_string(),
            |panic| format!("its serialization {}", describe_panic(&*panic)),
        ))
    })
}
