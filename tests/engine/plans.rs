//! What `explain` says, and the planner's promises.

use fusegraph::{End, Expr, Plan, Reduce, Relation, Result, Tape, concat, e, explain_each, u, v};

use crate::common::*;
use crate::kernels::blocks;

/// The plan's text, in which every name must be defined on an earlier line than its use.
fn text(plan: Result<Plan>) -> String {
    let (text, mut defined) = (plan.unwrap().to_string(), Vec::new());
    for line in text.lines() {
        let (name, uses) = line[9..].split_once(" = ").unwrap_or(("", &line[9..]));
        let is_name = |word: &&str| {
            let stem = word.trim_end_matches(|c: char| c.is_ascii_digit());
            stem.len() < word.len() && ["x", "t", "stage"].contains(&stem)
        };
        for word in uses.split(|c: char| !c.is_alphanumeric()).filter(is_name) {
            assert!(defined.contains(&word), "`{word}` is not defined in\n{text}");
        }
        defined.push(name);
    }
    assert_eq!(text.matches("\nkernel ").count(), text.matches("\nbecause ").count(), "{text}");
    text
}

#[track_caller]
fn assert_says(plan: Result<Plan>, phrases: &[&str]) {
    let text = text(plan);
    phrases.iter().for_each(|phrase| assert!(text.contains(phrase), "no `{phrase}` in\n{text}"));
}

#[test]
fn literal_products_run_on_the_nodes() {
    let relation = random_relation(20, 20, 2000, 0);
    let (h, a, w) = (randn(&[20, 6], 0), randn(&[7, 7], 1), randn(&[12, 4], 2));
    let with_one = |end: Expr| concat([end, 1.0.into()]);
    let plans = [
        relation.explain(
            Some(u(&h).matmul(&a.narrow(0, 0, 6).unwrap().narrow(1, 0, 6).unwrap()).dot(v(&h))),
            u(&h),
        ),
        relation.explain(Some(with_one(u(&h)).matmul(&a).dot(with_one(v(&h)))), u(&h)),
        relation.explain(None, concat([u(&h), v(&h)]).matmul(&w).relu()),
    ];
    for plan in plans.map(Result::unwrap) {
        let text = plan.to_string();
        let per_edge =
            text.lines().filter(|line| line.starts_with("score") || line.starts_with("message"));
        assert!(text.contains("hoisted") && text.contains("fused gather"), "{text}");
        assert!(
            per_edge.into_iter().all(|line| !line.contains("matmul") && !line.contains("concat")),
            "{text}"
        );
        assert!(plan.fused_bytes() * 20 < plan.materialized_bytes(), "{text}");
    }
}

#[test]
fn every_operation_and_reducer_has_a_plan() {
    let (relation, tape) = (random_relation(9, 9, 30, 0), Tape::new());
    let (x, w, keep) = (tape.watch(&randn(&[9, 6], 0)), randn(&[6, 6], 1), randn(&[30, 1], 2));
    let (fused, network) = (u(&x) - v(&x).tanh(), (u(&x) * v(&x)).matmul(&w).relu());
    for (reduce, name) in [
        (Reduce::Sum, "sum"),
        (Reduce::Mean, "in-degree"),
        (Reduce::Max, "max"),
        (Reduce::Min, "min"),
    ] {
        let plan = relation.explain_update_all(fused.clone(), reduce);
        assert_says(
            plan,
            &[name, "fused gather", "tanh(v(x0)), once for each destination", "backward"],
        );
        let plan = relation.explain_update_all(network.clone().mask(e(&keep)), reduce);
        assert_says(plan, &["1 product, on strips of 30 edges", "no matrix product"]);
        let plan = relation.materialized().explain_update_all(fused.clone(), reduce);
        assert_says(plan, &["the relation is materialized"]);
    }
    assert_says(relation.explain_apply_edges(fused.clone()), &["of each edge", "fused gather"]);
    assert_says(
        relation.explain_edge_softmax(network.clone(), End::Src),
        &["e(stage1)", "each source"],
    );
    assert_says(relation.explain_argmax(network.clone()), &["edge network", "largest message"]);
    assert_says(relation.explain(Some(network.clone().sum()), network), &["stage3"]);
    assert_says(relation.explain(Some(fused.clone().sum()), fused), &["not a scaled dot product"]);
}

#[test]
fn a_plan_names_the_limit_that_it_met() {
    let relation = random_relation(4, 4, 9, 0);
    let tensors: Vec<_> = (0..17).map(|seed| randn(&[9, 2], seed)).collect();
    let many = tensors[1..].iter().fold(e(&tensors[0]), |sum, tensor| sum + e(tensor));
    assert_says(relation.explain(None, many), &["at most 16 tensors"]);
    let doubled = (0..60).fold(e(&tensors[0]), |value: Expr, _| value.clone().tanh() * value);
    assert!(text(relation.explain(None, doubled)).len() < 10_000);
    let (complete, x) = (Relation::complete(4, 4).unwrap(), randn(&[4, 2], 0));
    assert_fails(complete.explain(None, concat([u(&x), v(&x)])), "no concatenation");
    assert_fails(complete.update_all(concat([u(&x), v(&x)]), Reduce::Sum), "no concatenation");
}

#[test]
fn a_plan_says_whether_tiles_run_and_why() {
    let (x, narrow) = (randn(&[60, 16], 0), randn(&[60, 8], 0));
    let dense = [0, 1].map(|seed| blocks(&[30, 30], 0.9, false, seed));
    let plan = |relations: &[Relation], x| explain_each(relations, u(x).dot(v(x)), u(x));
    assert_says(plan(&dense, &x), &["dense tiles: 2 blocks"]);
    assert_says(plan(&dense, &narrow), &["fused gather", "width of 16"]);
    assert_says(plan(&[random_relation(60, 60, 90, 0)], &x), &["under half of the edges"]);
}

#[test]
fn a_reshape_of_element_wise_steps_moves_to_their_operands() -> Result<()> {
    let (relation, x, y) = (random_relation(9, 9, 30, 0), randn(&[9, 6], 0), randn(&[9], 1));
    let value = ((u(&x) + v(&x)) * v(&y)).leaky_relu(0.2).reshape(&[2, 3]);
    let plan = text(relation.explain(None, value.clone()));
    assert!(plan.contains("fused gather") && !plan.contains("strips"), "{plan}");
    let want = relation.materialized().update_all(value.clone(), Reduce::Sum)?;
    assert_close(&relation.update_all(value, Reduce::Sum)?, &want, 1e-6, "reshaped");
    Ok(())
}
