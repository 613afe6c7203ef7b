//! The ResNet family of image classifiers.
//!
//! Fields have the names of `timm`'s weights. Activations are `[batch, height, width, channels]`. Each batch norm
//! is folded into the convolution before it. Nothing here asks for fusion: biases, residual sums and relus all
//! become epilogues of the convolutions.

mod config;

use wootz::io::Arrays;
use wootz::nn::{Conv2d, FoldedBatchNorm, Linear, load_weights, relu};
use wootz::{Array, Conv, DType, Error, Pool, Result, Tree, eval, tree};

pub use config::Config;

const BATCH_NORM_EPS: f64 = 1e-5;

#[derive(Clone)]
pub struct ResNet {
    conv1: Conv2d,
    layer1: Vec<Block>,
    layer2: Vec<Block>,
    layer3: Vec<Block>,
    layer4: Vec<Block>,
    fc: Linear,
}
tree!(ResNet { conv1, layer1, layer2, layer3, layer4, fc });

impl ResNet {
    /// A model with random weights.
    pub fn new(config: &Config) -> Result<ResNet> {
        let (depths, bottleneck) = config.architecture.blocks();
        let mut channels = 64;
        let conv1 = square_conv(3, channels, 7, 2)?;
        let mut layer = |depth: usize, width: usize, stride: isize| -> Result<Vec<Block>> {
            let blocks = (0..depth).map(|index| {
                let stride = if index == 0 { stride } else { 1 };
                let outputs = if bottleneck { 4 * width } else { width };
                let inputs = std::mem::replace(&mut channels, outputs);
                Block::new([inputs, width, outputs], stride, bottleneck)
            });
            blocks.collect()
        };
        Ok(ResNet {
            conv1,
            layer1: layer(depths[0], 64, 1)?,
            layer2: layer(depths[1], 128, 2)?,
            layer3: layer(depths[2], 256, 2)?,
            layer4: layer(depths[3], 512, 2)?,
            fc: Linear::new(channels, config.num_classes, true)?,
        })
    }

    /// A model with these weights from PyTorch, in `dtype` or else in that of their first convolution.
    pub fn load(config: &Config, weights: Arrays, dtype: Option<DType>) -> Result<ResNet> {
        let dtype = dtype.or(weights.get("conv1.weight").map(Array::dtype)).unwrap_or(DType::F32);
        let resnet = load_weights(&ResNet::new(config)?, from_pytorch(weights)?)?;
        let resnet = resnet.try_map(|_, weight| weight.astype(dtype)?.contiguous())?;
        eval(&resnet)?; // so that no forward pass folds, converts or transposes a weight
        Ok(resnet)
    }

    pub fn dtype(&self) -> DType {
        self.conv1.weight.dtype()
    }

    /// Normalised images `[batch, height, width, 3]` to logits `[batch, classes]`.
    pub fn forward(&self, images: &Array) -> Result<Array> {
        let mut x = relu(&self.conv1.forward(images)?)?;
        x = x.max_pool(&Pool::new(3).stride(2).padding(1))?;
        for block in [&self.layer1, &self.layer2, &self.layer3, &self.layer4].into_iter().flatten() {
            x = block.forward(&x)?;
        }
        self.fc.forward(&x.mean([1, 2])?)?.astype(DType::F32)
    }
}

/// Two 3×3 convolutions, or a bottleneck of 1×1, 3×3 and 1×1, with a shortcut around them.
#[derive(Clone)]
struct Block {
    conv1: Conv2d,
    conv2: Conv2d,
    conv3: Option<Conv2d>,
    /// Fits the shortcut to the output, where their shapes differ.
    downsample: Option<[Conv2d; 1]>,
}
tree!(Block { conv1, conv2, conv3, downsample });

impl Block {
    fn new([inputs, width, outputs]: [usize; 3], stride: isize, bottleneck: bool) -> Result<Block> {
        let (conv1, conv2) = if bottleneck {
            (square_conv(inputs, width, 1, 1)?, square_conv(width, width, 3, stride)?)
        } else {
            (square_conv(inputs, width, 3, stride)?, square_conv(width, outputs, 3, 1)?)
        };
        let conv3 = bottleneck.then(|| square_conv(width, outputs, 1, 1)).transpose()?;
        let reshapes = stride > 1 || inputs != outputs;
        let downsample = reshapes.then(|| square_conv(inputs, outputs, 1, stride)).transpose()?;
        Ok(Block { conv1, conv2, conv3, downsample: downsample.map(|conv| [conv]) })
    }

    fn forward(&self, x: &Array) -> Result<Array> {
        let shortcut = match &self.downsample {
            Some([conv]) => conv.forward(x)?,
            None => x.clone(),
        };
        let mut y = self.conv2.forward(&relu(&self.conv1.forward(x)?)?)?;
        if let Some(conv3) = &self.conv3 {
            y = conv3.forward(&relu(&y)?)?;
        }
        relu(&(y + shortcut))
    }
}

/// A square convolution with a bias, padded so that only its stride shrinks the image.
fn square_conv(inputs: usize, outputs: usize, taps: isize, stride: isize) -> Result<Conv2d> {
    Conv2d::new(inputs, outputs, [taps as usize; 2], true, Conv::default().stride(stride).padding(taps / 2))
}

/// The name of the batch norm that follows a convolution.
fn norm_after(conv: &str) -> String {
    conv.replace("conv", "bn").replace("downsample.0", "downsample.1")
}

/// PyTorch's weights as the layers here keep them. Filters have their channels last and are multiplied by their
/// norm's scale, in `float32` at least, and its shift is their bias.
fn from_pytorch(mut weights: Arrays) -> Result<Arrays> {
    weights.retain(|name, _| !name.ends_with(".num_batches_tracked"));
    let filters = weights.iter().filter(|(_, weight)| weight.ndim() == 4 && weight.dtype().is_float());
    let convs: Vec<_> =
        filters.filter_map(|(name, _)| name.strip_suffix(".weight")).map(str::to_owned).collect();
    for conv in convs {
        let mut take = |layer: &str, part: &str| {
            let name = format!("{layer}.{part}");
            weights.remove(&name).ok_or_else(|| Error::invalid("load", format!("the weights lack {name:?}")))
        };
        let filters = take(&conv, "weight")?.moveaxis(1, -1)?;
        let [weight, bias, mean, variance] =
            ["weight", "bias", "running_mean", "running_var"].map(|part| take(&norm_after(&conv), part));
        let FoldedBatchNorm { scale, shift } =
            FoldedBatchNorm::fold(&weight?, &bias?, &mean?, &variance?, BATCH_NORM_EPS)?;
        let scaled = filters.mul(scale.reshape(&[scale.size(), 1, 1, 1])?)?;
        weights.extend([(format!("{conv}.weight"), scaled), (format!("{conv}.bias"), shift)]);
    }
    Ok(weights)
}

#[cfg(test)]
mod tests;
