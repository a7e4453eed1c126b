//! Predicting links.

use std::collections::BTreeSet;

use crate::*;

/// `edges.csv` has 400 pairs among 120 nodes, both ways. With `groups`, they stay in groups of ten.
fn friends(groups: bool) -> (tempfile::TempDir, BTreeSet<[String; 2]>) {
    let (folder, mut rng, mut pairs) = (tempfile::tempdir().unwrap(), Rng::new(1), BTreeSet::new());
    while pairs.len() < 800 {
        let u = rng.below(120);
        let v = if groups { u / 10 * 10 + rng.below(10) } else { rng.below(120) };
        pairs.extend(
            [[u, v], [v, u]]
                .into_iter()
                .filter(|_| u != v)
                .map(|own| own.map(|id| format!("p{id}"))),
        );
    }
    write_table(
        &folder.path().join("edges.csv"),
        "source,target",
        pairs.iter().map(|own| own.join(",")),
    );
    (folder, pairs)
}

#[test]
fn new_links_are_found_within_groups() {
    let (folder, known) = friends(true);
    let line = result(folder.path(), "train edges.csv --hidden 16 --epochs 20 --out run");
    assert!(line["task"] == "links" && line["test_score"].as_f64().unwrap() > 0.9);
    assert!(
        line["scores"]["mrr"]["test"].as_f64()
            > Some(5.0 * line["scores"]["mrr"]["baseline"].as_f64().unwrap())
    );
    assert!(
        test_score(folder.path(), "train edges.csv --hidden 16 --epochs 20 --fanout 4,4") > 0.9
    );

    succeed(folder.path(), "predict run --top 2 --out top.csv --embeddings e.csv");
    let rows = table(&folder.path().join("top.csv"));
    assert!(
        rows.len() == 240
            && rows
                .iter()
                .all(|row| row[0] != row[1] && !known.contains(&[row[0].clone(), row[1].clone()]))
    );
    let group = |id: &str| id[1..].parse::<usize>().unwrap() / 10;
    assert!(
        rows.iter().filter(|row| row[2] == "1" && group(&row[0]) == group(&row[1])).count() > 60
    );
    // The score is the product of the two embeddings.
    let vectors = table(&folder.path().join("e.csv"));
    let vector = |id: &String| {
        vectors.iter().find(|row| row[0] == *id).unwrap()[1..]
            .iter()
            .map(|cell| cell.parse::<f64>().unwrap())
    };
    let product: f64 = vector(&rows[0][0]).zip(vector(&rows[0][1])).map(|(a, b)| a * b).sum();
    assert!((product - rows[0][3].parse::<f64>().unwrap()).abs() < 1e-3);
}

/// In a random graph nothing but a leak can tell a held-out link from any other pair.
#[test]
fn no_held_out_link_leaks_through_its_reverse() {
    let (folder, pairs) = friends(false);
    let some = || pairs.iter().filter(|own| own[0] < own[1]).step_by(4);
    write_table(&folder.path().join("test.csv"), "source,target", some().map(|own| own.join(",")));
    write_table(
        &folder.path().join("facts.csv"),
        "head,relation,tail",
        some().map(|[u, v]| format!("{u},to,{v}")),
    );
    let triples =
        pairs.iter().map(|[u, v]| format!("{u},{},{v}", if u < v { "to" } else { "from" }));
    write_table(&folder.path().join("triples.csv"), "head,relation,tail", triples);
    for data in [
        "edges.csv",
        "edges.csv --undirected --test-edges test.csv",
        "triples.csv",
        "triples.csv --test-edges facts.csv",
    ] {
        let score = test_score(
            folder.path(),
            &format!("train {data} --metric roc-auc --hidden 32 --epochs 15"),
        );
        assert!(score < 0.67, "{data}: {score}");
    }
    std::fs::write(folder.path().join("test.csv"), "source,target\np1,p2\np3,nobody\n").unwrap();
    fail(
        folder.path(),
        "train edges.csv --test-edges test.csv",
        1,
        "test.csv: row 3, column `target`: `nobody` is not among the nodes",
    );
}

/// As in WordNet, the test facts are the reverses of some training facts.
#[test]
fn a_knowledge_graph_keeps_its_own_split() {
    let folder = tempfile::tempdir().unwrap();
    let fact = |head: usize, name: &str, tail: usize| format!("e{head},{name},e{tail}");
    let reverses = |part: std::ops::Range<usize>| part.map(|at| fact(at + 100, "likes", at));
    let others =
        (0..100).flat_map(|at| [fact(at, "likes", at + 100), fact(at, "is", 200 + at % 4)]);
    write_table(
        &folder.path().join("train.csv"),
        "head,relation,tail",
        others.chain(reverses(30..100)),
    );
    write_table(&folder.path().join("valid.csv"), "head,relation,tail", reverses(0..10));
    write_table(&folder.path().join("test.csv"), "head,relation,tail", reverses(10..30));
    let line = result(folder.path(), "train . --hidden 32 --epochs 40 --out run");
    assert!(line["metric"] == "mrr" && line["test_score"].as_f64().unwrap() > 0.7, "{line}");
    let output = succeed(folder.path(), "predict run --top 1").stdout;
    assert!(
        output.starts_with(b"src_type,relation,dst_type,src_id,dst_id,rank,score\n_N,is,_N,e0,")
    );
}
