//! A loopback server with scripted replies.

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::thread;

use redis::FromRedisValue;

/// A broker has one connection for control commands and one for publishes.
const CONNECTION_COUNT: usize = 2;

/// Returns the server's URL. `respond` gets each command after the handshake; every connection
/// has a clone of its own.
pub fn start_mock_server(
    respond: impl FnMut(&[String]) -> String + Clone + Send + 'static,
) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("redis://{}", listener.local_addr().unwrap());
    thread::spawn(move || {
        for socket in listener.incoming().take(CONNECTION_COUNT) {
            let respond = respond.clone();
            thread::spawn(move || serve_connection(socket.unwrap(), respond));
        }
    });
    url
}

fn serve_connection(mut socket: TcpStream, mut respond: impl FnMut(&[String]) -> String) {
    let mut parser = redis::Parser::new();
    while let Ok(command) = parser.parse_value(&socket) {
        let arguments = Vec::<String>::from_redis_value(command).unwrap();
        let reply = if arguments[0] == "HELLO" { "*0\r\n".into() } else { respond(&arguments) };
        if socket.write_all(reply.as_bytes()).is_err() {
            break;
        }
    }
}
