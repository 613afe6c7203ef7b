use serde_json::json;
use wootz::explain;

use super::*;

/// Max pooling fills a border, copies into it and reduces. The mean sums and divides.
const POOLING_KERNELS: usize = 5;

/// Weights of the right shapes, named and laid out as PyTorch's are.
fn pytorch_weights(config: &Config) -> Result<Arrays> {
    let mut weights = Arrays::new();
    for (name, array) in ResNet::new(config)?.named_arrays() {
        let ones = array.ones_like()?;
        match name.rsplit_once('.').unwrap() {
            (conv, "bias") if conv != "fc" => {
                let parts = ["weight", "bias", "running_mean", "running_var"];
                weights.extend(parts.map(|part| (format!("{}.{part}", norm_after(conv)), ones.clone())))
            }
            _ => weights.extend([(name, if ones.ndim() == 4 { ones.moveaxis(-1, 1)? } else { ones })]),
        }
    }
    Ok(weights)
}

#[test]
fn each_convolution_is_one_kernel_and_weights_cost_none() -> Result<()> {
    for (architecture, convolutions) in [("resnet18", 20), ("resnet50", 53)] {
        let preprocessing = json!({
            "input_size": [3, 224, 224], "interpolation": "bicubic", "crop_pct": 1,
            "mean": [0, 0, 0], "std": [1, 1, 1],
        });
        let config =
            json!({"architecture": architecture, "num_classes": 10, "pretrained_cfg": preprocessing});
        let config = Config::parse(&config).unwrap();
        for (dtype, batch) in [(DType::F32, 1), (DType::BF16, 3)] {
            let resnet = ResNet::load(&config, pytorch_weights(&config)?, Some(dtype))?;
            let images = wootz::zeros(&[batch, 224, 224, 3], dtype)?;
            images.eval()?;
            let report = explain(&resnet.forward(&images)?)?;
            let products = report.kernels.iter().filter(|kernel| matches!(kernel.kind, "conv" | "matmul"));
            assert_eq!(products.count(), convolutions + 1, "{report}");
            assert_eq!(report.kernels.len(), convolutions + 1 + POOLING_KERNELS, "{report}");
        }
    }
    Ok(())
}
