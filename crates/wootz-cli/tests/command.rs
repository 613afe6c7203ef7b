//! The command, run on a tiny model whose answer is known. `tests/test_generate.py` checks the arithmetic.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde_json::{Map, Value, json};
use tempfile::TempDir;
use wootz::{Array, DType, eye, io, ones, random, zeros};

/// A token for each byte, and this one.
const END: usize = 256;
const WIDTH: usize = END + 1;
/// What the model says after `>`. No byte occurs twice, so each can name the next.
const ANSWER: &str = "né 🙂!";
const TEMPLATE: &str = "{% for m in messages %}{{ m.content.strip() + eos_token }}{% endfor %}>";

struct Model(TempDir);

impl Model {
    fn new() -> Model {
        let model = Model(tempfile::tempdir().unwrap());
        let config = json!({
            "model_type": "llama", "vocab_size": WIDTH, "hidden_size": WIDTH, "intermediate_size": 4,
            "num_hidden_layers": 1, "num_attention_heads": 1, "head_dim": 4, "eos_token_id": END,
            "max_position_embeddings": 100_000,
        });
        model.write("config.json", config);
        model.write("tokenizer.json", byte_tokenizer());
        model.write(
            "tokenizer_config.json",
            json!({"chat_template": TEMPLATE, "eos_token": {"content": "<end>"}}),
        );
        io::save(model.path("model.safetensors"), weights().unwrap()).unwrap();
        model
    }

    fn path(&self, file: &str) -> PathBuf {
        self.0.path().join(file)
    }

    fn write(&self, file: &str, contents: impl ToString) {
        fs::write(self.path(file), contents.to_string()).unwrap();
    }

    fn configured(self, changes: Value) -> Model {
        let mut config: Map<_, _> =
            serde_json::from_slice(&fs::read(self.path("config.json")).unwrap()).unwrap();
        config.extend(changes.as_object().unwrap().clone());
        self.write("config.json", Value::from(config));
        self
    }

    fn generate(&self, arguments: &[&str]) -> Command {
        let mut command = wootz(&["generate", "--model"]);
        command.arg(self.0.path()).args(arguments);
        command
    }
}

/// The layer adds nothing to a one-hot embedding, so the head alone maps each token to the next.
fn weights() -> wootz::Result<io::Arrays> {
    let chain: Vec<_> = format!(">{ANSWER}").bytes().map(usize::from).chain([END]).collect();
    let mut head = vec![0f32; WIDTH * WIDTH];
    chain.windows(2).for_each(|pair| head[pair[1] * WIDTH + pair[0]] = 1.0);
    let mut weights = io::Arrays::from([
        ("lm_head.weight".into(), Array::from_slice(&head, &[WIDTH, WIDTH])?),
        ("model.embed_tokens.weight".into(), eye(WIDTH, WIDTH, 0, DType::BF16)?),
        ("model.norm.weight".into(), ones(&[WIDTH], DType::F32)?),
    ]);
    let inward = ["self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj", "mlp.gate_proj", "mlp.up_proj"];
    for (names, weight) in [
        (&inward[..], random::normal(0, 0.1, &[4, WIDTH], DType::F32, None)?),
        (&["self_attn.o_proj", "mlp.down_proj"], zeros(&[WIDTH, 4], DType::F32)?),
        (&["input_layernorm", "post_attention_layernorm"], ones(&[WIDTH], DType::F32)?),
    ] {
        weights.extend(names.iter().map(|name| (format!("model.layers.0.{name}.weight"), weight.clone())));
    }
    Ok(weights)
}

fn byte_tokenizer() -> Value {
    // A byte-level vocabulary spells the bytes that do not print with the characters from U+0100 on.
    let mut stand_ins = '\u{100}'..;
    let mut spell = |byte: u8| match byte {
        33..=126 | 161..=172 | 174.. => char::from(byte),
        _ => stand_ins.next().unwrap(),
    };
    let vocab: Map<_, _> = (0..=255).map(|byte| (spell(byte).to_string(), byte.into())).collect();
    let byte_level =
        json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": true, "use_regex": true});
    let end = json!({
        "id": END, "content": "<end>", "special": true,
        "single_word": false, "lstrip": false, "rstrip": false, "normalized": false,
    });
    json!({
        "version": "1.0", "added_tokens": [end], "pre_tokenizer": byte_level, "decoder": byte_level,
        "model": {"type": "BPE", "vocab": vocab, "merges": []},
    })
}

fn wootz(arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_wootz"));
    command.args(arguments);
    command
}

/// Runs a command that must succeed, print the line `answer`, and say `note` on stderr.
#[track_caller]
fn assert_says(mut command: Command, answer: &str, note: &str) {
    let output = command.output().unwrap();
    let notes = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && notes.contains(note), "{notes}");
    assert_eq!(String::from_utf8(output.stdout).unwrap(), format!("{answer}\n"));
}

#[track_caller]
fn assert_refused(mut command: Command, cause: &str) {
    let output = command.output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert!(matches!(output.status.code(), Some(1 | 2)) && message.contains(cause), "{message}");
    assert!(output.stdout.is_empty());
}

#[test]
fn devices_lists_the_cpu_and_one_default() {
    let listing = String::from_utf8(wootz(&["devices"]).output().unwrap().stdout).unwrap();
    assert!(listing.starts_with("cpu ") && listing.matches("(default)").count() == 1, "{listing}");
    let absent = wootz(&["devices"]).env("WOOTZ_DEVICE", "wgpu:200").output().unwrap();
    assert!(!absent.status.success() && String::from_utf8_lossy(&absent.stderr).contains("no such device"));
}

#[test]
fn bench_checks_every_family_and_rates_it_against_its_closest_ceiling() {
    let output = wootz(&["bench", "--device=cpu", "--size=128", "--memory=1", "--json"]).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let [ceilings, rows] = ["ceilings", "families"].map(|key| report[key].as_array().unwrap());
    let number = |of: &Value, key: &str| of[key].as_f64().unwrap();
    for row in rows {
        let share = |work: &str, name: &Value| {
            let ceiling = ceilings.iter().find(|ceiling| ceiling["name"] == *name).unwrap();
            number(row, work) / number(row, "seconds") / number(ceiling, "per_second")
        };
        let closest = share("bytes", &json!("memory")).max(share("operations", &row["dtype"]));
        assert!((number(row, "share") / closest - 1.0).abs() < 1e-9, "{row}");
    }
    // Only the blocks that are on count: here a quarter of 512 × 256 weights, beside two vectors and the mask.
    let masked = rows.iter().find(|row| row["family"] == "masked_gemv").unwrap();
    assert_eq!(
        [&masked["operations"], &masked["bytes"]],
        [2 * 128 * 256, 4 * (128 * 256 + 512 + 256) + 8 * 4]
    );
    assert_eq!(rows.len(), 19);
}

#[test]
fn bench_runs_the_families_that_are_named_at_a_size_that_fits_the_memory() {
    let output = wootz(&["bench", "gather", "--memory=2"]).output().unwrap();
    let table = String::from_utf8(output.stdout).unwrap();
    assert!(table.contains("128 of 256 rows") && !table.contains("gemm"), "{table}");
    assert_refused(wootz(&["bench", "gem"]), "gemm_half");
    assert_refused(wootz(&["bench", "--size=100"]), "128");
    assert_refused(wootz(&["bench", "--device=cuda:200"]), "no such device");
}

#[test]
fn the_answer_comes_in_whole_characters_and_stops_at_a_limit() {
    let model = Model::new();
    assert_says(model.generate(&["hi"]), ANSWER, "bfloat16 on");
    assert_says(model.generate(&["hi", "--dtype", "float16", "--device", "cpu"]), ANSWER, "float16 on cpu");
    assert_says(model.generate(&["hi", "--max-tokens", "6"]), "né ", "--max-tokens");
    assert_says(model.generate(&["--tokens", "62", "--max-tokens", "2"]), "110,195", "decode: 1 tokens");

    model.write("generation_config.json", json!({"eos_token_id": [7, b' ']}));
    assert_says(model.generate(&["hi"]), "né", "tokens/s");
    let short = Model::new().configured(json!({"max_position_embeddings": 6}));
    assert_says(short.generate(&["hi"]), "né", "context length");
}

#[test]
fn the_template_is_applied_and_the_prompt_stays_text() {
    let model = Model::new();
    assert_says(model.generate(&[" {{ 1 }} "]), ANSWER, "prompt: 9 tokens");
    assert_says(model.generate(&["hi", "--system", "{%"]), ANSWER, "prompt: 7 tokens");
    assert_says(model.generate(&["a né", "--raw"]), " 🙂!", "prompt: 5 tokens");

    model.write("chat_template.jinja", "{% if true %}\r\n{{ strftime_now('%Y') }}\r\n  {% endif %}>\r\n");
    assert_says(model.generate(&["hi"]), ANSWER, "prompt: 6 tokens");
    model.write("chat_template.jinja", "{{ raise_exception('no system role') }}");
    assert_refused(model.generate(&["hi"]), "no system role");
}

#[test]
fn a_seed_repeats_a_sample() {
    let model = Model::new();
    let sample = |seed| {
        let arguments =
            ["--tokens", "1", "--temperature", "9", "--max-tokens", "12", "--ignore-eos", "--seed", seed];
        model.generate(&arguments).output().unwrap().stdout
    };
    assert_eq!(sample("1"), sample("1"));
    assert_ne!(sample("1"), sample("2"));
    assert_says(model.generate(&["hi", "--temperature", "9", "--top-p", "0.001"]), ANSWER, "");
}

#[test]
fn random_weights_need_only_the_config() {
    let model = Model::new();
    fs::remove_file(model.path("model.safetensors")).unwrap();
    let output = model
        .generate(&["--random-weights", "--tokens", "1", "--max-tokens", "3", "--ignore-eos"])
        .output()
        .unwrap();
    assert!(output.status.success() && output.stdout.split(|&byte| byte == b',').count() == 3, "{output:?}");
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    let model = Model::new();
    let mut command = model.generate(&["--tokens", "1", "--max-tokens", "99999", "--ignore-eos"]);
    command.env("WOOTZ_DEVICE", "cpu"); // Mesa may write to stderr while GPUs are looked for
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
fn what_would_run_wrongly_is_refused_by_name() {
    for (changes, cause) in [
        (json!({"model_type": "gpt2"}), "gpt2"),
        (json!({"model_type": "mistral", "sliding_window": 3}), "sliding window of 3"),
        (json!({"max_position_embeddings": 3}), "context length of 3"),
        (json!({"rope_scaling": {"type": "yarn", "factor": 4}}), "yarn"),
        (json!({"rope_parameters": {"rope_type": "dynamic"}}), "dynamic"),
        (json!({"partial_rotary_factor": 0.5}), "partial_rotary_factor"),
        (json!({"rope_theta": 0}), "NaN"),
        (json!({"quantization_config": {}}), "quantization_config"),
        (json!({"quantization": {"bits": 7}}), "not 7"),
        (json!({"quantization": {"lm_head": {"mode": "fp6"}}}), "lm_head"),
        (json!({"hidden_act": "mish"}), "mish"),
        (json!({"hidden_size": -1}), "hidden_size"),
        (json!({"num_attention_heads": 0}), "num_attention_heads is 0"),
        (json!({"num_hidden_layers": 1u64 << 40}), "num_hidden_layers"),
        (json!({"mlp_bias": true}), "lack \"model.layers.0.mlp.gate_proj.bias\""),
        (json!({"intermediate_size": 5}), "gate_proj.weight\" has shape (4, 257)"),
    ] {
        assert_refused(Model::new().configured(changes).generate(&["hi"]), cause);
    }
}

#[test]
fn no_number_in_the_config_causes_a_panic() {
    let names = "vocab_size hidden_size intermediate_size num_hidden_layers num_attention_heads num_key_value_heads \
        head_dim max_position_embeddings rms_norm_eps rope_theta eos_token_id";
    let model = Model::new();
    let config: Value = serde_json::from_slice(&fs::read(model.path("config.json")).unwrap()).unwrap();
    for name in names.split(' ') {
        for number in [0, (1 << 31) - 2, u64::MAX] {
            let mut changed = config.clone();
            changed[name] = number.into();
            model.write("config.json", changed);
            let output =
                model.generate(&["--tokens", "62", "--max-tokens", "1", "--device", "cpu"]).output().unwrap();
            assert!(matches!(output.status.code(), Some(0 | 1)), "{name} {number}: {output:?}");
        }
    }
}

#[test]
fn a_file_that_is_nested_or_loops_without_end_is_refused() {
    let (nested, loops) =
        ("[".repeat(100_000), "{% for _ in range(9999) %}".repeat(3) + &"{% endfor %}".repeat(3));
    for (file, text, cause) in [
        ("config.json", &nested[..], "config.json"),
        ("tokenizer.json", &format!("{{\"model\": {nested}"), "tokenizer.json"),
        ("tokenizer_config.json", &nested, "tokenizer_config.json"),
        ("chat_template.jinja", &format!("{{{{ {nested}"), "template failed"),
        ("chat_template.jinja", "{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "template failed"),
        ("chat_template.jinja", "{{ 'a' * 10 ** 15 }}", "template failed"),
        ("chat_template.jinja", &loops, "template failed"),
    ] {
        let model = Model::new();
        model.write(file, text);
        assert_refused(model.generate(&["hi"]), cause);
    }
}

#[test]
fn bad_arguments_and_files_are_refused() {
    let model = Model::new();
    assert_refused(model.generate(&["--tokens", "1,257"]), "token 257");
    assert_refused(model.generate(&["hi", "--bits", "7"]), "not 7");
    assert_refused(model.generate(&["hi", "--bits", "4"]), "multiples of 64");
    assert_refused(
        Model::new().configured(json!({"quantization": {}})).generate(&["hi", "--bits", "4"]),
        "already",
    );
    assert_refused(model.generate(&["", "--raw"]), "no tokens");
    assert_refused(model.generate(&["hi", "--temperature", "-1"]), "0 or more");
    assert_refused(model.generate(&["hi", "--device", "cuda:200"]), "no such device");
    assert_refused(wootz(&["generate", "hi", "--model", "./absent"]), "neither a folder");

    model.write("model.safetensors", "cut");
    assert_refused(model.generate(&["hi"]), "model.safetensors: truncated");
    fs::remove_file(model.path("model.safetensors")).unwrap();
    model.write("model.safetensors.index.json", json!({"weight_map": {"w": "../w.safetensors"}}));
    assert_refused(model.generate(&["hi"]), "not a file name");
}

/// Serves a model as the hub would. Returns the address, and a count of the requests.
fn serve(model: Model) -> (String, Arc<AtomicUsize>) {
    let (listener, requests) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(AtomicUsize::new(0)));
    let hub = (format!("http://{}", listener.local_addr().unwrap()), requests.clone());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            requests.fetch_add(1, SeqCst);
            let lines = BufReader::new(&stream).lines().map_while(Result::ok);
            let request: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
            let file = request[0].split(' ').nth(1).unwrap().rsplit('/').next().unwrap();
            let (status, body) = fs::read(model.path(file)).map_or((404, Vec::new()), |body| (200, body));
            let head = format!(
                "HTTP/1.1 {status} -\r\nConnection: close\r\nContent-Length: {}\r\nETag: \"{file}\"\r\n\
                 X-Repo-Commit: {:040}\r\n\r\n",
                body.len(),
                1
            );
            let body = if request[0].starts_with("GET") { &body[..] } else { &[] };
            stream.write_all(&[head.as_bytes(), body].concat()).unwrap();
        }
    });
    hub
}

#[test]
fn a_downloaded_model_then_needs_no_network() {
    let ((address, requests), home) = (serve(Model::new()), tempfile::tempdir().unwrap());
    let generate = || {
        let mut command = wootz(&["generate", "hi", "--model", "owner/tiny"]);
        command.env("HF_ENDPOINT", &address).env("HF_HOME", home.path()).env("HF_HUB_CACHE", home.path());
        command.env("NO_PROXY", "127.0.0.1").env("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1");
        command
    };
    assert_says(generate(), ANSWER, "");
    assert!(requests.swap(0, SeqCst) > 0);
    assert_says(generate(), ANSWER, "");
    assert_eq!(requests.load(SeqCst), 0);
}
