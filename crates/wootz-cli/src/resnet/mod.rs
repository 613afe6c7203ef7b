//! The ResNet family of image classifiers.
//!
//! Fields have the names of `timm`'s weights. Activations are `[batch, height, width, channels]`. Nothing
//! here asks for fusion: batch norms, residual sums and relus all become epilogues of the convolutions.

mod config;

use wootz::io::Arrays;
use wootz::nn::{BatchNorm, Conv2d, Linear, load_weights, relu};
use wootz::{Array, Conv, DType, Error, Pool, Result, Tree, eval, tree};

pub use config::Config;

const BATCH_NORM_EPS: f64 = 1e-5;

#[derive(Clone)]
pub struct ResNet {
    conv1: Conv2d,
    bn1: BatchNorm,
    layer1: Vec<Block>,
    layer2: Vec<Block>,
    layer3: Vec<Block>,
    layer4: Vec<Block>,
    fc: Linear,
}
tree!(ResNet { conv1, bn1, layer1, layer2, layer3, layer4, fc });

impl ResNet {
    /// A model with random weights.
    pub fn new(config: &Config) -> Result<ResNet> {
        let (depths, bottleneck) = config.architecture.blocks();
        let mut channels = 64;
        let (conv1, bn1) = normed_conv(3, channels, 7, 2)?;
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
            bn1,
            layer1: layer(depths[0], 64, 1)?,
            layer2: layer(depths[1], 128, 2)?,
            layer3: layer(depths[2], 256, 2)?,
            layer4: layer(depths[3], 512, 2)?,
            fc: Linear::new(channels, config.num_classes, true)?,
        })
    }

    /// A model with these weights from PyTorch, in `dtype` or else in that of their first convolution.
    pub fn load(config: &Config, weights: Arrays, dtype: Option<DType>) -> Result<ResNet> {
        let mut resnet = load_weights(&ResNet::new(config)?, from_pytorch(weights)?)?;
        let dtype = dtype.unwrap_or(resnet.dtype());
        resnet = resnet.try_map(|name, weight| {
            let is_norm = name.ends_with(".scale") || name.ends_with(".shift");
            weight.astype(if is_norm { dtype.widened() } else { dtype })?.contiguous()
        })?;
        eval(&resnet)?; // so that no forward pass folds, converts or transposes a weight
        Ok(resnet)
    }

    pub fn dtype(&self) -> DType {
        self.conv1.weight.dtype()
    }

    /// Normalised images `[batch, height, width, 3]` to logits `[batch, classes]`.
    pub fn forward(&self, images: &Array) -> Result<Array> {
        let mut x = relu(&self.bn1.forward(&self.conv1.forward(images)?)?)?;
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
    bn1: BatchNorm,
    conv2: Conv2d,
    bn2: BatchNorm,
    conv3: Option<Conv2d>,
    bn3: Option<BatchNorm>,
    /// Fits the shortcut to the output, where their shapes differ.
    downsample: Option<(Conv2d, BatchNorm)>,
}
tree!(Block { conv1, bn1, conv2, bn2, conv3, bn3, downsample });

impl Block {
    fn new([inputs, width, outputs]: [usize; 3], stride: isize, bottleneck: bool) -> Result<Block> {
        let ((conv1, bn1), (conv2, bn2)) = if bottleneck {
            (normed_conv(inputs, width, 1, 1)?, normed_conv(width, width, 3, stride)?)
        } else {
            (normed_conv(inputs, width, 3, stride)?, normed_conv(width, outputs, 3, 1)?)
        };
        let (conv3, bn3) = bottleneck.then(|| normed_conv(width, outputs, 1, 1)).transpose()?.unzip();
        let reshapes = stride > 1 || inputs != outputs;
        let downsample = reshapes.then(|| normed_conv(inputs, outputs, 1, stride)).transpose()?;
        Ok(Block { conv1, bn1, conv2, bn2, conv3, bn3, downsample })
    }

    fn forward(&self, x: &Array) -> Result<Array> {
        let shortcut = match &self.downsample {
            Some((conv, bn)) => bn.forward(&conv.forward(x)?)?,
            None => x.clone(),
        };
        let mut y = self.bn1.forward(&self.conv1.forward(x)?)?;
        y = self.bn2.forward(&self.conv2.forward(&relu(&y)?)?)?;
        if let (Some(conv3), Some(bn3)) = (&self.conv3, &self.bn3) {
            y = bn3.forward(&conv3.forward(&relu(&y)?)?)?;
        }
        relu(&(y + shortcut))
    }
}

/// A square convolution, padded so that only its stride shrinks the image, and the norm that follows it.
fn normed_conv(inputs: usize, outputs: usize, taps: isize, stride: isize) -> Result<(Conv2d, BatchNorm)> {
    let settings = Conv::default().stride(stride).padding(taps / 2);
    Ok((Conv2d::new(inputs, outputs, [taps as usize; 2], false, settings)?, BatchNorm::new(outputs)?))
}

/// PyTorch's weights as the layers here keep them: filters with their channels last, and batch norms folded.
fn from_pytorch(mut weights: Arrays) -> Result<Arrays> {
    weights.retain(|name, _| !name.ends_with(".num_batches_tracked"));
    let norms: Vec<_> =
        weights.keys().filter_map(|name| name.strip_suffix(".running_var")).map(str::to_owned).collect();
    for norm in norms {
        let [weight, bias, mean, variance] = ["weight", "bias", "running_mean", "running_var"].map(|part| {
            let name = format!("{norm}.{part}");
            weights.remove(&name).ok_or_else(|| Error::invalid("load", format!("the weights lack {name:?}")))
        });
        let folded = BatchNorm::fold(&weight?, &bias?, &mean?, &variance?, BATCH_NORM_EPS)?;
        weights
            .extend(folded.named_arrays().into_iter().map(|(part, array)| (format!("{norm}.{part}"), array)));
    }
    weights.try_map(|_, weight| if weight.ndim() == 4 { weight.moveaxis(1, -1) } else { Ok(weight.clone()) })
}

#[cfg(test)]
mod tests;
