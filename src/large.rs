//! Keeps the work on one huge value from holding up every other call.

use std::io;

use tokio::runtime::{Handle, RuntimeFlavor};

/// A few milliseconds' worth.
const LARGE: usize = 1 << 20;

/// Does work on this many bytes. If they are many, the thread's other tasks move to another first.
pub(crate) fn work_on<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    let has_threads = |runtime: Handle| runtime.runtime_flavor() == RuntimeFlavor::MultiThread;
    if bytes > LARGE && Handle::try_current().is_ok_and(has_threads) {
        tokio::task::block_in_place(work)
    } else {
        work()
    }
}

/// JSON text whose size is known only once it is written. If it proves large, it is begun again.
pub(crate) fn json(write: impl Fn(&mut Buffer) -> serde_json::Result<()>) -> String {
    let within = |limit| {
        let mut buffer = Buffer { bytes: Vec::new(), limit };
        write(&mut buffer).map(|()| String::from_utf8(buffer.bytes))
    };
    (within(LARGE).or_else(|_| work_on(usize::MAX, || within(usize::MAX))))
        .expect("JSON values are written to memory")
        .expect("serde_json writes UTF-8")
}

/// The value as compact JSON.
pub(crate) fn json_of(value: &serde_json::Value) -> String {
    json(|out| serde_json::to_writer(out, value))
}

pub(crate) struct Buffer {
    bytes: Vec<u8>,
    limit: usize,
}

impl io::Write for Buffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_all(bytes).map(|()| bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        if self.bytes.len() + bytes.len() > self.limit {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
