//! A loopback proxy that delays all bytes, as a network does.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use fixture::Server;

/// The delay in each direction. Threads apply it, as tokio's timers have a resolution of 1 ms.
const DELAY: Duration = Duration::from_millis(1);

/// Starts a delay proxy for `server`, and returns its URL.
pub fn start(server: &Server) -> String {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("a port is free");
    let (address, port) = (listener.local_addr().expect("it is bound"), server.port());
    thread::spawn(move || -> io::Result<()> {
        loop {
            let (client, _) = listener.accept()?;
            let server = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
            forward_with_delay(client.try_clone()?, server.try_clone()?)?;
            forward_with_delay(server, client)?;
        }
    });
    format!("redis://{address}")
}

fn forward_with_delay(mut from: TcpStream, mut to: TcpStream) -> io::Result<()> {
    to.set_nodelay(true)?;
    let (sent, in_flight) = mpsc::channel();
    thread::spawn(move || {
        let mut buffer = vec![0; 256 << 10];
        while let Ok(length @ 1..) = from.read(&mut buffer) {
            let _ = sent.send((Instant::now() + DELAY, buffer[..length].to_vec()));
        }
    });
    thread::spawn(move || {
        for (due, bytes) in in_flight {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            to.write_all(&bytes)?;
        }
        to.shutdown(Shutdown::Both)
    });
    Ok(())
}
