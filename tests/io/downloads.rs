//! Named data sets, fetched from a server on the loopback interface.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::Path;
use std::sync::{Arc, Mutex};

use crate::commands::{run_with, run_with_mirror};
use crate::common::shared_path;
use crate::support::*;

/// Answers each request with `respond(path)`. Returns the URL and the paths asked for.
fn serve(
    mut respond: impl FnMut(&str) -> Vec<u8> + Send + 'static,
) -> (String, Arc<Mutex<Vec<String>>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/mirror/", listener.local_addr().unwrap());
    let asked = Arc::new(Mutex::new(Vec::new()));
    let log = asked.clone();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().map(Result::unwrap) {
            let lines = BufReader::new(&stream).lines().map(Result::unwrap);
            let request: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
            let path = request[0].split(' ').nth(1).unwrap();
            log.lock().unwrap().push(path.into());
            let _ = stream.write_all(&respond(path));
        }
    });
    (url, asked)
}

fn whole(body: &[u8]) -> Vec<u8> {
    let head =
        format!("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", body.len());
    [head.as_bytes(), body].concat()
}

fn cached_files(folder: &Path) -> usize {
    folder.join("cache/datasets").read_dir().map_or(0, Iterator::count)
}

#[test]
fn a_set_is_fetched_once() {
    for (name, file, prefix, seed, nodes) in [
        ("mutag", "MUTAG.zip", "MUTAG/", "tu", 5),
        ("tu:Other", "Other.zip", "Other/", "tu", 5),
        ("ogbn-arxiv", "arxiv.zip", "arxiv/", "ogb_hetero", 5),
    ] {
        let (folder, archive) = (scratch(), zip(prefix, &seed_folder(seed)));
        let (url, asked) = serve(move |_| whole(&archive));
        let run = || run_with_mirror(folder.path(), &url, &format!("info {name} --json"));
        let (first, second) = (run(), run());
        first.assert(0, &format!("downloading {file}"));
        assert_eq!(first.json()["nodes"], nodes);
        assert_eq!((second.json(), &*second.err), (first.json(), ""));
        assert_eq!(*asked.lock().unwrap(), [format!("/mirror/{file}")]);
    }
}

#[test]
fn a_bad_download_is_not_kept() {
    let (folder, archive) = (scratch(), zip("MUTAG/", &seed_folder("tu")));
    let good = whole(&archive);
    let failures = [
        (good[..good.len() - 100].to_vec(), "broke off"),
        ([b"HTTP/1.0 200 OK\r\n\r\n", &archive[..100]].concat(), "cut or damaged"),
        (whole(b"<html>Please sign in</html>"), "HTML page"),
        (b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n".to_vec(), "404"),
    ];
    let mut answers = failures.clone().map(|(answer, _)| answer).into_iter().chain([good]);
    let (url, _) = serve(move |_| answers.next().unwrap());
    for (_, cause) in failures {
        run_with_mirror(folder.path(), &url, "info MUTAG").assert(1, cause);
        assert_eq!(cached_files(folder.path()), 0);
    }
    assert_eq!(run_with_mirror(folder.path(), &url, "info MUTAG --json").json()["graphs"], 2);
}

#[test]
fn a_wrong_checksum_is_refused() {
    let (folder, (url, _)) = (scratch(), serve(|_| whole(b"\x80\x02}.")));
    run_with_mirror(folder.path(), &url, "info citeseer").assert(1, "SHA-256");
    assert_eq!(cached_files(folder.path()), 0);
}

#[test]
fn without_a_connection_the_message_says_what_to_put_where() {
    let (folder, (url, _)) = (scratch(), serve(|_| Vec::new()));
    let failed = run_with_mirror(folder.path(), &url, "info MUTAG");
    failed.assert(1, &format!("cache/datasets/MUTAG.zip: cannot download {url}MUTAG.zip"));
    fs::write(folder.path().join("cache/datasets/MUTAG.zip"), zip("", &seed_folder("tu"))).unwrap();
    assert_eq!(run_with_mirror(folder.path(), &url, "info MUTAG --json").json()["graphs"], 2);
}

#[test]
fn a_socks_proxy_is_used_unless_no_proxy_names_the_host() {
    let archive = zip("MUTAG/", &seed_folder("tu"));
    let answer = whole(&archive);
    let (url, asked) = serve(move |_| whole(&archive));
    // A SOCKS5 proxy that answers in the host's place.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let proxy = format!("socks5://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().map(Result::unwrap) {
            let mut greeting = [0; 2];
            stream.read_exact(&mut greeting).unwrap();
            stream.read_exact(&mut vec![0; greeting[1].into()]).unwrap();
            stream.write_all(&[5, 0]).unwrap();
            stream.read_exact(&mut [0; 10]).unwrap();
            stream.write_all(&[5, 0, 0, 1, 127, 0, 0, 1, 0, 0]).unwrap();
            BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
            stream.write_all(&answer).unwrap();
        }
    });
    for (exceptions, direct) in [("localhost", 0), ("localhost, 127.0.0.1", 1)] {
        let variables =
            [("FUSEGRAPH_MIRROR", &*url), ("all_proxy", &proxy), ("no_proxy", exceptions)];
        assert_eq!(run_with(scratch().path(), &variables, "info MUTAG --json").json()["graphs"], 2);
        assert_eq!(asked.lock().unwrap().len(), direct, "no_proxy={exceptions}");
    }
}

/// Small archives in the layouts of the named sets that have no prepared feature or no class.
#[test]
fn every_kind_of_named_set_trains_with_a_fitting_task() {
    let rows = |count: usize, row: &dyn Fn(usize) -> String| {
        (0..count).map(|at| row(at) + "\n").collect::<String>().into_bytes()
    };
    let named = |files: Vec<(&str, Vec<u8>)>| {
        Files::from_iter(files.into_iter().map(|(name, own)| (name.into(), own)))
    };
    let molecules = |label: &dyn Fn(usize) -> String| {
        named(vec![
            ("raw/num-node-list.csv", rows(20, &|_| "2".into())),
            ("raw/num-edge-list.csv", rows(20, &|_| "1".into())),
            ("raw/edge.csv", rows(20, &|_| "0,1".into())),
            ("raw/node-feat.csv", rows(40, &|at| format!("{},{}", at % 3 * 50, at % 2))),
            ("raw/edge-feat.csv", rows(20, &|at| format!("{},0,1", at % 2))),
            ("raw/graph-label.csv", rows(20, label)),
        ])
    };
    let proteins = named(vec![
        ("raw/num-node-list.csv", b"20\n".into()),
        ("raw/num-edge-list.csv", b"19\n".into()),
        ("raw/edge.csv", rows(19, &|at| format!("{},{}", at / 3, at + 1))),
        ("raw/edge-feat.csv", rows(19, &|at| format!("0.{at},0.5"))),
        ("raw/node_species.csv", rows(20, &|at| (9606 + at / 10).to_string())),
        ("raw/node-label.csv", rows(20, &|at| format!("{},{}", at % 2, at / 2 % 2))),
    ]);
    let bare = named(vec![
        ("COLLAB_A.txt", rows(20, &|at| format!("{}, {}", 3 * at + 1, 3 * at + 2))),
        ("COLLAB_graph_indicator.txt", rows(60, &|at| (at / 3 + 1).to_string())),
        ("COLLAB_graph_labels.txt", rows(20, &|at| (at % 2).to_string())),
    ]);
    for (name, file, files, task, said) in [
        (
            "ogbg-molhiv",
            "hiv",
            molecules(&|at| (at % 2).to_string()),
            "class",
            "2 columns of categories",
        ),
        (
            "ogbg-molpcba",
            "pcba",
            molecules(&|at| format!("{},{}", at % 2, ["", "0", "1"][at % 3])),
            "multilabel",
            "3 columns of categories",
        ),
        ("ogbn-proteins", "proteins", proteins, "multilabel", "it serves the split"),
        ("COLLAB", "COLLAB", bare, "class", "(in-degree)"),
    ] {
        let archive = zip(&format!("{file}/"), &files);
        let (url, _) = serve(move |_| whole(&archive));
        let outcome = run_with_mirror(
            scratch().path(),
            &url,
            &format!("train {name} --epochs 1 --device cpu"),
        );
        outcome.assert(0, said);
        outcome.assert(0, &format!("task {task}:"));
    }
}

#[test]
#[ignore = "needs ../shared"]
fn shared_planetoid_files_match_their_checksums() {
    let (folder, files) = (scratch(), shared_path("datasets/planetoid"));
    let (url, _) =
        serve(move |path| whole(&fs::read(files.join(&path["/mirror/".len()..])).unwrap()));
    for (name, edges) in [("planetoid-cora", 10556), ("citeseer", 9228)] {
        assert_eq!(
            run_with_mirror(folder.path(), &url, &format!("info {name} --json")).json()["edges"],
            edges
        );
    }
}
