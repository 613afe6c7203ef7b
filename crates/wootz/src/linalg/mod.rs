//! Linear algebra, composed of other ops. So it runs on every device, and under every transform.

mod norm;
mod qr;
mod square_root;

pub use norm::{Order, norm};
pub use qr::qr;
pub(crate) use square_root::square_root;
