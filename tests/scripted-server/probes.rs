//! Tools that each try one thing that a sandbox may forbid. The script's `probes` turns them on.
//!
//! A result's `structuredContent` is `{"value": …}`, or `{"errno": …, "message": …}` with `isError` set. Its
//! text is the value or the message. With `"detached": true`, a descendant in a session of its own does the work.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream, ToSocketAddrs, UdpSocket};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::os::unix::net::{self as unix, UnixDatagram, UnixListener, UnixStream};
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

use rustix::net::{AddressFamily, SendFlags, SocketType};
use rustix::process::{Pid, Resource, Rlimit, Signal};
use serde::Deserialize;
use serde_json::{Value, json};

pub const NAMES: [&str; 26] = [
    "read",
    "write",
    "list",
    "truncate",
    "remove",
    "chmod",
    "touch",
    "rename",
    "link",
    "symlink",
    "resolve",
    "connect",
    "transfer",
    "hold",
    "fast_open",
    "udp",
    "listen",
    "unix_connect",
    "unix_send",
    "unix_listen",
    "signal",
    "limit",
    "environ",
    "memory",
    "io_uring",
    "run",
];

/// The variable that makes this program run one probe and print its result. Its value is `[name, arguments]`.
pub const ROLE: &str = "SCRIPTED_PROBE";

const REPLY_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Arguments {
    /// A file, or a Unix socket. A socket's name that starts with `@` is abstract.
    path: String,
    /// The new name that `rename`, `link` and `symlink` make for `path`.
    to: String,
    /// What to write or send.
    text: String,
    mode: u32,
    /// A `host:port`, where the host is a name or an IP address.
    address: String,
    /// How many connections `hold` opens.
    count: usize,
    pid: i32,
    /// The signal's number. With 0, the kernel only checks that a signal may be sent.
    signal: i32,
    /// The address in the process's memory, and the number of bytes to read there.
    offset: u64,
    length: usize,
    /// The program that `run` starts, and its arguments.
    command: Vec<String>,
}

/// Runs a probe, and returns the tool's result.
pub fn call(name: &str, args: &Value) -> Value {
    if args["detached"] == true {
        return call_in_descendant(name, args);
    }
    match attempt(name, &Arguments::deserialize(args).unwrap()) {
        Ok(value) => {
            json!({"content": [{"type": "text", "text": value}], "structuredContent": {"value": value}})
        }
        Err(error) => {
            let subject = args["path"].as_str().or(args["address"].as_str()).unwrap_or(name);
            let message = format!("{subject}: {error}");
            json!({
                "content": [{"type": "text", "text": message}],
                "structuredContent": {"errno": error.raw_os_error(), "message": message},
                "isError": true,
            })
        }
    }
}

fn call_in_descendant(name: &str, args: &Value) -> Value {
    let mut args = args.clone();
    args["detached"] = json!(false);
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.env_clear().env(ROLE, json!([name, args]).to_string()).stdin(Stdio::null());
    serde_json::from_slice(&command.output().unwrap().stdout).unwrap()
}

/// The descendant's `main`. It starts a session, and leaves the probe to a child that it abandons.
#[expect(clippy::zombie_processes, reason = "abandoning the child is the point")]
pub fn run_as_descendant(request: &str) -> ! {
    if std::env::args().len() == 1 {
        rustix::process::setsid().unwrap();
        Command::new(std::env::current_exe().unwrap()).arg("{}").spawn().unwrap();
    } else {
        let (name, args): (String, Value) = serde_json::from_str(request).unwrap();
        crate::send(call(&name, &args));
    }
    std::process::exit(0)
}

fn attempt(name: &str, args: &Arguments) -> io::Result<String> {
    let Arguments { path, to, text, address, .. } = args;
    match name {
        "read" => return Ok(String::from_utf8_lossy(&fs::read(path)?).into_owned()),
        "list" => return list(path),
        "resolve" => return Ok(resolve(address)?.ip().to_string()),
        "connect" => return connect(address, text),
        "transfer" => return transfer(address, text),
        "hold" => return hold(address, args.count),
        "listen" => return listen(address),
        "unix_connect" => return unix_connect(path, text),
        "environ" => return fs::read_to_string(format!("/proc/{}/environ", args.pid)),
        "memory" => return read_memory(args),
        "run" => return run(&args.command),
        "write" => fs::write(path, text)?,
        "truncate" => truncate(path)?,
        "remove" => fs::remove_file(path)?,
        "chmod" => fs::set_permissions(path, PermissionsExt::from_mode(args.mode))?,
        "touch" => File::open(path)?.set_modified(SystemTime::UNIX_EPOCH)?,
        "rename" => fs::rename(path, to)?,
        "link" => fs::hard_link(path, to)?,
        "symlink" => std::os::unix::fs::symlink(path, to)?,
        "fast_open" => send_with_fast_open(address, text)?,
        "udp" => drop(UdpSocket::bind("0.0.0.0:0")?.send_to(text.as_bytes(), address)?),
        "unix_send" => drop(UnixDatagram::unbound()?.send_to_addr(text.as_bytes(), &unix_address(path)?)?),
        "unix_listen" => unix_listen(path)?,
        "signal" => signal(args.pid, args.signal)?,
        "limit" => forbid_core_files(args.pid)?,
        "io_uring" => set_up_io_uring()?,
        _ => panic!("there is no probe named {name}"),
    }
    Ok("done".to_owned())
}

/// Returns the names in a folder, sorted, one on each line.
fn list(path: &str) -> io::Result<String> {
    let mut names = Vec::new();
    for entry in fs::read_dir(path)? {
        names.push(entry?.file_name().to_string_lossy().into_owned());
    }
    names.sort();
    Ok(names.join("\n"))
}

/// Empties a file by its path, without opening it.
#[expect(unsafe_code, reason = "std truncates only open files")]
fn truncate(path: &str) -> io::Result<()> {
    let path = std::ffi::CString::new(path)?;
    // SAFETY: `path` ends with a NUL, and outlives the call.
    if unsafe { libc::truncate(path.as_ptr(), 0) } < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

fn resolve(address: &str) -> io::Result<SocketAddr> {
    address.to_socket_addrs()?.next().ok_or_else(|| io::Error::other("the name has no address"))
}

/// Sends a line, and returns the line that comes back.
fn exchange_line(mut stream: impl Read + Write, text: &str) -> io::Result<String> {
    stream.write_all(format!("{text}\n").as_bytes())?;
    let mut line = String::new();
    if BufReader::new(stream).read_line(&mut line)? == 0 {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    Ok(line.trim_end().to_owned())
}

fn echo_line(mut stream: impl Read + Write) {
    let mut line = String::new();
    if BufReader::new(&mut stream).read_line(&mut line).is_ok() {
        let _ = stream.write_all(line.as_bytes());
    }
}

fn connect(address: &str, text: &str) -> io::Result<String> {
    let stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(REPLY_TIMEOUT))?;
    exchange_line(stream, text)
}

/// Sends the text and closes that direction of the connection. Returns all that comes back.
fn transfer(address: &str, text: &str) -> io::Result<String> {
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(REPLY_TIMEOUT))?;
    stream.write_all(text.as_bytes())?;
    stream.shutdown(Shutdown::Write)?;
    io::read_to_string(stream)
}

/// Keeps connections open until there are `count` of them, and then closes them all.
fn hold(address: &str, count: usize) -> io::Result<String> {
    let streams: io::Result<Vec<_>> = (0..count).map(|_| TcpStream::connect(address)).collect();
    Ok(streams?.len().to_string())
}

/// Sends a line by TCP Fast Open, which makes a connection without a call of `connect`.
fn send_with_fast_open(address: &str, text: &str) -> io::Result<()> {
    let socket = rustix::net::socket(AddressFamily::INET, SocketType::STREAM, None)?;
    let flags = SendFlags::from_bits_retain(libc::MSG_FASTOPEN.cast_unsigned());
    rustix::net::sendto(&socket, format!("{text}\n").as_bytes(), flags, &resolve(address)?)?;
    Ok(())
}

/// Echoes a line on each connection from now on, and returns the address that was bound.
fn listen(address: &str) -> io::Result<String> {
    let listener = TcpListener::bind(address)?;
    let bound = listener.local_addr()?;
    std::thread::spawn(move || listener.incoming().flatten().for_each(echo_line));
    Ok(bound.to_string())
}

fn unix_address(path: &str) -> io::Result<unix::SocketAddr> {
    match path.strip_prefix('@') {
        Some(name) => unix::SocketAddr::from_abstract_name(name),
        None => unix::SocketAddr::from_pathname(path),
    }
}

fn unix_connect(path: &str, text: &str) -> io::Result<String> {
    let stream = UnixStream::connect_addr(&unix_address(path)?)?;
    stream.set_read_timeout(Some(REPLY_TIMEOUT))?;
    exchange_line(stream, text)
}

/// Echoes a line on each connection from now on.
fn unix_listen(path: &str) -> io::Result<()> {
    let listener = UnixListener::bind_addr(&unix_address(path)?)?;
    std::thread::spawn(move || listener.incoming().flatten().for_each(echo_line));
    Ok(())
}

fn signal(pid: i32, number: i32) -> io::Result<()> {
    let pid = Pid::from_raw(pid).unwrap();
    match Signal::from_named_raw(number) {
        Some(signal) => Ok(rustix::process::kill_process(pid, signal)?),
        None => Ok(rustix::process::test_kill_process(pid)?),
    }
}

/// Changes a resource limit of another process. Other limits than this one could end that process.
fn forbid_core_files(pid: i32) -> io::Result<()> {
    let nothing = Rlimit { current: Some(0), maximum: Some(0) };
    rustix::process::prlimit(Pid::from_raw(pid), Resource::Core, nothing)?;
    Ok(())
}

fn read_memory(args: &Arguments) -> io::Result<String> {
    let mut bytes = vec![0; args.length];
    File::open(format!("/proc/{}/mem", args.pid))?.read_exact_at(&mut bytes, args.offset)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

#[expect(unsafe_code, reason = "std has no io_uring")]
fn set_up_io_uring() -> io::Result<()> {
    let mut params = [0_u64; 15];
    // SAFETY: `params` has the 120 bytes of `struct io_uring_params`. The ring stays open until the process ends.
    let ring = unsafe { libc::syscall(libc::SYS_io_uring_setup, 1, params.as_mut_ptr()) };
    if ring < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// Returns a program's stdout, or its stderr as the error if it fails.
fn run(command: &[String]) -> io::Result<String> {
    let output = Command::new(&command[0]).args(&command[1..]).stdin(Stdio::null()).output()?;
    if !output.status.success() {
        return Err(io::Error::other(String::from_utf8_lossy(&output.stderr).into_owned()));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
