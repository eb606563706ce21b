//! Loading modules through cudarc.
//!
//! cudarc panics when it finds no driver. Nothing here does.

#![expect(unsafe_code)]

use std::ffi::CStr;
use std::sync::Arc;

use cudarc::driver::sys::CUdevice_attribute::{
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
};
use cudarc::driver::sys::{self, CUresult};
use cudarc::driver::{CudaContext, CudaModule, DriverError, result};
use cudarc::nvrtc::Ptx;

use super::{Client, CompileError, Compiled, Device, Module};

/// What we call, and what cudarc calls on our behalf.
const SYMBOLS: [&CStr; 6] = [
    c"cuInit",
    c"cuDriverGetVersion",
    c"cuDevicePrimaryCtxRelease_v2",
    c"cuDeviceGetAttribute",
    c"cuCtxGetDevice",
    c"cuModuleLoadData",
];

/// A module in a context.
#[derive(Debug)]
#[non_exhaustive]
pub struct Loaded<M = Arc<CudaModule>> {
    /// The driver's handle.
    pub module: M,
    /// What was loaded, or why the driver compiled the PTX itself, without the module's options.
    pub compiled: Result<Compiled, CompileError>,
}

/// [`CudaContext::new`], which fails with `CUDA_ERROR_NO_DEVICE` where that would panic.
pub fn context(ordinal: usize) -> Result<Arc<CudaContext>, DriverError> {
    ensure_driver()?;
    CudaContext::new(ordinal)
}

/// The device of this thread's current context.
pub fn current_device() -> Result<Device, DriverError> {
    ensure_driver()?;
    let (mut device, mut driver) = (0, 0);
    // SAFETY: the pointers are valid for the calls, and the device is the driver's own.
    let (major, minor) = unsafe {
        sys::cuCtxGetDevice(&mut device).result()?;
        sys::cuDriverGetVersion(&mut driver).result()?;
        (
            result::device::get_attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
            result::device::get_attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        )
    };
    Ok(Device { capability: (major * 10 + minor) as u32, driver: driver as u32 })
}

impl Client {
    /// Compiles `module` for `context`'s device and loads it. If anything fails, the driver is
    /// given the PTX, and only its refusal of that is an error.
    pub fn load(&self, context: &Arc<CudaContext>, module: Module) -> Result<Loaded, DriverError> {
        context.bind_to_thread()?;
        self.load_with(module, |image| context.load_module(Ptx::from_binary(image)))
    }

    /// As [`Client::load`], into this thread's current context. The caller unloads the module.
    pub fn load_raw(&self, module: Module) -> Result<Loaded<sys::CUmodule>, DriverError> {
        ensure_driver()?;
        // SAFETY: the image is a whole cubin, or text that ends in a NUL.
        self.load_with(module, |image| unsafe { result::module::load_data(image.as_ptr().cast()) })
    }

    fn load_with<M>(
        &self,
        module: Module,
        load: impl Fn(Vec<u8>) -> Result<M, DriverError>,
    ) -> Result<Loaded<M>, DriverError> {
        let ours = || {
            let compiled = self.compile(module.clone(), current_device()?)?;
            Ok(Loaded { module: load(compiled.cubin.to_vec())?, compiled: Ok(compiled) })
        };
        ours().or_else(|why| {
            Ok(Loaded { module: load([&module.ptx[..], &[0]].concat())?, compiled: Err(why) })
        })
    }
}

impl From<DriverError> for CompileError {
    fn from(error: DriverError) -> Self {
        match error.0 {
            CUresult::CUDA_ERROR_NO_DEVICE => Self::NoGpu,
            code => Self::Driver(format!("{code:?}")),
        }
    }
}

/// cudarc's own test for the driver exists under only one of its ways of linking.
fn ensure_driver() -> Result<(), DriverError> {
    // SAFETY: the driver is made to be opened at run time, and no symbol is called.
    let is_usable = unsafe {
        let driver = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_LAZY);
        !driver.is_null()
            && SYMBOLS.iter().all(|name| !libc::dlsym(driver, name.as_ptr()).is_null())
    };
    if is_usable { Ok(()) } else { Err(DriverError(CUresult::CUDA_ERROR_NO_DEVICE)) }
}
