//! The options that say where a model runs, and in what precision.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use wootz::{DType, Device, Result};

#[derive(clap::Args)]
pub struct Compute {
    /// cpu, cuda or wgpu, with an optional :N [default: WOOTZ_DEVICE, else a GPU, else the CPU]
    #[arg(long)]
    device: Option<Device>,
    /// The precision to compute in [default: that of the weights]
    #[arg(long, value_parser = PossibleValuesParser::new(["float32", "bfloat16", "float16"])
        .try_map(|name| name.parse::<DType>()))]
    pub dtype: Option<DType>,
}

impl Compute {
    pub fn choose_device(&self) -> Result<()> {
        self.device.map_or(Ok(()), Device::make_default)
    }
}
