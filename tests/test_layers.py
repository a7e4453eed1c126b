"""`layers.py` on small crates."""

import pytest
from layers import check

CRATE = {
    "lib.rs": "mod low;\nmod high;\npub use high::{Top, other as run};\npub use low::Base;",
    "low.rs": "pub struct Base;",
    "high/mod.rs": "mod a;\nmod b;\nmod c;\npub use a::Top;\npub use c::other;",
    "high/a.rs": "use crate::Base;\nuse super::b::Part;\npub struct Top(Part);",
    "high/b.rs": "pub struct Part;\nfn f() { super::other() }",
    "high/c.rs": "use std::fmt::{self, Debug};\npub fn other() {}",
}


def problems(root, file="low.rs", added=""):
    for name, code in CRATE.items():
        (root / name).parent.mkdir(exist_ok=True)
        (root / name).write_text(code + ("\n" + added if name == file else ""))
    return check(root)


@pytest.mark.parametrize(
    "code",
    [
        "",
        "/// [`crate::Top`]",
        'const A: &str = "crate::Top";',
        "#[cfg(test)]\nmod tests { use crate::Top; fn f() { crate::run() } }",
    ],
)
def test_comments_strings_and_tests_import_nothing(code, tmp_path):
    assert problems(tmp_path, added=code) == []


@pytest.mark.parametrize(
    "code",
    [
        "use crate::high::a::Top;",
        "use crate::{Base as B, high::{self}};",
        "use super::Top;",
        "fn f() { crate::run() }",
        "#[cfg(test)]\nmod tests;\nuse crate::Top;",
    ],
)
def test_an_import_from_below_is_found(code, tmp_path):
    (problem,) = problems(tmp_path, added=code)
    assert problem.startswith("low imports") and "high is below it" in problem


@pytest.mark.parametrize("code", ["use super::a::Top;", "use super::Top;", "use crate::Top;"])
def test_a_circle_is_found_through_re_exports(code, tmp_path):
    (problem,) = problems(tmp_path, "high/c.rs", code)
    assert problem.startswith("a circle in high")
    assert all(f"high::{name} imports" in problem for name in "abc")
