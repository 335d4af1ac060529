//! The client's side of SOCKS 5 (RFC 1928), with a user name and password (RFC 1929).

use std::io;
use std::net::IpAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::policy::Destination;
use crate::platform::sandbox::host::Host;

const VERSION: u8 = 5;
const NO_AUTHENTICATION: u8 = 0;
const PASSWORD: u8 = 2;
const PASSWORD_VERSION: u8 = 1;
const CONNECT: u8 = 1;
const IPV4: u8 = 1;
const NAME: u8 = 3;
const IPV6: u8 = 4;
const SUCCESS: u8 = 0;

pub async fn request_tunnel(
    stream: &mut TcpStream,
    destination: &Destination,
    credentials: Option<(&str, &str)>,
) -> io::Result<()> {
    authenticate(stream, credentials).await?;

    let address = match &destination.host {
        Host::Address(IpAddr::V4(address)) => [&[IPV4][..], &address.octets()].concat(),
        Host::Address(IpAddr::V6(address)) => [&[IPV6][..], &address.octets()].concat(),
        Host::Name(name) => [vec![NAME], with_length(name.as_str())?].concat(),
    };
    stream
        .write_all(&[&[VERSION, CONNECT, 0][..], &address, &destination.port.to_be_bytes()].concat())
        .await?;

    let [_, status] = read_pair(stream).await?;
    if status != SUCCESS {
        return Err(io::Error::other(format!("it answered with SOCKS error {status}")));
    }
    // The reply ends with the proxy's own address and port, which the server must not take for data.
    let address_length = match read_pair(stream).await? {
        [_, IPV4] => 4,
        [_, IPV6] => 16,
        [_, NAME] => stream.read_u8().await?.into(),
        _ => return Err(io::Error::other("its reply is not SOCKS 5")),
    };
    stream.read_exact(&mut vec![0; address_length + size_of::<u16>()]).await?;
    Ok(())
}

async fn authenticate(stream: &mut TcpStream, credentials: Option<(&str, &str)>) -> io::Result<()> {
    let greeting: &[u8] = match credentials {
        Some(_) => &[VERSION, 2, NO_AUTHENTICATION, PASSWORD],
        None => &[VERSION, 1, NO_AUTHENTICATION],
    };
    stream.write_all(greeting).await?;
    match (read_pair(stream).await?, credentials) {
        ([VERSION, NO_AUTHENTICATION], _) => Ok(()),
        ([VERSION, PASSWORD], Some((user, password))) => {
            stream
                .write_all(&[vec![PASSWORD_VERSION], with_length(user)?, with_length(password)?].concat())
                .await?;
            match read_pair(stream).await? {
                [_, SUCCESS] => Ok(()),
                _ => Err(io::Error::other("it refused the user name and password")),
            }
        }
        ([VERSION, _], _) => Err(io::Error::other("it asks for credentials that its URL does not have")),
        _ => Err(io::Error::other("its reply is not SOCKS 5")),
    }
}

async fn read_pair(stream: &mut TcpStream) -> io::Result<[u8; 2]> {
    Ok(stream.read_u16().await?.to_be_bytes())
}

fn with_length(text: &str) -> io::Result<Vec<u8>> {
    let length = u8::try_from(text.len())
        .map_err(|_| io::Error::other("SOCKS allows only 255 bytes for a user name or password"))?;
    Ok([&[length][..], text.as_bytes()].concat())
}
