//! Windows users, and access lists that admit only ours.

#![expect(unsafe_code, reason = "tokens and security descriptors have no safe wrapper")]

use std::ffi::{OsStr, c_void};
use std::io;
use std::os::windows::ffi::OsStrExt;
use std::os::windows::io::{AsRawHandle, FromRawHandle, OwnedHandle};
use std::path::Path;
use std::ptr::null_mut;

use sha2::{Digest, Sha256};
use windows_sys::Win32::Foundation::LocalFree;
use windows_sys::Win32::Security::Authorization::{
    ConvertSidToStringSidW, ConvertStringSecurityDescriptorToSecurityDescriptorW, GetSecurityInfo,
    SDDL_REVISION_1, SE_KERNEL_OBJECT,
};
use windows_sys::Win32::Security::{
    DACL_SECURITY_INFORMATION, GetTokenInformation, OWNER_SECURITY_INFORMATION,
    PROTECTED_DACL_SECURITY_INFORMATION, PSID, SECURITY_ATTRIBUTES, SetFileSecurityW, TOKEN_QUERY,
    TOKEN_USER, TokenUser,
};
use windows_sys::Win32::System::Threading::{
    OpenProcess, OpenProcessToken, PROCESS_QUERY_LIMITED_INFORMATION,
};

use super::peer::UserId;

pub fn succeeded(outcome: i32) -> io::Result<()> {
    if outcome == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

fn wide(text: impl AsRef<OsStr>) -> Vec<u16> {
    text.as_ref().encode_wide().chain([0]).collect()
}

/// Memory that the system allocated for us.
struct Local(*mut c_void);

impl Drop for Local {
    fn drop(&mut self) {
        // SAFETY: it came from `LocalAlloc`, and is freed once.
        unsafe { LocalFree(self.0) };
    }
}

/// `None` for a process that we may not ask, as most of other users' are.
pub fn user_of(pid: u32) -> Option<UserId> {
    Some(UserId::from_le_bytes(*Sha256::digest(sid_of(pid).ok()?).first_chunk()?))
}

fn sid_of(pid: u32) -> io::Result<String> {
    // Of words, so that it is aligned for the pointer at its start. A SID has at most 68 bytes.
    let mut user = [0_usize; 32];
    let (mut token, mut size) = (null_mut(), 0);
    // SAFETY: each handle is checked before it is owned, the buffer's size goes with it, and the
    // SID that it points to lies within it.
    unsafe {
        let process = OpenProcess(PROCESS_QUERY_LIMITED_INFORMATION, 0, pid);
        succeeded((!process.is_null()).into())?;
        let process = OwnedHandle::from_raw_handle(process);
        succeeded(OpenProcessToken(process.as_raw_handle(), TOKEN_QUERY, &raw mut token))?;
        let token = OwnedHandle::from_raw_handle(token);
        let room = size_of_val(&user) as u32;
        succeeded(GetTokenInformation(
            token.as_raw_handle(),
            TokenUser,
            user.as_mut_ptr().cast(),
            room,
            &raw mut size,
        ))?;
        sid_as_text((*user.as_ptr().cast::<TOKEN_USER>()).User.Sid)
    }
}

/// The SID of whoever owns a pipe or a file.
pub fn owner_of(object: &impl AsRawHandle) -> io::Result<String> {
    let (mut owner, mut descriptor) = (null_mut(), null_mut());
    let (handle, what) = (object.as_raw_handle(), OWNER_SECURITY_INFORMATION);
    // SAFETY: the handle is open. On success the descriptor is ours, and the owner points into it.
    unsafe {
        match GetSecurityInfo(
            handle,
            SE_KERNEL_OBJECT,
            what,
            &raw mut owner,
            null_mut(),
            null_mut(),
            null_mut(),
            &raw mut descriptor,
        ) {
            0 => {
                let _descriptor = Local(descriptor);
                sid_as_text(owner)
            }
            code => Err(io::Error::from_raw_os_error(code.cast_signed())),
        }
    }
}

/// # Safety
/// `sid` is null, or points to a SID.
unsafe fn sid_as_text(sid: PSID) -> io::Result<String> {
    let mut text = null_mut();
    // SAFETY: on success the text is ours, and ends in a zero.
    unsafe {
        succeeded(ConvertSidToStringSidW(sid, &raw mut text))?;
        let _text = Local(text.cast());
        let units: Vec<_> = (0..).map(|at| *text.add(at)).take_while(|unit| *unit != 0).collect();
        Ok(String::from_utf16_lossy(&units))
    }
}

pub fn own_sid() -> io::Result<String> {
    sid_of(std::process::id())
}

/// Grants our user and the system everything, and inherits nothing.
pub struct PrivateAccess(Local);

impl PrivateAccess {
    pub fn new() -> io::Result<Self> {
        // Without a named owner, what an elevated process makes belongs to the administrators.
        let rules = wide(format!("O:{0}D:P(A;OICI;FA;;;{0})(A;OICI;FA;;;SY)", own_sid()?));
        let mut descriptor = null_mut();
        // SAFETY: the text ends in a zero, and the descriptor is ours on success.
        succeeded(unsafe {
            ConvertStringSecurityDescriptorToSecurityDescriptorW(
                rules.as_ptr(),
                SDDL_REVISION_1,
                &raw mut descriptor,
                null_mut(),
            )
        })?;
        Ok(Self(Local(descriptor)))
    }

    /// What is made in it from now on inherits this.
    pub fn apply_to(&self, folder: &Path) -> io::Result<()> {
        let what = DACL_SECURITY_INFORMATION | PROTECTED_DACL_SECURITY_INFORMATION;
        // SAFETY: the path ends in a zero, and the descriptor lives as long as `self`.
        succeeded(unsafe { SetFileSecurityW(wide(folder).as_ptr(), what, self.0.0) })
    }

    /// They point into `self`.
    pub fn attributes(&self) -> SECURITY_ATTRIBUTES {
        SECURITY_ATTRIBUTES {
            nLength: size_of::<SECURITY_ATTRIBUTES>() as u32,
            lpSecurityDescriptor: self.0.0,
            bInheritHandle: 0,
        }
    }
}
