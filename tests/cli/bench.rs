//! The `bench` command.

use crate::*;

#[test]
fn both_modes_agree_on_every_operator() {
    let folder = workspace();
    for op in ["biaffine", "gat", "gatv2", "dot", "distance", "spmm"] {
        let lines = json_lines(
            folder.path(),
            &format!("bench --graph hetero.bin --op {op} --width 8 --seconds 0"),
        );
        assert_eq!([&lines[0]["mode"], &lines[1]["mode"]], ["fused", "materialized"]);
        for field in
            ["prepare_ms", "forward_ms", "train_ms", "peak_bytes", "output_norm", "gradient_norm"]
        {
            assert!(lines.iter().all(|line| line[field].is_number()), "{field}");
        }
        assert!(lines.iter().all(|line| line.get("new_batch").is_none()));
        assert!(lines[1]["difference"].as_f64().unwrap() < 1e-5, "{op}");
        assert!(lines[0]["peak_bytes"].as_u64() < lines[1]["peak_bytes"].as_u64());
    }
}

#[test]
fn sixteen_bits_give_the_same_norms_in_less_memory() {
    let line = |precision: &str| {
        let flags = format!("--workload cora-like --op dot --seconds 0 --precision {precision}");
        json_lines(Path::new("."), &format!("bench {flags}"))
    };
    let full = line("f32");
    for (precision, limit) in [("tf32", 1e-3), ("bf16", 1e-2), ("f16", 1e-3)] {
        let own = line(precision);
        let ratio = |mode: usize, field: &str| {
            own[mode][field].as_f64().unwrap() / full[mode][field].as_f64().unwrap()
        };
        assert!((ratio(0, "output_norm") - 1.0).abs() < limit, "{precision}");
        assert!((ratio(0, "gradient_norm") - 1.0).abs() < limit, "{precision}");
        assert!(precision == "tf32" || ratio(1, "peak_bytes") < 1.0, "{precision}");
    }
}

#[test]
fn the_sentence_layer_fits_320_mb_where_per_edge_tensors_do_not() {
    let (folder, line) = (Path::new("."), "bench --device cpu --seconds 0 --memory-limit 320MB");
    let lines = json_lines(folder, line);
    assert!(lines[0]["peak_bytes"].as_u64().unwrap() <= 320_000_000);
    assert!(lines[1]["needed_bytes"].as_u64().unwrap() > 7_000_000_000);
    fail(folder, &format!("{line} --mode materialized"), 1, "the budget of cpu");
}

#[test]
fn new_batches_are_a_field_of_the_fused_line() {
    let lines = json_lines(Path::new("."), "bench --width 16 --seconds 0 --memory-limit 100MB");
    assert_eq!([&lines[0]["mode"], &lines[1]["mode"]], ["fused", "materialized"]);
    assert!(lines.len() == 2 && lines[1].get("new_batch").is_none());
    let figure = |field: &str| lines[0]["new_batch"][field].as_f64().expect(field);
    assert!(["prepare_ms", "forward_ms"].map(figure).iter().all(|ms| ms.is_finite()));
    assert!((figure("ratio") * figure("fixed_train_ms") / figure("train_ms") - 1.0).abs() < 1e-9);
    assert!(figure("peak_bytes") < 2.0 * lines[0]["peak_bytes"].as_f64().unwrap());
}

#[test]
fn the_table_has_new_batches_for_the_sentences_alone() {
    let table = |flags: &str| {
        let output = succeed(Path::new("."), &format!("bench --width 16 --seconds 0 {flags}"));
        assert_eq!(String::from_utf8_lossy(&output.stderr), "", "a pipe gets no progress bar");
        String::from_utf8(output.stdout).unwrap()
    };
    let sentences = table("--mode fused");
    let rows: Vec<_> = sentences.lines().skip(3).collect();
    assert!(rows.len() == 2 && rows[0].starts_with("fused"), "{sentences}");
    assert!(rows[1].starts_with("new batch") && rows[1].contains("x a fixed batch's"));
    let other = table("--workload cora-like --heads 1");
    assert!(other.contains("\nmaterialized") && !other.contains("new batch"), "{other}");
}

/// util-linux's `script` gives the command a terminal.
#[cfg(target_os = "linux")]
#[test]
fn a_terminal_gets_a_progress_bar_and_the_json_stays_clean() {
    let folder = workspace();
    let line = r#""$BINARY" bench --graph nodes.bin --device cpu --seconds 0 --json >lines"#;
    let mut script = Command::new("script");
    script.args(["-qec", line, "/dev/null"]).current_dir(folder.path());
    let output = script.envs([("BINARY", BINARY), ("TERM", "xterm")]).output().unwrap();
    let screen = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{screen}");
    for part in ["1/8", "fused: warming up", "8/8", "materialized: training"] {
        assert!(screen.contains(part), "{part}: {screen}");
    }
    let lines = std::fs::read_to_string(folder.path().join("lines")).unwrap();
    let modes = lines.lines().map(|line| line.parse::<Value>().unwrap()["mode"].take());
    assert_eq!(modes.collect::<Vec<_>>(), ["fused", "materialized"]);
}

#[test]
fn given_inputs_decide_the_norms() {
    let folder = workspace();
    let tensors = [("x", 2.0f32), ("cites.upstream", 3.0)]
        .map(|(name, value)| (name.into(), host(vec![value; 150], &[150, 1])));
    io::save_safetensors(folder.path().join("inputs"), &tensors.into()).unwrap();
    let line =
        "bench --graph nodes.bin --op spmm --heads 1 --mode fused --seconds 0 --inputs inputs";
    // Every node has six in-edges.
    let norm =
        json_lines(folder.path(), &format!("{line} --width 1"))[0]["output_norm"].as_f64().unwrap();
    assert!((norm - 12.0 * 150f64.sqrt()).abs() < 1e-6);
    fail(folder.path(), line, 1, "inputs: there is no tensor `x` of shape [150, 32]");
}

#[test]
fn bad_arguments_name_themselves() {
    let folder = Path::new(".");
    fail(folder, "bench --graph absent.bin", 1, "absent.bin");
    fail(folder, "bench --op convolve", 2, "--op");
    fail(folder, "bench --threads 0", 2, "--threads");
    fail(folder, "bench --memory-limit lots", 2, "500MiB");
}

#[test]
fn the_device_is_announced_or_what_is_missing_is_named() {
    let line = "bench --workload cora-like --mode fused --seconds 0 --device";
    let chosen =
        String::from_utf8(succeed(Path::new("."), &format!("{line} auto")).stderr).unwrap();
    if Device::cuda_count() > 0 {
        return assert!(chosen.contains("using cuda:0"));
    }
    assert!(chosen.contains("using cpu"));
    fail(Path::new("."), &format!("{line} cuda"), 1, "--device cuda: CUDA is not available");
}
