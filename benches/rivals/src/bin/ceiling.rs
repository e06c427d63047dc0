//! The server's own limit: a bare socket that keeps reads in flight and does minimal work. It
//! hard-codes the benchmark's reply shape, so it is a baseline and not a general client.
//!
//! `ceiling COUNT READS [follow-up|recover|no-ack]` takes `COUNT` entries at a time, with `READS`
//! in flight.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;

use rivals::{get_env, record_entry};

fn read_header(reader: &mut impl BufRead, line: &mut Vec<u8>) -> i64 {
    line.clear();
    reader.read_until(b'\n', line).expect("the server answers");
    let digits = std::str::from_utf8(&line[1..line.len() - 2]).expect("a RESP header");
    digits.parse().unwrap_or_else(|_| panic!("the server said {digits}"))
}

fn read_bulk(reader: &mut impl BufRead, out: &mut Vec<u8>) {
    let len = read_header(reader, out) as usize;
    out.resize(len + 2, 0);
    reader.read_exact(out).expect("a whole bulk string");
    out.truncate(len);
}

fn main() -> std::io::Result<()> {
    let argument = |index| std::env::args().nth(index);
    let number = |index| argument(index).and_then(|text| text.parse().ok()).expect("a number");
    let (count, reads): (usize, _) = (number(1), number(2));
    let [follows_up, recovers, no_ack] = ["follow-up", "recover", "no-ack"]
        .map(|mode| argument(3).is_some_and(|given| given == mode));
    let mut socket = TcpStream::connect(get_env("REDIS_URL").trim_start_matches("redis://"))?;
    socket.set_nodelay(true)?;
    let mut reader = BufReader::with_capacity(1 << 18, socket.try_clone()?);
    let read = if recovers {
        format!("XAUTOCLAIM ledger balances ceiling 100 0 COUNT {count}\r\n")
    } else {
        let option = if no_ack { "NOACK" } else { "" };
        format!("XREADGROUP GROUP balances ceiling COUNT {count} {option} STREAMS ledger >\r\n")
    };
    let (mut item, mut receipts, mut ack) = (Vec::new(), Vec::new(), Vec::new());
    socket.write_all(read.repeat(reads).as_bytes())?;
    loop {
        if reader.fill_buf()?[0] == b'$' {
            read_bulk(&mut reader, &mut item);
            continue;
        }
        if reader.fill_buf()?[0] == b':' {
            read_header(&mut reader, &mut item);
            continue;
        }
        if read_header(&mut reader, &mut item) <= 0 {
            continue;
        }
        if !recovers {
            read_header(&mut reader, &mut item);
        }
        read_bulk(&mut reader, &mut item);
        let entries = read_header(&mut reader, &mut item);
        if entries == 0 {
            continue;
        }
        if !no_ack {
            write!(ack, "*{}\r\n$4\r\nXACK\r\n$6\r\nledger\r\n$8\r\nbalances\r\n", entries + 3)?;
        }
        for _ in 0..entries {
            read_header(&mut reader, &mut item);
            read_bulk(&mut reader, &mut item);
            if !no_ack {
                write_bulk(&mut ack, &item)?;
            }
            read_header(&mut reader, &mut item);
            read_bulk(&mut reader, &mut item);
            read_bulk(&mut reader, &mut item);
            let entry = serde_json::from_slice(&item)?;
            record_entry(&entry);
            if follows_up {
                receipts
                    .extend(b"*5\r\n$4\r\nXADD\r\n$8\r\nreceipts\r\n$1\r\n*\r\n$8\r\n_payload\r\n");
                write_bulk(&mut receipts, format!(r#"{{"seq":{}}}"#, entry.seq).as_bytes())?;
            }
        }
        receipts.append(&mut ack);
        receipts.extend_from_slice(read.as_bytes());
        socket.write_all(&receipts)?;
        receipts.clear();
    }
}

fn write_bulk(out: &mut Vec<u8>, item: &[u8]) -> std::io::Result<()> {
    write!(out, "${}\r\n", item.len())?;
    out.extend_from_slice(item);
    out.write_all(b"\r\n")
}
