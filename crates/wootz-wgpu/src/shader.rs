//! What a plan becomes: shaders with their arguments, on a queue that may or may not have an adapter behind it.
//!
//! WGSL has no templates, but its declarations may come in any order. So a kernel is a file that uses names which it
//! does not define, and a planner supplies them: as constants, as operands, or by including one of several files.

use std::fmt::{self, Display, Write};

use wootz_kernel::{Bounds, DType, Kernel, Layout, Result, View};

use crate::operand::{ELEMENTS, Operand};
use crate::template::{instantiate, unroll};

/// A file of `kernels/`.
pub struct File {
    pub name: &'static str,
    pub text: &'static str,
    /// The files that it always uses.
    pub needs: &'static [&'static File],
}

/// The [`File`] with this name, which needs these others.
macro_rules! wgsl {
    ($name:literal $(, $needs:expr)*) => {
        $crate::shader::File {
            name: $name,
            text: include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/kernels/", $name, ".wgsl")),
            needs: &[$(&$needs),*],
        }
    };
}
pub(crate) use wgsl;

static ENTRY: File = wgsl!("entry");
static SUBGROUP_ENTRY: File = wgsl!("entry_subgroups");

/// The most workgroups along one dimension of a dispatch, on every adapter.
const MOST_ACROSS: usize = 65_535;

/// A number that a shader can be given: `usize` is `u32` there, and `isize` is `i32`.
pub trait Number: Copy {
    const TYPE: &str;

    fn bits(self) -> u32;
}

impl Number for usize {
    const TYPE: &str = "u32";

    fn bits(self) -> u32 {
        self as u32
    }
}

impl Number for isize {
    const TYPE: &str = "i32";

    fn bits(self) -> u32 {
        self as u32
    }
}

impl Number for f32 {
    const TYPE: &str = "f32";

    fn bits(self) -> u32 {
        self.to_bits()
    }
}

/// All that decides a shader's code, and nothing else.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Variant {
    pub name: &'static str,
    files: Vec<&'static str>,
    instances: Vec<[&'static str; 2]>,
    enables: Vec<&'static str>,
    declarations: String,
    fields: String,
    pub operands: Vec<Operand>,
}

/// One dispatch. Its file defines `fn run(group: u32, thread: u32)`, which `THREADS` threads of each group call.
#[derive(Default)]
pub struct Shader {
    pub variant: Variant,
    files: Vec<&'static File>,
    instances: Vec<(&'static File, &'static str)>,
    uses_subgroups: bool,
    /// The words of `args`.
    pub args: Vec<u32>,
    /// The buffer of each operand.
    pub buffers: Vec<usize>,
}

impl Shader {
    pub fn new(kernel: &'static File, threads: usize) -> Shader {
        let mut shader = Shader::default();
        shader.variant.name = kernel.name;
        shader.include(kernel).include(&ELEMENTS).constant("THREADS", threads).arg("zero", 0usize);
        shader
    }

    pub fn includes(&self, file: &File) -> bool {
        self.variant.files.contains(&file.name)
    }

    pub fn include(&mut self, file: &'static File) -> &mut Shader {
        if !self.includes(file) {
            self.variant.files.push(file.name);
            self.files.push(file);
            for needed in file.needs {
                self.include(needed);
            }
        }
        self
    }

    /// Includes a copy of `file` in which the names that start with `x_` or `X_` start with `name` instead.
    pub fn include_as(&mut self, file: &'static File, name: &'static str) -> &mut Shader {
        self.variant.instances.push([file.name, name]);
        self.instances.push((file, name));
        file.needs.iter().fold(self, |shader, needed| shader.include(needed))
    }

    /// Turns on an extension of the language, such as `f16`.
    pub fn enable(&mut self, extension: &'static str) -> &mut Shader {
        if !self.variant.enables.contains(&extension) {
            self.variant.enables.push(extension);
        }
        self
    }

    /// Defines `lane`, `lanes` and `subgroup`.
    pub fn use_subgroups(&mut self) -> &mut Shader {
        self.uses_subgroups = true;
        self
    }

    /// Adds a line of WGSL.
    pub fn declare(&mut self, line: fmt::Arguments) -> &mut Shader {
        writeln!(self.variant.declarations, "{line}").expect("a string takes any text");
        self
    }

    /// Adds a line of WGSL, unless it is there already.
    pub fn declare_once(&mut self, line: fmt::Arguments) -> &mut Shader {
        if self.variant.declarations.contains(&line.to_string()) { self } else { self.declare(line) }
    }

    /// A `u32` that is part of the code.
    pub fn constant(&mut self, name: impl Display, value: usize) -> &mut Shader {
        self.declare(format_args!("const {name} = {value}u;"))
    }

    /// A `bool` that is part of the code.
    pub fn flag(&mut self, name: impl Display, value: bool) -> &mut Shader {
        self.declare(format_args!("const {name} = {value};"))
    }

    /// `args.name`, whose value is no part of the code.
    pub fn arg<N: Number>(&mut self, name: impl Display, value: N) -> &mut Shader {
        write!(self.variant.fields, "{name}: {}, ", N::TYPE).expect("a string takes any text");
        self.args.push(value.bits());
        self
    }

    /// Binds an operand that is only read, `width` neighbours at a time. See [`Operand`] for what that defines.
    pub fn read(&mut self, name: impl Display, view: &View, width: usize) -> &mut Shader {
        self.bind(Operand::new(name.to_string(), view.dtype, width, false), view)
    }

    /// Binds an operand that is written, and perhaps read.
    pub fn write(&mut self, name: impl Display, view: &View, width: usize) -> &mut Shader {
        self.bind(Operand::new(name.to_string(), view.dtype, width, true), view)
    }

    /// Binds `uint32` elements as `name: array<atomic<u32>>`, from the start of their buffer.
    pub fn atomics(&mut self, name: impl Display, view: &View) -> &mut Shader {
        self.bind(Operand::atomics(name.to_string()), view)
    }

    fn bind(&mut self, operand: Operand, view: &View) -> &mut Shader {
        self.arg(format_args!("{}_first", operand.name), view.layout.offset as isize);
        self.variant.operands.push(operand);
        self.buffers.push(view.buffer);
        self
    }

    /// Completes the shader, and spreads `groups` over two dimensions.
    fn finish(&mut self, groups: usize) -> [u32; 2] {
        let down = groups.div_ceil(MOST_ACROSS).max(1);
        let across = groups.div_ceil(down);
        self.include(if self.uses_subgroups { &SUBGROUP_ENTRY } else { &ENTRY });
        self.arg("groups", groups).arg("groups_across", across);
        Operand::resolve_aliases(&mut self.variant.operands, &self.buffers);
        [across as u32, down as u32]
    }

    /// The whole module. Binding 0 is `args`, and binding `1 + i` is operand `i`, unless that shares another's.
    pub fn source(&self) -> String {
        let Variant { enables, declarations, fields, operands, .. } = &self.variant;
        let mut source: String = enables.iter().map(|extension| format!("enable {extension};\n")).collect();
        source += &format!("struct Args {{ {fields}}}\n@group(0) @binding(0) var<uniform> args: Args;\n");
        source.extend((0..operands.len()).map(|index| Operand::source(operands, index)));
        source += declarations;
        source.extend(self.files.iter().map(|file| file.text));
        source.extend(self.instances.iter().map(|(file, name)| instantiate(file.text, name)));
        unroll(source)
    }
}

/// What a plan may ask for while it enqueues its dispatches, which run one after another.
pub trait Queue {
    /// A further buffer with unspecified contents, which lasts until the plan has run.
    fn scratch_bytes(&mut self, bytes: usize) -> Result<usize>;

    /// Four zeroed `uint32`s for the verdict on index arrays of these dtypes and bounds. A plan asks at most once.
    ///
    /// For the first index out of range, a kernel writes `!array`, then the low and the high word of the index, widened to
    /// 64 bits. The last word is the kernel's own.
    fn index_report(&mut self, arrays: Vec<(DType, Bounds)>) -> Result<View>;

    fn submit(&mut self, shader: &Shader, groups: [u32; 2]) -> Result<()>;
}

impl dyn Queue + '_ {
    /// A contiguous array in a scratch buffer. A plan keeps it within [`Gpu::binding_bytes`](crate::Gpu).
    pub fn scratch(&mut self, dtype: DType, shape: &[usize]) -> Result<View> {
        let layout = Layout::contiguous(shape);
        Ok(View { buffer: self.scratch_bytes(layout.size() * dtype.size())?, dtype, layout })
    }

    /// Runs `groups` workgroups, fewer than 2³¹.
    pub fn dispatch(&mut self, shader: &mut Shader, groups: usize) -> Result<()> {
        let groups = shader.finish(groups);
        self.submit(shader, groups)
    }
}

/// A queue that only collects sources.
pub struct DryRun {
    buffers: usize,
    pub sources: Vec<String>,
}

impl DryRun {
    pub fn new(kernel: &Kernel) -> DryRun {
        let views = kernel.inputs().into_iter().chain(kernel.outputs());
        DryRun { buffers: views.map(|view| view.buffer + 1).max().unwrap_or(0), sources: Vec::new() }
    }
}

impl Queue for DryRun {
    fn scratch_bytes(&mut self, _: usize) -> Result<usize> {
        self.buffers += 1;
        Ok(self.buffers - 1)
    }

    fn index_report(&mut self, _: Vec<(DType, Bounds)>) -> Result<View> {
        (self as &mut dyn Queue).scratch(DType::U32, &[4])
    }

    fn submit(&mut self, shader: &Shader, _: [u32; 2]) -> Result<()> {
        self.sources.push(shader.source());
        Ok(())
    }
}
