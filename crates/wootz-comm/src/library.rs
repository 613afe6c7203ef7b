//! Opening a C library for good.

use std::error::Error as _;
use std::ffi::c_void;

use wootz_kernel::{Error, Result};

use crate::failure;

/// A pointer that a library gave out. It is never followed here.
#[derive(Clone, Copy, Debug)]
#[repr(transparent)]
pub struct Handle(*mut c_void);

// SAFETY: both libraries let any thread use a handle, one at a time, which the job's lock ensures.
unsafe impl Send for Handle {}
// SAFETY: as above.
unsafe impl Sync for Handle {}

impl Handle {
    pub const NULL: Handle = Handle(std::ptr::null_mut());
}

pub struct Library {
    product: &'static str,
    variable: &'static str,
    library: &'static libloading::Library,
}

impl Library {
    /// Opens the file that the environment's `variable` names, or else `file` from the loader's path.
    pub fn open(product: &'static str, variable: &'static str, file: &str) -> Result<Library> {
        let path = std::env::var_os(variable).filter(|path| !path.is_empty()).unwrap_or_else(|| file.into());
        // SAFETY: the initialisers of both libraries ask nothing of the process.
        let opened = unsafe { libloading::Library::new(path) };
        let library = opened.map_err(|error| unusable(product, variable, &error))?;
        Ok(Library { product, variable, library: Box::leak(Box::new(library)) })
    }

    /// A function, or as a [`Handle`] the address of a variable.
    ///
    /// # Safety
    ///
    /// `T` is the symbol's type.
    pub unsafe fn get<T: Copy>(&self, symbol: &str) -> Result<T> {
        // SAFETY: the caller vouches for the type, and the library is never closed.
        let found = unsafe { self.library.get::<T>(symbol.as_bytes()) };
        found.map(|value| *value).map_err(|error| unusable(self.product, self.variable, &error))
    }
}

fn unusable(product: &str, variable: &str, error: &libloading::Error) -> Error {
    let cause = error.source().unwrap_or(error);
    failure(format!(
        "cannot use {product}: {cause}; install it, or set {variable} to the path of its library"
    ))
}

/// Defines a struct of a library's functions and variables, and `find`, which looks them up.
macro_rules! symbols {
    ($(#[$doc:meta])* $Struct:ident {
        $(fn $function:ident = $c_function:literal($($Argument:ty),*) -> $Result:ty;)*
        $(static $variable:ident = $c_variable:literal;)*
    }) => {
        $(#[$doc])*
        pub struct $Struct {
            $(pub $function: unsafe extern "C" fn($($Argument),*) -> $Result,)*
            $(pub $variable: $crate::library::Handle,)*
        }

        impl $Struct {
            fn find(library: &$crate::library::Library) -> wootz_kernel::Result<$Struct> {
                // SAFETY: each signature is that of the library's header.
                unsafe {
                    Ok($Struct {
                        $($variable: library.get($c_variable)?,)*
                        $($function: library.get($c_function)?,)*
                    })
                }
            }
        }
    };
}
pub(crate) use symbols;
