//! From tables to predictions: columns, tasks and scores.

use crate::*;

const TABLES: &str = "--nodes accounts.csv --edges payments.csv --undirected";

/// A fifth of the accounts are frauds. Their `balance` hints at it on a huge scale, and they are
/// paid more. `risk` follows from the balance, and `noise` from nothing.
fn write_accounts(folder: &Path, prefix: &str, count: usize) {
    let mut rng = Rng::new(count as u64);
    let accounts = (0..count).map(|at| {
        let (is_fraud, country) = (at % 5 == 0, ["SE", "<script>", "=DK()", ""][rng.below(4)]);
        let level = f64::from(is_fraud) + rng.normal();
        let balance = if at % 17 == 3 { String::new() } else { (1e9 + 1e7 * level).to_string() };
        let country = if prefix.is_empty() { country } else { "FI" };
        let (kind, tags) = (["honest", "=<b>fraud"][usize::from(is_fraud)], ["low", "high"][usize::from(level > 0.0)]);
        let (noise, visits, day) = (rng.below(2), (3.0 + 2.0 * rng.normal()).abs() as usize, 1 + at % 28);
        let tags = if is_fraud { format!("{tags}|bad") } else { tags.into() };
        format!("{prefix}a{at:04},{balance},{country},u{at}@x,2024-01-{day:02},{kind},{},{tags},{noise},{visits}", 100.0 + 10.0 * level)
    });
    let header = "Account ID,balance,country,email,opened,kind,risk,tags,noise,num_visits";
    write_table(&folder.join(format!("{prefix}accounts.csv")), header, accounts);
    let payments = (0..3 * count).map(|at| {
        let (to, from) = (at % count, rng.below(count));
        format!(
            "{prefix}a{from:04},{prefix}a{to:04},{}",
            50.0 + 30.0 * f64::from(to % 5 == 0) + 3.0 * rng.normal()
        )
    });
    write_table(
        &folder.join(format!("{prefix}payments.csv")),
        "from_account,to_account,amount",
        payments,
    );
}

pub fn bank() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    write_accounts(folder.path(), "", 300);
    write_accounts(folder.path(), "new_", 50);
    folder
}

/// The flags that classify the accounts of a [`bank`].
pub fn frauds() -> String {
    format!("{TABLES} --label kind --ignore risk,tags --hidden 16")
}

#[test]
fn text_classes_are_learned_from_raw_columns_and_come_back_as_text() {
    let folder = bank();
    let told = said(folder.path(), &format!("train {} --epochs 60 --out run", frauds()));
    for words in [
        "imputed and flagged",
        "4 categories, embedded",
        "nearly every row has its own value",
        "a time",
        "left out: ignored",
        "task class",
        "roc-auc picks",
    ] {
        assert!(told.contains(words), "`{words}` is not in: {told}");
    }
    let told = said(
        folder.path(),
        "predict run --nodes new_accounts.csv --edges new_payments.csv --out p.csv --embeddings e.npy",
    );
    assert!(told.contains("`country`: 50 rows have a value that is new"));
    let rows = table(&folder.path().join("p.csv"));
    let is_right = |(at, row): &(usize, &Vec<String>)| {
        row[0] == format!("new_a{at:04}")
            && row[1] == ["honest", "'=<b>fraud"][usize::from(at % 5 == 0)]
    };
    assert!(rows.iter().enumerate().filter(is_right).count() >= 45);
    assert_eq!(io::load_tensors(folder.path().join("e.npy")).unwrap()["e"].shape(), [50, 16]);

    let page = std::fs::read_to_string(folder.path().join("run/report.html")).unwrap();
    assert!(
        page.contains("Confusion matrix")
            && page.contains("=&#60;b&#62;fraud")
            && page.contains("<td>balance</td>")
    );
    assert!(!page.contains("<b>") && !page.contains("<script") && !page.contains("src="));

    std::fs::write(folder.path().join("few.csv"), "account_id,country\nx,SE\n").unwrap();
    fail(
        folder.path(),
        "predict run --nodes few.csv",
        1,
        "few.csv: there is no column `balance`, which the model reads",
    );
    fail(folder.path(), "predict run --out accounts.csv", 1, "this is the input");
    fail(folder.path(), "predict run --top 3", 1, "--top needs a model of links");
}

#[test]
fn a_class_is_learned_from_the_edges_columns_alone() {
    let folder = bank();
    for model in ["gine", "pna", "gat", "transformer", "gine --fanout 4,4 --batch-size 90"] {
        let tables = "--nodes accounts.csv --edges payments.csv";
        let line = format!(
            "train {tables} --label kind --feature amount --hidden 8 --lr 0.03 --epochs 40 --model {model}"
        );
        assert!(test_score(folder.path(), &line) > 0.9, "{model}");
    }
}

#[test]
fn the_other_models_weigh_edges_by_their_columns() {
    let folder = bank();
    let payments = table(&folder.path().join("payments.csv"));
    let alike = payments.iter().map(|row| format!("{},{},50", row[0], row[1]));
    write_table(&folder.path().join("alike.csv"), "from_account,to_account,amount", alike);
    for model in ["rgcn", "gatv2", "gcn", "sage", "gin"] {
        succeed(
            folder.path(),
            &format!("train {} --epochs 1 --model {model} --out run --force", frauds()),
        );
        let [a, b] = ["payments", "alike"].map(|edges| {
            succeed(folder.path(), &format!("predict run --nodes accounts.csv --edges {edges}.csv"))
                .stdout
        });
        assert_ne!(a, b, "{model}");
    }
}

#[test]
fn numbers_come_back_in_their_own_units() {
    let folder = bank();
    let line = result(
        folder.path(),
        &format!("train {TABLES} --label risk --hidden 16 --epochs 80 --out run"),
    );
    assert_eq!(
        (&line["task"], &line["metric"], &line["test_accuracy"]),
        (&"regress".into(), &"mae".into(), &Value::Null)
    );
    assert!(
        line["test_score"].as_f64().unwrap()
            < 0.3 * line["scores"]["mae"]["baseline"].as_f64().unwrap()
    );
    succeed(folder.path(), "predict run --out p.csv");
    let [truth, predicted] = [("accounts.csv", 6), ("p.csv", 1)].map(|(name, at)| {
        Vec::from_iter(
            table(&folder.path().join(name)).iter().map(|row| row[at].parse::<f64>().unwrap()),
        )
    });
    assert!(truth.iter().zip(predicted).map(|(a, b)| (a - b).abs()).sum::<f64>() < 2.5 * 300.0);
    assert!(
        std::fs::read_to_string(folder.path().join("run/report.html"))
            .unwrap()
            .contains("predicted risk")
    );
    assert!(
        said(folder.path(), &format!("train {TABLES} --label num_visits --epochs 1"))
            .contains("looks like a count")
    );
    assert!(
        said(folder.path(), &format!("train {TABLES} --label opened --epochs 1"))
            .contains("task regress")
    );
}

#[test]
fn a_column_of_the_edges_is_refused_as_a_label() {
    let line = format!("train {TABLES} --label Amount");
    fail(bank().path(), &line, 1, "`Amount` belongs to the edges");
}

#[test]
fn new_dates_are_read_in_the_order_of_training() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    let rows = (1..=28).map(|day| format!("{day},02/{day:02}/2024,{day}.5"));
    write_table(&at("n.csv"), "id,opened,y", rows);
    write_table(&at("e.csv"), "src,dst", ["1,2".to_string()].into_iter());
    said(folder.path(), "train --nodes n.csv --edges e.csv --label y --epochs 3 --out run");
    let [short, iso] =
        [["02/03/2024", "02/04/2024"], ["2024-02-03", "2024-02-04"]].map(|[a, b]| {
            write_table(
                &at("new.csv"),
                "id,opened",
                [format!("1,{a}"), format!("2,{b}")].into_iter(),
            );
            said(folder.path(), "predict run --nodes new.csv --edges e.csv --out p.csv");
            table(&at("p.csv"))
        });
    assert_eq!(short, iso);
}

#[test]
fn several_labels_are_learned_together() {
    let folder = bank();
    let line =
        format!("train {TABLES} --label tags --task multilabel --hidden 16 --epochs 60 --out run");
    assert!(test_score(folder.path(), &line) > 0.95);
    succeed(folder.path(), "predict run --out p.csv");
    let words =
        |cell: &str| std::collections::BTreeSet::from_iter(cell.split('|').map(String::from));
    let [truth, predicted] = ["accounts.csv", "p.csv"].map(|name| table(&folder.path().join(name)));
    assert!(
        truth.iter().zip(&predicted).filter(|(a, b)| words(&a[7]) == words(&b[1])).count() > 270
    );
}

#[test]
fn random_labels_score_at_the_baseline() {
    let folder = tempfile::tempdir().unwrap();
    write_accounts(folder.path(), "", 2000);
    let score = test_score(
        folder.path(),
        &format!("train {TABLES} --label noise --metric roc-auc --hidden 16 --epochs 15"),
    );
    assert!((score - 0.5).abs() < 0.09, "{score}");
}

#[test]
fn graphs_are_predicted_from_three_tables_with_their_split() {
    let folder = tempfile::tempdir().unwrap();
    let (size, path) = (|graph: usize| 2 + graph % 5, |name: &str| folder.path().join(name));
    let members = || (0..60).flat_map(|graph| (0..size(graph)).map(move |node| (graph, node)));
    let graphs = (0..60).map(|at| {
        format!("m{at:02},{},{}", size(at) as f64 + 0.5, ["train", "train", "val", "test"][at % 4])
    });
    write_table(&path("molecules.csv"), "molecule,weight,part", graphs);
    write_table(
        &path("atoms.csv"),
        "molecule,id,element",
        members().map(|(at, node)| format!("m{at:02},{node},{}", ["C", "H"][node % 2])),
    );
    write_table(
        &path("bonds.csv"),
        "molecule,source,target",
        members().filter(|own| own.1 > 0).map(|(at, node)| format!("m{at:02},0,{node}")),
    );
    let tables = "--nodes atoms.csv --edges bonds.csv";
    let line = format!(
        "train {tables} --graph-table molecules.csv --undirected --label weight --split part --hidden 16 --layers 2 --epochs 40 --out run"
    );
    assert!(test_score(folder.path(), &line) < 0.3);
    succeed(folder.path(), &format!("predict run {tables} --out p.csv"));
    let rows = table(&path("p.csv"));
    assert!(
        rows.len() == 60
            && rows[4][0] == "m04"
            && (rows[4][1].parse::<f64>().unwrap() - 6.5).abs() < 0.6
    );

    // A label of the nodes gives a row for each node of each graph.
    succeed(
        folder.path(),
        &format!("train {tables} --graph-column molecule --label element --epochs 1 --out atoms"),
    );
    succeed(folder.path(), "predict atoms --out q.csv");
    assert!(
        table(&path("q.csv"))
            .iter()
            .map(|row| row[..2].join(","))
            .eq(members().map(|(at, node)| format!("m{at:02},{node}")))
    );
}

#[test]
fn statistics_come_from_the_training_rows() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(
        folder.path().join("n.csv"),
        "id,x,label,split\n0,1,a,train\n1,3,b,train\n2,1000,a,val\n3,1000,b,test\n",
    )
    .unwrap();
    assert!(
        said(folder.path(), "train --nodes n.csv --epochs 1")
            .contains("standardised from 2.0000 ± 1.0000")
    );
}

#[test]
fn faults_in_columns_and_settings_are_named() {
    let folder = bank();
    std::fs::write(folder.path().join("one.csv"), "id,x,y,z\n0,1,a,5\n1,2,a,\"$1,200\"\n").unwrap();
    for (flags, cause) in [
        ("--nodes one.csv --label y", "one.csv: the column `y` has only one class, `a`"),
        ("--nodes one.csv --label x", "one.csv: row 3, column `z`: `$1,200` is not a plain number"),
        ("--nodes accounts.csv --label fraud", "accounts.csv: --label: no column named `fraud`"),
        ("--nodes accounts.csv --label kind --ignore x", "--ignore: no feature named `x`"),
        ("--nodes accounts.csv --label kind --feature kind,risk", "is the label or the split"),
        (
            "--nodes accounts.csv --label kind --split country",
            "but a split has train, val and test",
        ),
        ("--nodes accounts.csv --label kind --task regress", "holds text"),
        ("--nodes accounts.csv --label kind --metric mae", "does not suit the task class"),
        ("--nodes accounts.csv --label risk --class-weights", "--class-weights needs classes"),
    ] {
        fail(folder.path(), &format!("train {flags}"), 1, cause);
    }
    fail(folder.path(), "train --device cuda:x", 2, "cuda:N");
    fail(folder.path(), "train --device cuda:99", 1, "--device cuda:99");
    assert!(
        said(
            folder.path(),
            "train --nodes accounts.csv --edges payments.csv --label kind --epochs 1"
        )
        .contains("most edges run one way")
    );
    assert!(
        said(folder.path(), "train --nodes accounts.csv --label email --epochs 1")
            .contains("300 classes in 300 rows")
    );
}

#[test]
fn class_weights_make_the_rare_class_likelier() {
    let folder = bank();
    let [plain, weighted] = ["", " --class-weights"].map(|flag| {
        succeed(folder.path(), &format!("train --nodes accounts.csv --label kind --feature balance --fold 0 --epochs 30 --out run --force{flag}"));
        succeed(folder.path(), "predict run --out p.csv");
        table(&folder.path().join("p.csv")).iter().filter(|row| row[1] != "honest").count()
    });
    assert!(plain < 60 && weighted > 80, "{plain} and {weighted}");
}

#[test]
fn patience_stops_a_run_and_another_starts_from_it() {
    let folder = bank();
    let lines = json_lines(
        folder.path(),
        &format!("train {} --patience 5 --metric macro-f1 --out run", frauds()),
    );
    assert_eq!(lines.len() as u64 - 1, lines.last().unwrap()["best_epoch"].as_u64().unwrap() + 5);
    succeed(folder.path(), &format!("train {} --epochs 40 --out run --force", frauds()));
    let new = "train --nodes new_accounts.csv --edges new_payments.csv --epochs 1 --dropout 0";
    let loss = |flags: &str| {
        json_lines(folder.path(), &format!("{new} --label kind {flags}"))[0]["loss"]
            .as_f64()
            .unwrap()
    };
    assert!(loss("--init run") < 0.5 * loss("--hidden 16"));
    assert!(
        said(folder.path(), &format!("{new} --label risk --init run"))
            .contains("but for these weights: output.bias, output.weight")
    );
    fail(
        folder.path(),
        &format!("{new} --label kind --init run --hidden 8"),
        1,
        "--init: the run was started with --hidden 16",
    );
}

#[test]
fn tables_that_do_not_fit_are_predicted_layer_by_layer_with_the_same_result() {
    let folder = tempfile::tempdir().unwrap();
    write_accounts(folder.path(), "", 2000);
    for (model, extra) in [("gine", "--embeddings"), ("gat", "--attention")] {
        succeed(
            folder.path(),
            &format!("train {TABLES} --label risk --model {model} --epochs 1 --out run --force"),
        );
        succeed(folder.path(), &format!("predict run --out whole.csv {extra} a.csv"));
        assert!(
            said(
                folder.path(),
                &format!("predict run --out parts.csv {extra} b.csv --memory-limit 1500kB")
            )
            .contains("layer by layer")
        );
        assert_same_table(&folder.path().join("whole.csv"), &folder.path().join("parts.csv"));
        assert_same_table(&folder.path().join("a.csv"), &folder.path().join("b.csv"));
    }
}

#[test]
fn memory_follows_neither_the_relations_nor_the_categories() {
    let (folder, mut rng) = (tempfile::tempdir().unwrap(), Rng::new(0));
    let peak = |name: &str, graph: HeteroGraph| {
        _ = io::save_dgl(folder.path().join(name), &Dataset::new(vec![graph])).unwrap();
        result(folder.path(), &format!("train {name} --epochs 1"))["peak_bytes"].as_u64().unwrap()
    };
    let mut graph = |relations: usize, features: Tensor| {
        let mut builder = HeteroGraph::builder().nodes("n", 5000);
        for name in 0..relations {
            let [src, dst] =
                [(); 2].map(|()| Vec::from_iter((0..5000 / relations).map(|_| rng.below(5000))));
            builder = builder.edges(("n", &*format!("r{name}"), "n"), &src, &dst);
        }
        let mut graph = builder.build().unwrap();
        graph.nodes_mut("n").unwrap().insert("feat", features).unwrap();
        graph
            .nodes_mut("n")
            .unwrap()
            .insert("label", host((0..5000i64).map(|at| at % 3).collect(), &[5000]))
            .unwrap();
        graph
    };
    let dense = Tensor::randn(&[5000, 8], 0, &Device::cpu()).unwrap();
    for (name, graph) in [
        ("relations.bin", graph(1000, dense)),
        ("ids.bin", graph(1, host((0..5000i64).collect(), &[5000]))),
    ] {
        // One-hot ids alone would take 100 MB.
        let bytes = peak(name, graph);
        assert!(bytes < 80_000_000, "{name}: {bytes}");
    }
}

#[test]
#[ignore = "needs ../shared"]
fn shared_tables_reach_their_scores() {
    let folder = common::shared_path("datasets");
    let nodes = [
        ("movie", "movies_with_genre"),
        ("movie", "movies_without_genre"),
        ("actor", "actors"),
        ("director", "directors"),
    ];
    let nodes = nodes
        .map(|(kind, file)| format!("--nodes {kind}=imdb-tables/imdb_{file}.parquet.gzip"))
        .join(" ");
    let edges = ["acted_in", "directed_in"]
        .map(|file| format!("--edges imdb-tables/imdb_{file}.parquet.gzip"))
        .join(" ");
    assert!(
        test_score(
            &folder,
            &format!("train {nodes} {edges} --undirected --label genre --epochs 30")
        ) > 0.71
    );
    assert!(test_score(&folder, "train skewed/tolokers.npz --epochs 80") > 0.8);
}
