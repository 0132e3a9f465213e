//! Carries IP packets between emulated hosts, as wide-area links would. `../links.py` starts it.
//!
//! Standard input is a TUN device that does not block. The arguments are the number of hosts and
//! the path of a datagram socket, on which each [`Order`] is answered with the counters, or an
//! error, as JSON.

mod firewall;
mod links;
mod order;
mod packet;

use std::{
    env,
    error::Error,
    fs::File,
    io::{self, Read, Write},
    os::{
        fd::AsFd,
        unix::{net::UnixDatagram, process::parent_id},
    },
    thread::sleep,
    time::{Duration, Instant},
};

use links::Links;
use order::Order;
use packet::Packet;

/// Waking for each packet would take the cores from the nodes. Rates stay exact, and a crossing is
/// about this much late.
const TICK: Duration = Duration::from_millis(1);

fn main() -> Result<(), Box<dyn Error>> {
    let [_, hosts, socket] = &env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: link-emulator HOSTS SOCKET <TUN; see scripts/wan --help".into());
    };
    let hosts = hosts.parse()?;
    let mut device = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let control = UnixDatagram::bind(socket)?;
    control.set_nonblocking(true)?;

    let (mut links, mut buffer, parent) = (Links::new(hosts), [0; 2_048], parent_id());
    while parent_id() == parent {
        let now = Instant::now();
        while let Some(length) = if_ready(device.read(&mut buffer))? {
            if let Some(packet) = Packet::read(&buffer[..length], hosts) {
                links.send(packet, now);
            }
        }
        while let Some(packet) = links.next_delivery(now) {
            device.write_all(&packet.into_delivered())?;
        }
        if let Some((length, caller)) = if_ready(control.recv_from(&mut buffer))? {
            let reply = match Order::parse(&String::from_utf8_lossy(&buffer[..length]), hosts) {
                Ok(order) => {
                    links.obey(order, now);
                    links.counters()
                }
                Err(cause) => format!(r#"{{"error": "{cause}"}}"#),
            };
            // The caller may have gone.
            let _ = control.send_to_addr(reply.as_bytes(), &caller);
        }
        sleep(TICK);
    }
    Ok(())
}

fn if_ready<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(None),
        other => other.map(Some),
    }
}
