//! The NVRTC library, opened by path.

use std::ffi::{CString, c_char, c_int, c_void};
use std::path::Path;
use std::ptr;

use libloading::Library;

use super::Compiled;

type Handle = *mut c_void;
type Strings = *const *const c_char;
type Create =
    unsafe extern "C" fn(*mut Handle, *const c_char, *const c_char, c_int, Strings, Strings) -> c_int;
type Compile = unsafe extern "C" fn(Handle, c_int, Strings) -> c_int;
type Destroy = unsafe extern "C" fn(*mut Handle) -> c_int;
type GetSize = unsafe extern "C" fn(Handle, *mut usize) -> c_int;
type GetBytes = unsafe extern "C" fn(Handle, *mut u8) -> c_int;
type GetNumbers = unsafe extern "C" fn(*mut c_int) -> c_int;
type GetVersion = unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int;

pub struct Nvrtc {
    pub version: (u32, u32),
    /// The compute capabilities that it compiles for.
    pub archs: Vec<u32>,
    create: Create,
    compile: Compile,
    destroy: Destroy,
    log: (GetSize, GetBytes),
    cubin: (GetSize, GetBytes),
}

/// Opens a library for the rest of the process's life.
pub fn load(path: &Path) -> Result<&'static Library, libloading::Error> {
    // SAFETY: NVIDIA's libraries ask nothing of the process that loads them.
    Ok(Box::leak(Box::new(unsafe { Library::new(path.as_os_str()) }?)))
}

impl Nvrtc {
    pub fn open(path: &Path) -> Result<Nvrtc, libloading::Error> {
        let library = load(path)?;
        // SAFETY: the types are those of nvrtc.h, the library is never unloaded, and each call gets
        // room for what it writes.
        unsafe {
            let (mut major, mut minor, mut count) = (0, 0, 0);
            library.get::<GetVersion>("nvrtcVersion")?(&mut major, &mut minor);
            library.get::<GetNumbers>("nvrtcGetNumSupportedArchs")?(&mut count);
            let mut archs = vec![0u32; count as usize];
            library.get::<GetNumbers>("nvrtcGetSupportedArchs")?(archs.as_mut_ptr().cast());
            Ok(Nvrtc {
                version: (major as u32, minor as u32),
                archs,
                create: *library.get("nvrtcCreateProgram")?,
                compile: *library.get("nvrtcCompileProgram")?,
                destroy: *library.get("nvrtcDestroyProgram")?,
                log: (*library.get("nvrtcGetProgramLogSize")?, *library.get("nvrtcGetProgramLog")?),
                cubin: (*library.get("nvrtcGetCUBINSize")?, *library.get("nvrtcGetCUBIN")?),
            })
        }
    }

    /// A failure is the compiler's log.
    pub fn compile(
        &self,
        source: &str,
        headers: &[(&str, &str)],
        options: &[String],
    ) -> Result<Compiled, String> {
        let source = CStrings::new([source]);
        let names = CStrings::new(headers.iter().map(|header| header.0));
        let texts = CStrings::new(headers.iter().map(|header| header.1));
        let options = CStrings::new(options.iter().map(String::as_str));
        let mut program = ptr::null_mut();
        // SAFETY: each list has the length given and outlives the calls. The program is used only between
        // its creation and its destruction, and each result is read into the size that NVRTC names.
        unsafe {
            let (count, name) = (headers.len() as c_int, c"kernel.cu".as_ptr());
            let created =
                (self.create)(&mut program, source.pointers[0], name, count, texts.list(), names.list());
            if created != 0 {
                return Err(format!("nvrtcCreateProgram gave error {created}"));
            }
            let status = (self.compile)(program, options.pointers.len() as c_int, options.list());
            let [log, cubin] = [self.log, self.cubin].map(|(get_size, get_bytes)| {
                let mut size = 0;
                get_size(program, &mut size);
                let mut bytes = vec![0; size];
                get_bytes(program, bytes.as_mut_ptr());
                bytes
            });
            (self.destroy)(&mut program);
            let log = String::from_utf8_lossy(&log).trim_end_matches('\0').to_owned();
            if status == 0 && !cubin.is_empty() { Ok(Compiled { cubin, log }) } else { Err(log) }
        }
    }
}

/// A C array of C strings.
struct CStrings {
    pointers: Vec<*const c_char>,
    _owned: Vec<CString>,
}

impl CStrings {
    fn new<'a>(texts: impl IntoIterator<Item = &'a str>) -> CStrings {
        let owned: Vec<_> =
            texts.into_iter().map(|text| CString::new(text).expect("source has no NUL")).collect();
        CStrings { pointers: owned.iter().map(|text| text.as_ptr()).collect(), _owned: owned }
    }

    fn list(&self) -> Strings {
        self.pointers.as_ptr()
    }
}
