//! Warns when the address at which the others dial this node cannot lead to its port.

use std::net::IpAddr;

use libp2p::{Multiaddr, multiaddr::Protocol};

pub(super) async fn check(address: Multiaddr, listen: Multiaddr) {
    let Some(Protocol::Dns(name) | Protocol::Dns4(name) | Protocol::Dns6(name)) =
        address.iter().next()
    else {
        return;
    };
    // A name that does not resolve is in the log of each node that dials it.
    let Ok(found) = tokio::net::lookup_host((name.as_ref(), 0)).await else {
        return;
    };
    let records: Vec<IpAddr> = found.map(|socket| socket.ip()).collect();
    if let Some(fault) = fault(&address, &records, &listen) {
        tracing::warn!("no node can dial this one at {address}: {fault}");
    }
}

fn fault(address: &Multiaddr, records: &[IpAddr], listen: &Multiaddr) -> Option<String> {
    let is_v6 = records.first()?.is_ipv6();
    let has_both = records.iter().any(|record| record.is_ipv6() != is_v6);
    let dials_v6 = match address.iter().next()? {
        Protocol::Dns4(_) => false,
        Protocol::Dns6(_) => true,
        _ if has_both => return None,
        _ => is_v6,
    };
    let family = |is_v6| if is_v6 { "IPv6" } else { "IPv4" };
    if !has_both && dials_v6 != is_v6 {
        return Some(format!(
            "that name has only {} records; add one for {}, or have the others list another \
             address under [[peers]]",
            family(is_v6),
            family(dials_v6)
        ));
    }
    let [host, port] = &listen.iter().collect::<Vec<_>>()[..] else {
        return None;
    };
    let any = if dials_v6 { "/ip6/::" } else { "/ip4/0.0.0.0" };
    (matches!(host, Protocol::Ip6(_)) != dials_v6).then(|| {
        format!(
            "it leads only to {} addresses, and this node listens on {listen}; unless a gateway \
             stands between, set listen = \"{any}{port}\" in config.toml",
            family(dials_v6)
        )
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_that_leads_to_another_family_than_the_port_is_named_with_its_cure() {
        let fault = |kind: &str, records: &[&str], listen: &str| {
            let address = format!("/{kind}/north.example/tcp/7500").parse().unwrap();
            let records: Vec<_> = records.iter().map(|ip| ip.parse().unwrap()).collect();
            let listen = format!("{listen}/tcp/7501").parse().unwrap();
            fault(&address, &records, &listen).unwrap_or_default()
        };
        let (v4, v6) = ("192.0.2.1", "2001:db8::1");
        assert!(fault("dns", &[v6], "/ip4/0.0.0.0").contains("listen = \"/ip6/::/tcp/7501\""));
        assert!(fault("dns", &[v4], "/ip6/::").contains("listen = \"/ip4/0.0.0.0/tcp/7501\""));
        assert!(fault("dns6", &[v4, v6], "/ip4/0.0.0.0").contains("only to IPv6"));
        assert!(fault("dns4", &[v6], "/ip4/0.0.0.0").contains("only IPv6 records"));
        assert_eq!(fault("dns", &[v6], "/ip6/::"), "");
        assert_eq!(fault("dns", &[v6, v4], "/ip4/0.0.0.0"), "");
        assert_eq!(fault("dns4", &[v6, v4], "/ip4/0.0.0.0"), "");
    }
}
