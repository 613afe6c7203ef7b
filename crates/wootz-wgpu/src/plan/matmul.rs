//! To be written.

impl super::Job for wootz_kernel::Matmul {
    type Plan = u8;
    fn plans(&self, _: &crate::Gpu) -> Vec<u8> {
        todo!()
    }
    fn enqueue(&self, _: &u8, _: &crate::Gpu, _: &mut dyn crate::shader::Queue) -> wootz_kernel::Result<()> {
        todo!()
    }
}
