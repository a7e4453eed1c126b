//! Reads the index of cases, and compares tensors and graphs with what it stores.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use fusegraph::{DType, HeteroGraph, Ids, Result, Tensor, io};
use serde_json::Value;

use crate::common::{assert_close, device, values};

pub type Tensors = BTreeMap<String, Tensor>;

pub struct Suite {
    pub folder: PathBuf,
    pub cases: Vec<Value>,
    graphs: Value,
}

pub struct Case<'a> {
    pub suite: &'a Suite,
    pub json: &'a Value,
    pub store: &'a Tensors,
    pub dtype: DType,
    pub limit: f64,
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is no string"))
}

pub fn number(value: &Value) -> usize {
    value.as_u64().unwrap_or_else(|| panic!("{value} is no count")) as usize
}

pub fn numbers(value: &Value) -> Vec<usize> {
    value.as_array().unwrap().iter().map(number).collect()
}

pub fn triple(edges: &Value) -> (&str, &str, &str) {
    (text(&edges["type"][0]), text(&edges["type"][1]), text(&edges["type"][2]))
}

impl Suite {
    pub fn open() -> Self {
        let own = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/conformance/cases");
        Self::at(std::env::var_os("FUSEGRAPH_CASES").map_or(own, PathBuf::from))
    }

    pub fn at(folder: PathBuf) -> Self {
        let index: Value =
            serde_json::from_slice(&std::fs::read(folder.join("cases.json")).unwrap()).unwrap();
        Self {
            folder,
            cases: index["cases"].as_array().unwrap().clone(),
            graphs: index["graphs"].clone(),
        }
    }

    /// Runs every `stride`th case of a family, and reports all that fail.
    pub fn run(
        &self,
        family: &str,
        dtype: DType,
        limit: f64,
        stride: usize,
        run: fn(&Case) -> Result<()>,
    ) {
        let store = &io::load_tensors(self.folder.join(format!("{family}.safetensors"))).unwrap();
        let cases: Vec<_> =
            self.cases.iter().filter(|case| case["family"] == family).step_by(stride).collect();
        assert!(!cases.is_empty(), "there is no case of family {family}");
        let failed = std::sync::Mutex::new(Vec::new());
        crate::common::in_parallel(cases.len(), |index| {
            let attempt =
                || run(&Case { suite: self, json: cases[index], store, dtype, limit }).unwrap();
            if std::panic::catch_unwind(std::panic::AssertUnwindSafe(attempt)).is_err() {
                failed.lock().unwrap().push(text(&cases[index]["name"]));
            }
        });
        let failed = failed.into_inner().unwrap();
        assert!(failed.is_empty(), "{} cases fail in {dtype}: {failed:?}", failed.len());
    }

    pub fn graph(&self, name: &Value) -> Result<HeteroGraph> {
        let (json, store) =
            (&self.graphs[text(name)], io::load_tensors(self.folder.join("graphs.safetensors"))?);
        let (nodes, mut builder) = (json["nodes"].as_array().unwrap(), HeteroGraph::builder());
        for nodes in nodes {
            builder = builder.nodes(text(&nodes["type"]), number(&nodes["count"]));
        }
        for edges in json["edges"].as_array().unwrap() {
            let [src, dst] = ["src", "dst"]
                .map(|end| store[text(&edges[end])].cast(DType::I64)?.to_vec::<i64>());
            builder = builder.edges(triple(edges), &src?, &dst?);
        }
        match nodes.iter().map(|nodes| nodes.get("batch").map(numbers)).collect() {
            Some(counts) => builder.build()?.into_batch(counts),
            None => builder.build(),
        }
    }
}

impl Case<'_> {
    pub fn op(&self) -> &str {
        text(&self.json["op"])
    }

    pub fn graph(&self) -> Result<HeteroGraph> {
        self.suite.graph(&self.json["graph"])
    }

    /// The tensors of a field such as `inputs`, as stored.
    pub fn stored(&self, field: &str) -> Tensors {
        let keys = self.json[field].as_object().into_iter().flatten();
        keys.map(|(name, key)| (name.clone(), self.store[text(key)].clone())).collect()
    }

    /// The floats of a field, on the device and in the type under test.
    pub fn floats(&self, field: &str) -> Tensors {
        let floats = self.stored(field).into_iter().filter(|(_, tensor)| tensor.dtype().is_float());
        floats
            .map(|(name, tensor)| (name, tensor.cast(self.dtype).unwrap().to(&device()).unwrap()))
            .collect()
    }

    pub fn ids(&self, input: &str) -> Ids {
        Ids::from_tensor(&self.stored("inputs")[input]).unwrap()
    }

    /// Compares `got` with the field of that name.
    pub fn check(&self, field: &str, got: &Tensors) {
        let want = self.stored(field);
        assert_eq!(
            got.keys().collect::<Vec<_>>(),
            want.keys().collect::<Vec<_>>(),
            "{}",
            self.json["name"]
        );
        for (name, want) in &want {
            assert_close(
                &got[name],
                want,
                self.limit,
                &format!("{} {field}.{name}", self.json["name"]),
            );
        }
    }

    /// The sum of each output times its upstream gradient.
    pub fn loss(&self, outputs: &Tensors) -> Result<Tensor> {
        let upstream = self.floats("upstream");
        let terms = outputs.iter().map(|(name, output)| output.mul(&upstream[name])?.sum_all());
        terms.reduce(|a, b| a?.add(&b?)).unwrap()
    }

    pub fn integers(&self, key: &Value) -> Vec<usize> {
        values(&self.store[text(key)]).into_iter().map(|id| id as usize).collect()
    }

    pub fn edges(&self, json: &Value) -> Vec<(usize, usize)> {
        self.integers(&json["src"]).into_iter().zip(self.integers(&json["dst"])).collect()
    }

    /// Checks types, counts, edges, features and any batch sizes, all exactly.
    pub fn check_graph(&self, got: &HeteroGraph, want: &Value) -> Result<()> {
        let (nodes, edges) = (want["nodes"].as_array().unwrap(), want["edges"].as_array().unwrap());
        assert_eq!(
            got.node_types(),
            nodes.iter().map(|nodes| text(&nodes["type"])).collect::<Vec<_>>()
        );
        assert_eq!(got.relations().len(), edges.len());
        let mut tables = Vec::new();
        for (name, json) in got.node_types().iter().zip(nodes) {
            assert_eq!(got.nodes(name)?.rows(), number(&json["count"]));
            tables.push((got.nodes(name)?, got.batch_num_nodes(name)?, json));
        }
        for json in edges {
            let relation = got.relation(triple(json))?;
            assert_eq!(relation.edges().collect::<Vec<_>>(), self.edges(json));
            tables.push((got.edges(relation)?, got.batch_num_edges(relation)?, json));
        }
        for (table, batch, json) in tables {
            assert_eq!(batch, json.get("batch").map_or(batch.clone(), numbers));
            self.check_exact(table.iter(), &json["data"]);
        }
        Ok(())
    }

    /// Checks that the names, types, shapes and bytes are those of a map of keys.
    pub fn check_exact<'t>(&self, got: impl Iterator<Item = (&'t str, &'t Tensor)>, want: &Value) {
        let describe = |tensor: &Tensor| {
            (tensor.dtype(), tensor.shape().to_vec(), tensor.to_bytes().unwrap().into_owned())
        };
        let want = want
            .as_object()
            .unwrap()
            .iter()
            .map(|(name, key)| (name.as_str(), describe(&self.store[text(key)])));
        assert_eq!(
            got.map(|(name, tensor)| (name, describe(tensor))).collect::<BTreeMap<_, _>>(),
            want.collect()
        );
    }
}
