//! The ABI of Open MPI 3 to 5, in which a predefined handle is the address of a symbol.

use std::ffi::c_int;
use std::ptr;

use wootz_kernel::{Result, SetUp};

use crate::failure;
use crate::library::{Handle, Library, symbols};

pub const IN_PLACE: *const u8 = ptr::without_provenance(1);
pub const NO_STATUS: Handle = Handle::NULL;
pub const ANY_SOURCE: c_int = -1;
const THREAD_SERIALIZED: c_int = 2;
const MAX_ERROR_STRING: usize = 256;

symbols! {
    /// The part of MPI that is used.
    Mpi {
        fn initialized = "MPI_Initialized"(*mut c_int) -> c_int;
        fn init_thread = "MPI_Init_thread"(Handle, Handle, c_int, *mut c_int) -> c_int;
        fn query_thread = "MPI_Query_thread"(*mut c_int) -> c_int;
        fn finalized = "MPI_Finalized"(*mut c_int) -> c_int;
        fn finalize = "MPI_Finalize"() -> c_int;
        fn error_string = "MPI_Error_string"(c_int, *mut u8, *mut c_int) -> c_int;
        fn set_errhandler = "MPI_Comm_set_errhandler"(Handle, Handle) -> c_int;
        fn dup = "MPI_Comm_dup"(Handle, *mut Handle) -> c_int;
        fn split = "MPI_Comm_split"(Handle, c_int, c_int, *mut Handle) -> c_int;
        fn rank = "MPI_Comm_rank"(Handle, *mut c_int) -> c_int;
        fn size = "MPI_Comm_size"(Handle, *mut c_int) -> c_int;
        fn bcast = "MPI_Bcast"(*mut u8, c_int, Handle, c_int, Handle) -> c_int;
        fn reduce = "MPI_Reduce"(*const u8, *mut u8, c_int, Handle, Handle, c_int, Handle) -> c_int;
        fn allreduce = "MPI_Allreduce"(*const u8, *mut u8, c_int, Handle, Handle, Handle) -> c_int;
        fn reduce_scatter = "MPI_Reduce_scatter_block"(*const u8, *mut u8, c_int, Handle, Handle, Handle) -> c_int;
        fn allgather = "MPI_Allgather"(*const u8, c_int, Handle, *mut u8, c_int, Handle, Handle) -> c_int;
        fn iallgather = "MPI_Iallgather"(*const u8, c_int, Handle, *mut u8, c_int, Handle, Handle, *mut Handle) -> c_int;
        fn send = "MPI_Send"(*const u8, c_int, Handle, c_int, c_int, Handle) -> c_int;
        fn recv = "MPI_Recv"(*mut u8, c_int, Handle, c_int, c_int, Handle, Handle) -> c_int;
        fn isend = "MPI_Isend"(*const u8, c_int, Handle, c_int, c_int, Handle, *mut Handle) -> c_int;
        fn issend = "MPI_Issend"(*const u8, c_int, Handle, c_int, c_int, Handle, *mut Handle) -> c_int;
        fn irecv = "MPI_Irecv"(*mut u8, c_int, Handle, c_int, c_int, Handle, *mut Handle) -> c_int;
        fn iprobe = "MPI_Iprobe"(c_int, c_int, Handle, *mut c_int, Handle) -> c_int;
        fn test = "MPI_Test"(*mut Handle, *mut c_int, Handle) -> c_int;
        static world = "ompi_mpi_comm_world";
        static errors_return = "ompi_mpi_errors_return";
        static sum = "ompi_mpi_op_sum";
        static max = "ompi_mpi_op_max";
        static min = "ompi_mpi_op_min";
        static byte = "ompi_mpi_byte";
        static int32 = "ompi_mpi_int32_t";
        static int64 = "ompi_mpi_int64_t";
        static uint32 = "ompi_mpi_uint32_t";
        static uint64 = "ompi_mpi_uint64_t";
        static float = "ompi_mpi_float";
        static double = "ompi_mpi_double";
    }
}

impl Mpi {
    pub fn open() -> Result<&'static Mpi> {
        const FILE: &str = if cfg!(target_os = "macos") { "libmpi.40.dylib" } else { "libmpi.so.40" };
        static MPI: SetUp<Result<Mpi>> = SetUp::new();
        let open = || Mpi::find(&Library::open("Open MPI", "WOOTZ_MPI", FILE)?);
        MPI.get_or_init(open).as_ref().map_err(Clone::clone)
    }

    /// Starts MPI, unless another library in the process has. Returns whether it did, and a communicator of all
    /// processes that no other library has.
    pub fn start(&self) -> Result<(bool, Handle)> {
        let (mut was_started, mut level, mut world) = (0, 0, Handle::NULL);
        // SAFETY: each call gets room for its answer, and only the first precedes the start.
        unsafe {
            self.check((self.initialized)(&mut was_started))?;
            if was_started == 0 {
                self.check((self.init_thread)(Handle::NULL, Handle::NULL, THREAD_SERIALIZED, &mut level))?;
            }
            self.check((self.query_thread)(&mut level))?;
            if level < THREAD_SERIALIZED {
                return Err(failure(
                    "MPI allows calls from one thread only; MPI_THREAD_SERIALIZED is needed",
                ));
            }
            self.check((self.dup)(self.world, &mut world))?;
            self.check((self.set_errhandler)(world, self.errors_return))?;
        }
        Ok((was_started == 0, world))
    }

    /// What a function's status means.
    pub fn check(&self, status: c_int) -> Result<()> {
        if status == 0 {
            return Ok(());
        }
        let (mut text, mut length) = ([0; MAX_ERROR_STRING], 0);
        // SAFETY: there is room for the longest text.
        unsafe { (self.error_string)(status, text.as_mut_ptr(), &mut length) };
        Err(failure(format!("MPI failed: {}", String::from_utf8_lossy(&text[..length as usize]))))
    }
}
