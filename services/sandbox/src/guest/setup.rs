//! What the guest does to its sandbox before any command runs.

use std::{
    fs,
    io::{self, IoSlice},
    mem::MaybeUninit,
    net::TcpListener,
    os::{fd::AsFd, unix::net::UnixStream},
};

use dispatchd_domain::{Code, Result};
use rustix::{
    net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg},
    process::{DumpableBehavior, Resource, Rlimit, set_dumpable_behavior, setrlimit},
};
use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::{Limits, WORKSPACE};

const PROXY: &str = "127.0.0.1:3128";
const AUTHORITY: &str = "/etc/ssl/certs/ca-certificates.crt";
/// Programs that bring authorities of their own are told by these.
const TRUST_VARIABLES: [&str; 6] = [
    "SSL_CERT_FILE",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "NODE_EXTRA_CA_CERTS",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
];

/// The first four hold memory that no process shows. The rest are wide doors into the kernel.
/// Programs take their absence for an old kernel.
const DENIED: [i64; 11] = [
    libc::SYS_memfd_create,
    libc::SYS_msgget,
    libc::SYS_semget,
    libc::SYS_shmget,
    libc::SYS_add_key,
    libc::SYS_bpf,
    libc::SYS_io_uring_setup,
    libc::SYS_keyctl,
    libc::SYS_perf_event_open,
    libc::SYS_request_key,
    libc::SYS_userfaultfd,
];

/// A command's whole environment.
pub(super) fn environment() -> impl Iterator<Item = (&'static str, String)> {
    let fixed = [
        ("PATH", "/usr/local/bin:/usr/bin:/bin"),
        ("HOME", WORKSPACE),
        ("XDG_CACHE_HOME", "/tmp/cache"),
        ("LANG", "C.UTF-8"),
        ("no_proxy", "localhost"),
        ("NODE_USE_ENV_PROXY", "1"),
    ];
    let proxies = ["http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"]
        .map(|name| (name, format!("http://{PROXY}")));
    let texts = fixed.into_iter().chain(TRUST_VARIABLES.map(|name| (name, AUTHORITY)));
    texts.map(|(name, value)| (name, value.to_owned())).chain(proxies)
}

pub(super) fn harden() -> io::Result<()> {
    // If the host runs out of memory after all, the kernel ends a sandbox and not the server.
    fs::write("/proc/self/oom_score_adj", "1000")?;
    set_dumpable_behavior(DumpableBehavior::NotDumpable)?;

    let rules = DENIED.into_iter().map(|call| (call, Vec::new())).collect();
    let absent = SeccompAction::Errno(libc::ENOSYS.unsigned_abs());
    let filter = std::env::consts::ARCH
        .try_into()
        .and_then(|architecture| {
            SeccompFilter::new(rules, SeccompAction::Allow, absent, architecture)
        })
        .and_then(BpfProgram::try_from);
    seccompiler::apply_filter(&filter.map_err(io::Error::other)?).map_err(io::Error::other)
}

/// The host answers on this port, and so needs no socket of its own that anyone else could find.
pub(super) fn send_listener(socket: &UnixStream) -> io::Result<()> {
    let listener = TcpListener::bind(PROXY)?;
    let (descriptors, mut space) =
        ([listener.as_fd()], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let mut attached = SendAncillaryBuffer::new(&mut space);
    attached.push(SendAncillaryMessage::ScmRights(&descriptors));
    sendmsg(socket, &[IoSlice::new(&[0])], &mut attached, SendFlags::empty())?;
    Ok(())
}

pub(super) fn furnish(limits: Limits, authority: &str) -> Result<()> {
    let furnish = || {
        // One is the guest, and the last shows that the limit has been passed.
        for (resource, most) in
            [(Resource::Nproc, u64::from(limits.processes) + 2), (Resource::Core, 0)]
        {
            setrlimit(resource, Rlimit { current: Some(most), maximum: Some(most) })?;
        }
        fs::create_dir_all("/etc/ssl/certs")?;
        fs::write(AUTHORITY, authority)?;
        fs::write("/etc/passwd", format!("agent:x:1000:1000:agent:{WORKSPACE}:/bin/bash\n"))?;
        // A given folder may belong to another user.
        fs::write("/etc/gitconfig", "[safe]\ndirectory = *\n")?;
        fs::write("/etc/group", "agent:x:1000:\n")?;
        fs::write("/etc/hosts", "127.0.0.1 localhost sandbox\n")
    };
    furnish().map_err(|error| Code::Misconfigured.because(format!("it cannot be set up: {error}")))
}
