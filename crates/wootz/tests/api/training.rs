//! Layers, optimizers and checkpoints, as a training loop uses them.

use wootz::nn::{BatchNorm, GroupNorm, Linear, MultiHeadAttention, losses};
use wootz::optim::{AdamW, Checkpoint, Optimizer, Rule, Schedule, Sgd};
use wootz::{
    Array, AttentionOptions, DType, Result, Tree, compile, eval, explain, grad, ones, random, value_and_grad,
};

fn noise(shape: &[usize], seed: u64) -> Result<Array> {
    random::normal(0, 1, shape, DType::F32, Some(&random::key(seed)?))
}

fn values(tree: &impl Tree) -> Result<Vec<Vec<f64>>> {
    tree.arrays().iter().map(|array| array.astype(DType::F64)?.to_vec()).collect()
}

#[track_caller]
fn assert_close(found: &Array, wanted: &Array) {
    let is_close = found.allclose(wanted, 1e-5, 1e-5, false).and_then(|close| close.item::<bool>());
    assert!(found.shape() == wanted.shape() && is_close.unwrap(), "{found}\nis not\n{wanted}");
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, words: &str) {
    let message = result.err().expect("an error").to_string();
    assert!(message.contains(words), "{message}");
}

/// Where three steps at a rate of 0.1 take `[1, -2]` on the loss `Σ w⁴ / 4`.
fn three_steps(rule: impl Rule, max_gradient_norm: Option<f64>) -> Result<Array> {
    let mut w = Array::from_slice(&[1.0f32, -2.0], &[2])?;
    let mut optimizer = Optimizer::new(&w, rule, 0.1)?;
    optimizer.max_gradient_norm = max_gradient_norm;
    for _ in 0..3 {
        optimizer.minimize(&mut w, |w| w.pow(4)?.sum(..)?.div(4))?;
    }
    assert_eq!(optimizer.steps()?, 3);
    Ok(w)
}

#[test]
fn optimizers_step_as_pytorchs_do() -> Result<()> {
    let (momentum, decayed) =
        (Sgd { momentum: 0.9, ..Sgd::default() }, AdamW { weight_decay: 0.5, ..AdamW::default() });
    for (found, wanted) in [
        (three_steps(Sgd::default(), None)?, [0.770519, -0.918816]),
        (three_steps(momentum, None)?, [0.550442, 0.499219]),
        (three_steps(Sgd { nesterov: true, weight_decay: 0.1, ..momentum }, None)?, [0.415301, 0.847803]),
        (three_steps(momentum, Some(5.0))?, [0.624005, 0.027646]),
        (three_steps(decayed, None)?, [0.586153, -1.436755]),
        (three_steps(AdamW { decay_vectors: false, ..decayed }, None)?, [0.707513, -1.702579]),
        (three_steps(AdamW { betas: [0.0, 0.5], eps: 0.1, ..decayed }, None)?, [0.647367, -1.465627]),
    ] {
        assert_close(&found, &Array::from_slice::<f32>(&wanted, &[2])?);
    }
    assert_refused(three_steps(AdamW { betas: [0.9, 1.0], ..decayed }, None), "betas");
    assert_refused(three_steps(Sgd { nesterov: true, ..Sgd::default() }, None), "nesterov");
    assert_refused(three_steps(momentum, Some(f64::NAN)), "limit");
    Ok(())
}

fn new_run(outputs: usize) -> Result<(Linear, Optimizer<AdamW>)> {
    let model = Linear { weight: noise(&[outputs, 64], 1)?, bias: Some(noise(&[outputs], 2)?) };
    let optimizer = Optimizer::new(&model, AdamW::default(), Schedule::cosine(0.1, 2, 6, 0.0)?)?;
    Ok((model, optimizer))
}

fn loss(model: &Linear) -> Result<Array> {
    model.forward(&noise(&[4, 64], 3)?.astype(model.weight.dtype())?)?.square()?.mean(..)
}

#[test]
fn an_update_is_one_kernel_in_place_and_the_same_at_every_step() -> Result<()> {
    let mut model = noise(&[32, 64], 0)?.astype(DType::BF16)?;
    let mut optimizer = Optimizer::new(&model, AdamW::default(), Schedule::cosine(0.1, 2, 6, 0.0)?)?;
    let mut reports = Vec::new();
    for step in 0..5 {
        let gradient = noise(&[32, 64], step)?.astype(DType::BF16)?;
        eval(&(gradient.clone(), model.clone(), optimizer.clone()))?;
        optimizer.update(&mut model, gradient)?;
        let report = explain(&(model.clone(), optimizer.clone()))?;
        let large: Vec<_> = report.kernels.iter().filter(|kernel| kernel.bytes > 1000).collect();
        assert!(matches!(large[..], [only] if only.in_place), "{report}");
        reports.push(report.to_string());
    }
    assert_eq!(reports[1], reports[4]);
    assert_eq!((model.dtype(), optimizer.arrays()[1].dtype()), (DType::BF16, DType::F32));
    Ok(())
}

#[test]
fn a_compiled_step_follows_the_schedule() -> Result<()> {
    let step = compile(|run: &(Linear, Optimizer<AdamW>)| {
        let (mut model, mut optimizer) = run.clone();
        optimizer.update(&mut model, grad(loss)(&run.0)?)?;
        Ok((model, optimizer))
    });
    let (mut compiled, (mut model, mut optimizer)) = (new_run(3)?, new_run(3)?);
    for _ in 0..5 {
        compiled = step(&compiled)?;
        eval(&compiled)?;
        optimizer.minimize(&mut model, loss)?;
    }
    assert_eq!(values(&compiled)?, values(&(model, optimizer))?);
    Ok(())
}

#[test]
fn a_step_that_fails_changes_nothing() -> Result<()> {
    let (mut model, mut optimizer) = new_run(3)?;
    let before = values(&(model.clone(), optimizer.clone()))?;
    let (x, labels) = (noise(&[1, 64], 0)?, Array::from_slice(&[3], &[1])?);
    let out_of_range = |model: &Linear| losses::cross_entropy(&model.forward(&x)?, &labels);
    assert_refused(optimizer.minimize(&mut model, out_of_range), "index 3");
    assert_refused(optimizer.update(&mut model, new_run(1)?.0), "\"weight\" has shape (3, 64)");
    let unbiased = Linear { bias: None, ..model.clone() };
    assert_refused(optimizer.update(&mut model, unbiased.clone()), "\"bias\" has no gradient");
    assert_refused(optimizer.update(&mut unbiased.clone(), unbiased), "made for 2 parameters");
    assert_eq!(values(&(model, optimizer))?, before);
    Ok(())
}

#[test]
fn statistics_follow_the_batch_and_frozen_parameters_stay() -> Result<()> {
    let (norm, x) = (BatchNorm::new(3, 0.0)?, noise(&[4, 5, 3], 0)? * 2.0 + 1.0);
    let mut optimizer = Optimizer::new(&norm, Sgd { weight_decay: 1.0, ..Sgd::default() }, 0.5)?;
    optimizer.freeze(|name| name == "bias");
    let (((_, y), mut norm), gradients) = value_and_grad(|norm: &BatchNorm| {
        let mut norm = norm.clone();
        let y = norm.train(&x)?;
        Ok(((y.sum(..)?, y), norm))
    })(&norm)?;
    optimizer.update(&mut norm, gradients)?;
    assert_close(&y, &((&x - x.mean([0, 1])?) / x.std([0, 1], 0.0)?));
    assert_close(&norm.running_mean, &(x.mean([0, 1])? * 0.1));
    assert_close(&norm.running_var, &(x.var([0, 1], 1.0)? * 0.1 + 0.9));
    assert_close(&norm.forward(&x)?, &((&x - &norm.running_mean) / norm.running_var.sqrt()? * 0.5));
    assert_refused(norm.train(&noise(&[1, 3], 0)?), "several values");
    assert_refused(norm.forward(&noise(&[4, 1], 0)?), "(batch, .., 3)");
    assert_refused(GroupNorm::new(2, 3, 0.0)?.forward(&x), "do not make 2 groups");
    Ok(())
}

#[test]
fn each_head_attends_with_its_own_features() -> Result<()> {
    let (layer, x, source) =
        (MultiHeadAttention::new(8, 2, true)?, noise(&[2, 3, 8], 0)?, noise(&[2, 5, 8], 1)?);
    let (q, k, v) =
        (layer.query_proj.forward(&x)?, layer.key_proj.forward(&source)?, layer.value_proj.forward(&source)?);
    let head = |start: usize| {
        let own = |all: &Array| all.narrow(2, start..start + 4);
        (own(&q)?.matmul(&own(&k)?.mt()?)? * 0.5).softmax(-1)?.matmul(&own(&v)?)
    };
    let wanted = layer.out_proj.forward(&wootz::concatenate(&[head(0)?, head(4)?], 2)?)?;
    assert_close(&layer.forward(&x, &source, &AttentionOptions::default())?, &wanted);
    assert_refused(MultiHeadAttention::new(8, 3, true), "does not make 3 heads");
    Ok(())
}

#[test]
fn binary_cross_entropy_holds_at_zero_and_far_from_it() -> Result<()> {
    let (logits, targets) = (Array::from_slice(&[0.0f32, -200.0], &[2])?, ones(&[2], DType::F32)?);
    let (loss, slope) = value_and_grad(|x: &Array| losses::binary_cross_entropy(x, &targets))(&logits)?;
    assert_close(&loss, &wootz::scalar((2f64.ln() + 200.0) / 2.0)?);
    assert_close(&slope, &Array::from_slice(&[-0.25f32, -0.5], &[2])?);
    assert_refused(losses::mse(&logits.expand_dims(1)?, &targets), "differ in shape");
    Ok(())
}

#[test]
fn a_checkpoint_that_does_not_fit_is_refused_whole() -> Result<()> {
    let folder = tempfile::tempdir().unwrap();
    let checkpoint = Checkpoint::new(folder.path().join("run")).about("data", "digits");
    let (mut model, mut optimizer) = new_run(3)?;
    assert!(!checkpoint.resume(&mut model, &mut optimizer)?);
    optimizer.minimize(&mut model, loss)?;
    checkpoint.save(&model, &optimizer)?;

    let (mut fresh, mut unused) = new_run(3)?;
    let mut half = fresh.try_map(|_, array| array.astype(DType::BF16))?;
    let mut other_rule = Optimizer::new(&fresh, Sgd::default(), 0.1)?;
    assert_refused(checkpoint.resume(&mut new_run(4)?.0, &mut unused), "\"model.weight\" has shape (3, 64)");
    assert_refused(checkpoint.resume(&mut half, &mut unused), "\"model.weight\" is float32");
    assert_refused(checkpoint.resume(&mut fresh, &mut other_rule), "no place for \"optimizer.bias.m\"");
    let of_faces = checkpoint.clone().about("data", "faces");
    assert_refused(of_faces.resume(&mut fresh, &mut unused), "data digits, not faces");
    assert_eq!(values(&(fresh.clone(), unused.clone()))?, values(&new_run(3)?)?);

    assert!(checkpoint.resume(&mut fresh, &mut unused)?);
    assert_eq!(values(&(fresh, unused))?, values(&(model, optimizer))?);
    Ok(())
}

/// The test runs itself again, under a limit on file sizes at which the system kills it.
#[cfg(unix)]
#[test]
fn a_process_killed_while_saving_leaves_the_earlier_checkpoint() -> Result<()> {
    use std::os::unix::process::ExitStatusExt;
    use std::{env, fs, process::Command};

    const TARGET: &str = "WOOTZ_TEST_CHECKPOINT";
    let (mut model, mut optimizer) = new_run(256)?;
    if let Some(path) = env::var_os(TARGET) {
        optimizer.minimize(&mut model, loss)?;
        // SAFETY: the default action is no handler, so no code of ours runs on the signal.
        unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_DFL) };
        return Checkpoint::new(path).save(&model, &optimizer);
    }
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("run");
    Checkpoint::new(&path).save(&model, &optimizer)?;
    let before = fs::read(&path).unwrap();
    let child = Command::new("sh")
        .args(["-c", r#"ulimit -c 0 && ulimit -f 100 && exec "$0" killed_while_saving"#])
        .arg(env::current_exe().unwrap())
        .env(TARGET, &path)
        .output()
        .unwrap();
    assert_eq!(child.status.signal(), Some(libc::SIGXFSZ), "{child:?}");
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 2, "it died with a new file half written");
    assert!(fs::read(&path).unwrap() == before);
    Ok(())
}

#[test]
fn the_gradients_of_slices_are_joined_where_they_do_not_meet() -> Result<()> {
    let x = noise(&[2, 8], 0)?;
    x.eval()?;
    let slopes = |runs: &[(isize, std::ops::Range<usize>)]| {
        let parts = |x: &Array| {
            runs.iter()
                .map(|(axis, run)| x.narrow(*axis, run.clone())?.square()?.sum(..))
                .collect::<Result<Vec<_>>>()
        };
        grad(|x: &Array| wootz::stack(&parts(x)?, 0)?.sum(..))(&x)
    };
    let report = explain(&slopes(&[(1, 5..8), (1, 0..2), (1, 2..5)])?)?;
    assert!(!report.to_string().contains("(2, 8)"), "no kernel passes over the whole: {report}");

    let uses = Array::from_slice(&[0, 1, 2, 2, 1, 0, 1, 0, 1, 2, 3, 3, 2, 1, 2, 1], &[2, 8])?;
    assert_close(&slopes(&[(1, 1..4), (1, 6..7), (1, 2..5), (0, 1..2), (1, 3..3)])?, &(&x * uses * 2));
    Ok(())
}

#[test]
fn a_dense_layers_gradient_lies_in_memory_as_its_weight_does() -> Result<()> {
    let (model, x) = (new_run(3)?.0, noise(&[2, 5, 64], 0)?);
    let slope = grad(|model: &Linear| model.forward(&x)?.sum(..))(&model)?.weight;
    assert_eq!(slope.host_view()?.strides(), [64, 1]);
    assert_close(&slope, &x.sum([0, 1])?.broadcast_to(&[3, 64])?);
    Ok(())
}
