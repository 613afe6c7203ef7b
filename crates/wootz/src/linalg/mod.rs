//! Linear algebra, composed of other ops. So it runs on every device, and under every transform.

mod norm;
mod qr;

pub use norm::{Order, norm};
pub use qr::qr;
