//! The sandbox's DNS server. It asks no other server, so a query cannot carry data out of the sandbox.

use std::io;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use simple_dns::rdata::{A, RData};
use simple_dns::{CLASS, Name, OPCODE, Packet, PacketFlag, QTYPE, Question, RCODE, ResourceRecord, TYPE};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::time::{sleep, timeout};

use super::placeholders::Placeholders;
use super::policy::{Destination, Policy};
use super::reporter::Reporter;
use crate::platform::sandbox::denial::DenialReason;
use crate::platform::sandbox::host::{Host, HostName};
use crate::util::sync::Mutex;

/// A query has one name of at most 255 bytes, and perhaps some padding.
const MAX_QUERY_SIZE: usize = 1232;
const TTL_SECONDS: u32 = 60;
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

pub struct Resolver {
    policy: Arc<Policy>,
    reporter: Reporter,
    placeholders: Mutex<Placeholders>,
}

impl Resolver {
    pub fn new(policy: Arc<Policy>, reporter: Reporter) -> Self {
        Self { policy, reporter, placeholders: Mutex::new(Placeholders::new()) }
    }

    /// Returns what the server means by an address: the name that a placeholder stands for, or else the
    /// address itself.
    pub fn destination_of(&self, address: SocketAddr) -> Destination {
        let ip = address.ip().to_canonical();
        let name = match ip {
            IpAddr::V4(ip) => self.placeholders.lock().name_for(ip),
            IpAddr::V6(_) => None,
        };
        Destination { host: name.map_or(Host::Address(ip), Host::Name), port: address.port() }
    }

    pub async fn serve_udp(&self, socket: UdpSocket) {
        let mut query = [0; MAX_QUERY_SIZE];
        loop {
            let Ok((length, client)) = socket.recv_from(&mut query).await else {
                sleep(PAUSE_AFTER_ERROR).await;
                continue;
            };
            if let Some(reply) = self.reply(&query[..length]) {
                // A client that gets no reply asks again.
                let _ = socket.send_to(&reply, client).await;
            }
        }
    }

    /// Answers queries until the client closes the connection, falls silent or sends something else.
    pub async fn serve_tcp(&self, mut stream: TcpStream) {
        while let Ok(Ok(())) = timeout(IDLE_TIMEOUT, self.answer_next(&mut stream)).await {}
    }

    async fn answer_next(&self, stream: &mut TcpStream) -> io::Result<()> {
        let length = stream.read_u16().await?;
        let mut buffer = [0; MAX_QUERY_SIZE];
        let query = buffer.get_mut(..length.into()).ok_or(io::ErrorKind::InvalidData)?;
        stream.read_exact(query).await?;
        let reply = self.reply(query).ok_or(io::ErrorKind::InvalidData)?;
        let length = u16::try_from(reply.len()).map_err(io::Error::other)?;
        stream.write_all(&[&length.to_be_bytes()[..], &reply].concat()).await
    }

    /// Returns `None` for a message that is no query.
    fn reply(&self, query: &[u8]) -> Option<Vec<u8>> {
        let Ok(query) = Packet::parse(query) else {
            let mut reply = Packet::new_reply(u16::from_be_bytes(*query.first_chunk()?));
            *reply.rcode_mut() = RCODE::FormatError;
            return reply.build_bytes_vec().ok();
        };
        if query.has_flags(PacketFlag::RESPONSE) {
            return None;
        }
        let mut reply = Packet::new_reply(query.id());
        // Without these flags, glibc and Go take an empty answer for a referral, and ask again.
        reply.set_flags(PacketFlag::AUTHORITATIVE_ANSWER | PacketFlag::RECURSION_AVAILABLE);
        if query.has_flags(PacketFlag::RECURSION_DESIRED) {
            reply.set_flags(PacketFlag::RECURSION_DESIRED);
        }
        match (query.opcode(), &query.questions[..]) {
            (OPCODE::StandardQuery, [question]) => {
                reply.questions.push(question.clone());
                match self.answer(question) {
                    Ok(Some(address)) => reply.answers.push(address_record(question, address)),
                    Ok(None) => {}
                    Err(code) => *reply.rcode_mut() = code,
                }
            }
            _ => *reply.rcode_mut() = RCODE::NotImplemented,
        }
        reply.build_bytes_vec_compressed().ok()
    }

    /// A granted name has an A record and no other. Only a refused query for that record is reported, because
    /// no grant would answer the others, and clients send them along with it.
    fn answer(&self, question: &Question<'_>) -> Result<Option<Ipv4Addr>, RCODE> {
        let wants_address = question.qtype == QTYPE::TYPE(TYPE::A);
        let text = name_as_text(&question.qname);
        let name = match HostName::parse(&text) {
            Some(name) if name.as_str() == "localhost" => {
                return Ok(wants_address.then_some(Ipv4Addr::LOCALHOST));
            }
            Some(name) if self.policy.may_resolve(&name) => name,
            _ => {
                if wants_address {
                    self.reporter.lookup_refused(text, DenialReason::HostNotGranted);
                }
                return Err(RCODE::NameError);
            }
        };
        if !wants_address {
            return Ok(None);
        }
        let address = self.placeholders.lock().address_for(&name);
        if address.is_none() {
            let why = "the server has looked up too many different names, and needs a restart";
            self.reporter.lookup_refused(text, DenialReason::NotRelayed(why.to_owned()));
            return Err(RCODE::ServerFailure);
        }
        Ok(address)
    }
}

fn address_record<'a>(question: &Question<'a>, address: Ipv4Addr) -> ResourceRecord<'a> {
    ResourceRecord::new(
        question.qname.clone(),
        CLASS::IN,
        TTL_SECONDS,
        RData::A(A { address: address.into() }),
    )
}

/// A label may hold any byte, even a dot. Such bytes are written as escapes, which no valid name contains.
fn name_as_text(name: &Name<'_>) -> String {
    let escape = |label: &[u8]| label.to_ascii_lowercase().escape_ascii().to_string().replace('.', "\\.");
    name.as_bytes().map(escape).collect::<Vec<_>>().join(".")
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;
    use crate::platform::sandbox::denial::Denial;
    use crate::platform::sandbox::host;

    const TYPE_A: u8 = 1;
    const TYPE_AAAA: u8 = 28;

    fn resolver(grant: &str) -> (Resolver, mpsc::Receiver<Denial>) {
        let (sender, denials) = mpsc::channel();
        let policy = Arc::new(Policy::new(vec![grant.parse().unwrap()], None));
        (Resolver::new(policy, Reporter(Arc::new(move |denial| sender.send(denial).unwrap()))), denials)
    }

    fn query(labels: &[&str], record_type: u8) -> Vec<u8> {
        let mut query = vec![0x12, 0x34, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0];
        for label in labels {
            query.push(label.len().try_into().unwrap());
            query.extend(label.bytes());
        }
        query.extend([0, 0, record_type, 0, 1]);
        query
    }

    fn ask(resolver: &Resolver, labels: &[&str], record_type: u8) -> (RCODE, Option<Ipv4Addr>) {
        let query = query(labels, record_type);
        let bytes = resolver.reply(&query).unwrap();
        assert!(bytes[12..].starts_with(&query[12..]), "the question is repeated in the client's spelling");
        let reply = Packet::parse(&bytes).unwrap();
        assert_eq!(reply.id(), 0x1234);
        let address = reply.answers.first().map(|record| match &record.rdata {
            RData::A(record) => record.address.into(),
            other => panic!("{other:?}"),
        });
        (reply.rcode(), address)
    }

    #[test]
    fn a_granted_name_has_one_placeholder_and_no_ipv6_address() {
        let (resolver, denials) = resolver("*.a.example:443");
        let address = ask(&resolver, &["API", "a", "example"], TYPE_A).1.unwrap();
        assert!(host::is_placeholder(address.into()));
        assert_eq!(ask(&resolver, &["api", "a", "example"], TYPE_A), (RCODE::NoError, Some(address)));
        assert_eq!(ask(&resolver, &["api", "a", "example"], TYPE_AAAA), (RCODE::NoError, None));
        let mapped = SocketAddr::from((address.to_ipv6_mapped(), 443));
        assert_eq!(resolver.destination_of(mapped).authority(), "api.a.example:443");
        assert_eq!(denials.try_iter().count(), 0);
    }

    #[test]
    fn a_refused_name_does_not_exist_and_is_reported_once() {
        let (resolver, denials) = resolver("*.a.example");
        for (labels, target) in [
            (&["Evil", "example"][..], "evil.example"),
            (&["evil\0", "a", "example"], "evil\\x00.a.example"),
            (&["x.a", "example"], "x\\.a.example"),
        ] {
            assert_eq!(ask(&resolver, labels, TYPE_A), (RCODE::NameError, None));
            assert_eq!(ask(&resolver, labels, TYPE_AAAA), (RCODE::NameError, None));
            let expected =
                Denial { target: target.to_owned(), port: None, reason: DenialReason::HostNotGranted };
            assert_eq!(denials.try_iter().collect::<Vec<_>>(), [expected]);
        }
    }

    #[test]
    fn a_damaged_query_gets_no_address() {
        let (resolver, _denials) = resolver("*");
        let whole = query(&["a", "example"], TYPE_A);
        let pointer_to_itself = [&whole[..12], &[0xc0, 12, 0, 1, 0, 1]].concat();
        for damaged in (2..whole.len()).map(|length| &whole[..length]).chain([&pointer_to_itself[..]]) {
            let reply = resolver.reply(damaged).unwrap();
            assert_eq!(Packet::parse(&reply).unwrap().rcode(), RCODE::FormatError);
        }
        assert_eq!(resolver.reply(&[]), None);
    }
}
