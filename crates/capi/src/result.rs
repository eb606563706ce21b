//! `ptxfarm_result`.

use std::ffi::{CString, c_char, c_void};
use std::ptr::{null, null_mut};

use ptxfarm_client::{CompileError, Compiled};

/// `ptxfarm_status`.
#[repr(C)]
pub(crate) enum Status {
    Ok = 0,
    Rejected = 1,
    BadArgument = 2,
    Unavailable = 3,
    Driver = 4,
}

/// `ptxfarm_result`, followed by what its pointers point into.
#[repr(C)]
pub struct Answer {
    status: Status,
    error: *const c_char,
    cubin: *const c_void,
    cubin_size: usize,
    log: *const c_char,
    report: *const c_char,
    module: *mut c_void,
    texts: [CString; 3],
    code: Vec<u8>,
}

impl Answer {
    fn new(status: Status, texts: [&str; 3], code: Vec<u8>) -> Self {
        let texts = texts.map(|text| CString::new(text.replace('\0', "")).unwrap_or_default());
        let [error, log, report] = texts.each_ref().map(|text| text.as_ptr());
        let cubin = if code.is_empty() { null() } else { code.as_ptr().cast() };
        let (cubin_size, module) = (code.len(), null_mut());
        Self { status, error, cubin, cubin_size, log, report, module, texts, code }
    }

    pub(crate) fn failure(status: Status, error: &str) -> Self {
        Self::new(status, [error, "", ""], Vec::new())
    }

    pub(crate) fn loaded_as(self, module: *mut c_void) -> Self {
        Self { status: Status::Ok, module, ..self }
    }
}

impl From<Result<Compiled, CompileError>> for Answer {
    fn from(result: Result<Compiled, CompileError>) -> Self {
        let error = match result {
            Ok(Compiled { cubin, log, report, .. }) => {
                let report = serde_json::to_string(&report).unwrap_or_default();
                // A copy, since the driver may count on the alignment of an allocation.
                return Self::new(Status::Ok, ["", &log, &report], cubin.to_vec());
            }
            Err(error) => error,
        };
        let status = match error {
            CompileError::Rejected(_) => Status::Rejected,
            CompileError::Target(_) | CompileError::Options(_) => Status::BadArgument,
            CompileError::NoGpu | CompileError::Driver(_) => Status::Driver,
            _ => Status::Unavailable,
        };
        Self::failure(status, &error.to_string())
    }
}
