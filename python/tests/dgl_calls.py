"""Draws calls on a graph. Each is a function of the library and the graph, so both can run it."""

import random

import torch

NTYPES = ("b", "a", "c")
ETYPES = [("a", "x", "a"), ("b", "y", "a"), ("a", "z", "b"), ("b", "x", "c"), ("b", "w", "b")]
REDUCERS = ("sum", "mean", "max", "min")
CALLS = []


def call(function):
    CALLS.append(function)
    return function


class Draw(random.Random):
    """Looks at one library's graph to choose arguments that fit both."""

    def rows(self, *shape):
        generator = torch.Generator().manual_seed(self.getrandbits(31))
        return torch.randn(shape, generator=generator, dtype=torch.float64)

    def ids(self, count, most=5, distinct=False):
        size = self.randint(0, min(most, count) if distinct or not count else most)
        return self.sample(range(count), size) if distinct else self.choices(range(count), k=size)

    def flag(self):
        return self.random() < 0.5

    def pairs(self, sources, targets, most=12):
        size = self.randint(0, most) if sources and targets else 0
        return self.choices(range(sources), k=size), self.choices(range(targets), k=size)

    def etype(self, g):
        return self.choice(g.canonical_etypes)

    def by_type(self, g, distinct=True):
        found = {ntype: self.ids(g.num_nodes(ntype), distinct=distinct) for ntype in g.ntypes}
        return found if len(found) > 1 else found[g.ntypes[0]]

    def graph(self):
        idtype = self.choice([torch.int32, torch.int64])
        if self.flag():
            count = self.randint(1, 8)
            pairs = self.pairs(count, count, 16)
            return lambda dgl: dgl.graph(pairs, num_nodes=count, idtype=idtype)
        names = self.sample(ETYPES, self.randint(1, 4))
        counts = {t: self.randint(1, 6) for t in NTYPES if any(t in name[::2] for name in names)}
        data = {name: self.pairs(counts[name[0]], counts[name[2]]) for name in names}
        return lambda dgl: dgl.heterograph(data, counts, idtype=idtype)


def filled(draw, g):
    """Gives every type the fields that the calls read."""
    nodes = {t: draw.rows(g.num_nodes(t), 3) for t in g.ntypes}
    edges = {r: draw.rows(g.num_edges(r), 1) for r in g.canonical_etypes}

    def run(dgl, g):
        for ntype, rows in nodes.items():
            g.nodes[ntype].data["h"] = rows.clone()
        for etype, rows in edges.items():
            g.edges[etype].data["w"] = rows.clone()

    return run


def _method(name, *args, **kwargs):
    return lambda dgl, g: getattr(g, name)(*args, **kwargs)


def _function(name, *args, **kwargs):
    return lambda dgl, g: getattr(dgl, name)(g, *args, **kwargs)


@call
def neighbours(draw, g):
    etype, end = draw.etype(g), draw.choice([0, 2])
    ids = draw.ids(g.num_nodes(etype[end]))
    name = draw.choice(["edges", "degrees"])
    more = {"form": draw.choice(["all", "uv", "eid"])} if name == "edges" else {}
    return _method(("in_" if end else "out_") + name, ids, etype=etype, **more)


@call
def one_node(draw, g):
    etype = draw.etype(g)
    name = draw.choice(["in_degrees", "predecessors", "out_degrees", "successors"])
    count = g.num_nodes(etype[2 if name in ("in_degrees", "predecessors") else 0])
    return _method(name, draw.randrange(count), etype=etype) if count else None


@call
def between(draw, g):
    etype = draw.etype(g)
    src, dst = draw.pairs(g.num_nodes(etype[0]), g.num_nodes(etype[2]), 3)
    if draw.flag() and src:
        src, dst = src[0], dst[0]
    name, more = draw.choice([("has_edges_between", {}), ("edge_ids", {"return_uv": False})])
    if name == "edge_ids" and g.is_multigraph:  # Which of several edges DGL gives is not fixed.
        name, more = "has_edges_between", {}
    return _method(name, src, dst, etype=etype, **more)


@call
def all_between(draw, g):
    etype = draw.etype(g)
    pairs = sorted(set(zip(*draw.pairs(g.num_nodes(etype[0]), g.num_nodes(etype[2]), 6))))
    src, dst = [own[0] for own in pairs], [own[1] for own in pairs]
    return lambda dgl, g: sorted(zip(*(x.tolist() for x in g.edge_ids(src, dst, True, etype))))


@call
def find(draw, g):
    etype = draw.etype(g)
    return _method("find_edges", draw.ids(g.num_edges(etype) + 1), etype=etype)


@call
def sorted_edges(draw, g):
    etype = draw.etype(g)
    return lambda dgl, g: g.edges(order="srcdst", etype=etype)[0]


@call
def has_nodes(draw, g):
    return _method("has_nodes", draw.ids(12), ntype=draw.choice(g.ntypes))


@call
def matrices(draw, g):
    etype, kind, turned = draw.etype(g), draw.choice(["in", "out"]), draw.flag()
    return lambda dgl, g: (
        g.adj_external(turned, etype=etype).to_dense(),
        g.inc(kind, etype=etype).to_dense(),
        g.adj_external(turned, scipy_fmt="csr", etype=etype).toarray().tolist(),
    )


@call
def add_nodes(draw, g):
    count = draw.randint(1, 3)
    data = draw.choice([None, {"h": draw.rows(count, 3)}, {"new": draw.rows(count)}])
    return draw.choice([_method, _function])("add_nodes", count, data, draw.choice(g.ntypes))


@call
def add_edges(draw, g):
    etype = draw.etype(g)
    src, dst = draw.pairs(g.num_nodes(etype[0]) + 2, g.num_nodes(etype[2]) + 2, 4)
    data = draw.choice([None, {"w": draw.rows(len(src), 1)}, {"new": draw.rows(len(src), 2)}])
    return draw.choice([_method, _function])("add_edges", src, dst, data, etype)


@call
def remove_nodes(draw, g):
    ntype = draw.choice(g.ntypes)
    ids = draw.ids(g.num_nodes(ntype), 2, distinct=True) or [0]
    # Whether DGL keeps former ids that it is not asked for depends on what it has cached.
    has_ids = any("_ID" in own.data for own in (g.nodes[ntype], g.edges[g.canonical_etypes[0]]))
    return draw.choice([_method, _function])("remove_nodes", ids, ntype, has_ids or draw.flag())


@call
def remove_edges(draw, g):
    etype = draw.etype(g)
    ids = draw.ids(g.num_edges(etype), 3, distinct=True) or [0]
    return draw.choice([_method, _function])("remove_edges", ids, etype, draw.flag())


@call
def loops(draw, g):
    if draw.flag() or g.batch_size > 1:  # DGL drops a batch's sizes, and we keep them.
        return _function("remove_self_loop", etype=draw.etype(g))
    return _function("add_self_loop", ["w"], draw.choice([1.0, 0.5, "sum"]), draw.etype(g))


@call
def turned(draw, g):
    name = draw.choice(["reverse", "add_reverse_edges", "to_simple"])
    more = {"aggregator": "sum"} if name == "to_simple" and set(g.edata) == {"w"} else {}
    if name == "to_simple" and not more:
        return None
    return _function(name, copy_ndata=draw.flag(), copy_edata=draw.flag(), **more)


@call
def simple(draw, g):
    if draw.flag() or g.batch_size > 1:
        return _function("to_simple", writeback_mapping=True)
    return _function("to_bidirected", copy_ndata=draw.flag())


@call
def subgraph(draw, g):
    name = draw.choice(["node_subgraph", "in_subgraph", "out_subgraph"])
    return _function(name, draw.by_type(g), relabel_nodes=draw.flag(), store_ids=draw.flag())


@call
def edge_subgraph(draw, g):
    if not g.num_edges():  # DGL may crash.
        return None
    ids = {name: draw.ids(g.num_edges(name), distinct=True) for name in g.canonical_etypes}
    return _function("edge_subgraph", ids, relabel_nodes=draw.flag(), store_ids=draw.flag())


@call
def khop(draw, g):
    nodes = draw.by_type(g)
    if not all(nodes.values() if isinstance(nodes, dict) else [nodes]):
        return None
    return _function(draw.choice(["khop_in_subgraph", "khop_out_subgraph"]), nodes, 2)


@call
def types(draw, g):
    etype, some = draw.etype(g), draw.sample(g.canonical_etypes, draw.randint(1, len(g.etypes)))
    # The type of the ids in DGL's merged relations depends on which types are merged.
    return draw.choice(
        [
            lambda dgl, g: g[etype],
            lambda dgl, g: g.long()[etype[1]],
            lambda dgl, g: g.long()[etype[0], :, etype[2]],
            _function("edge_type_subgraph", some),
            _function("node_type_subgraph", etype[::2]),
        ]
    )


@call
def homogeneous(draw, g):
    def there_and_back(dgl, g):
        flat = dgl.to_homogeneous(g, ndata=["h"], edata=["w"])
        return dgl.to_heterogeneous(flat, g.ntypes, g.etypes)

    if draw.flag() and g.num_edges():
        return there_and_back
    return _function("to_homogeneous", ndata=["h"], store_type=draw.flag())


@call
def block(draw, g):
    nodes, include = draw.by_type(g), draw.flag()

    def run(dgl, g):
        own = dgl.to_block(dgl.in_subgraph(g, nodes), nodes, include)
        return own, dgl.block_to_graph(own)

    return run if draw.flag() else lambda dgl, g: (None, dgl.to_block(g))


@call
def compact(draw, g):
    return _function("compact_graphs", draw.by_type(g) if draw.flag() else None)


@call
def line_graph(draw, g):
    return _function("line_graph", draw.flag(), draw.flag())


@call
def reorder(draw, g):
    config = {"nodes_perm": draw.sample(range(g.num_nodes()), g.num_nodes())}
    config["edges_perm"] = draw.sample(range(g.num_edges()), g.num_edges())
    return _function("reorder_graph", draw.choice([None, "custom"]), "custom", True, config)


@call
def batch(draw, g):
    ids = draw.by_type(g)
    if g.batch_size > 1:
        return draw.choice([_function("unbatch"), _function("slice_batch", 1, draw.flag())])
    return lambda dgl, g: dgl.batch([g, dgl.node_subgraph(g, ids, store_ids=False), g])


@call
def readout(draw, g):
    items, kind = draw.choice(
        [("nodes", {"ntype": g.ntypes[0]}), ("edges", {"etype": g.canonical_etypes[0]})]
    )
    field, rows = "h" if items == "nodes" else "w", draw.rows(g.batch_size, 2)
    name = draw.choice(["sum", "mean", "max", "softmax", "broadcast"])
    if name == "mean" and not getattr(g, f"batch_num_{items}")(**kind).all():
        return None  # DGL's is NaN, and ours 0.
    return _function(f"{name}_{items}", rows if name == "broadcast" else field, **kind)


@call
def traversal(draw, g):
    turn = draw.flag()
    if not g.is_homogeneous:
        return None
    if draw.random() < 0.3:
        return lambda dgl, g: dgl.topological_nodes_generator(
            dgl.remove_edges(
                g, g.filter_edges(lambda e: e.edges()[0] >= e.edges()[1]).to(g.idtype)
            ),
            turn,
        )
    name = draw.choice(["bfs_nodes", "bfs_edges", "dfs_edges", "dfs_labeled_edges"])
    more = (draw.flag(), draw.flag()) if "labeled" in name else ()
    sources = draw.sample(range(g.num_nodes()), min(2, g.num_nodes()))
    return _function(f"{name}_generator", sources, turn, *more)


@call
def cast(draw, g):
    return _method(draw.choice(["int", "long", "clone", "local_var"]))


@call
def part_of_a_field(draw, g):
    ntype = draw.choice(g.ntypes)
    ids = draw.ids(g.num_nodes(ntype), distinct=True) or [0]
    name, rows = draw.choice(["h", "part"]), draw.rows(len(ids), 3)

    def run(dgl, g):
        g.nodes[ids, ntype].data[name] = rows
        return g.nodes[ids[::-1], ntype].data["h"]

    return run


@call
def filters(draw, g):
    ntype, etype = draw.choice(g.ntypes), draw.etype(g)
    ids = draw.ids(g.num_edges(etype), distinct=True) or "__ALL__"
    return lambda dgl, g: (
        g.filter_nodes(lambda nodes: nodes.data["h"][:, 0] > 0, ntype=ntype),
        g.filter_edges(lambda edges: edges.src["h"][:, 1] > edges.data["w"][:, 0], ids, etype),
    )


def _message(draw):
    if draw.flag():
        return draw.choice(
            [
                lambda fn: lambda edges: {"m": edges.src["h"] * edges.data["w"] - edges.dst["h"]},
                lambda fn: lambda edges: {"m": (edges.src["h"] * edges.dst["h"]).tanh()},
                lambda fn: lambda edges: {"m": edges.src["h"].cumsum(1) * edges.data["w"].floor()},
            ]
        )
    left, right = draw.sample("uve", 2)
    fields = ["w" if side == "e" else "h" for side in (left, right)]
    name = f"{left}_{draw.choice(['add', 'sub', 'mul'])}_{right}"
    return draw.choice([lambda fn: fn.copy_u("h", "m"), lambda fn: getattr(fn, name)(*fields, "m")])


def _reducer(draw, how=None, hows=REDUCERS):
    if how is None and draw.flag():
        return draw.choice(
            [
                lambda fn: lambda nodes: {"r": nodes.mailbox["m"].mean(1) * nodes.data["h"]},
                lambda fn: lambda n: {"r": (n.mailbox["m"].softmax(1) * n.mailbox["m"]).sum(1)},
                lambda fn: lambda nodes: {"r": nodes.mailbox["m"][:, -1]},
                lambda fn: lambda n: {"r": n.mailbox["m"].sum(1) / n.mailbox["m"].shape[1] ** 2},
            ]
        )
    how = how or draw.choice(hows)
    return lambda fn: getattr(fn, how)("m", "r")


def _with_edges(draw, g):
    """Without edges, DGL's reducers make no field, and ours make zeros."""
    return draw.choice([name for name in g.canonical_etypes if g.num_edges(name)] or [None])


@call
def apply_edges(draw, g):
    if not (etype := _with_edges(draw, g)):
        return None
    message, edges = _message(draw), draw.ids(g.num_edges(etype), distinct=True) or "__ALL__"
    return lambda dgl, g: g.apply_edges(message(dgl.function), edges, etype)


@call
def pass_messages(draw, g):
    if not (etype := _with_edges(draw, g)):
        return None
    name = draw.choice(["update_all", "update_all", "pull", "push", "send_and_recv"])
    edges = draw.ids(g.num_edges(etype), distinct=True) or [0]
    src, dst = (sorted(set(own.tolist())) for own in g.find_edges(edges, etype))
    first = {"update_all": [], "pull": [dst], "push": [src], "send_and_recv": [edges]}[name]
    apply = draw.choice([None, lambda nodes: {"s": nodes.data["r"] + nodes.data["h"]}])
    # DGL shows an apply function the infinities of nodes that an extremum did not reach.
    message, reducer = _message(draw), _reducer(draw, hows=REDUCERS[: 2 if apply else 4])
    return lambda dgl, g: getattr(g, name)(
        *first, message(dgl.function), reducer(dgl.function), apply, etype
    )


@call
def multi_update_all(draw, g):
    names = [name for name in g.canonical_etypes if g.num_edges(name)]
    draw.shuffle(names)
    cross = draw.choice([*REDUCERS, "stack"])
    # DGL loses the other relations where an extremum within one is combined otherwise.
    how = draw.choice(["sum", "mean", cross if cross != "stack" else "sum"])
    parts = {name: (_message(draw), _reducer(draw, how)) for name in names}

    def run(dgl, g):
        fn = dgl.function
        g.multi_update_all({name: (m(fn), r(fn)) for name, (m, r) in parts.items()}, cross)
        return [g.nodes[ntype].data.pop("r", None) for ntype in g.ntypes]

    return run


@call
def on_all_relations(draw, g):
    if not all(map(g.num_edges, g.canonical_etypes)):
        return None
    how, norm_by = draw.choice(REDUCERS), draw.choice(["src", "dst"])

    def run(dgl, g):
        g.apply_edges(dgl.function.u_dot_v("h", "h", "dot"))
        weights = dgl.ops.edge_softmax(
            g, g.edata["dot"], norm_by=norm_by if g.is_homogeneous else "dst"
        )
        g.update_all(dgl.function.u_mul_e("h", "w", "m"), getattr(dgl.function, how)("m", "r"))
        return weights

    return run


@call
def apply_nodes(draw, g):
    ntype = draw.choice(g.ntypes)
    ids = draw.ids(g.num_nodes(ntype), distinct=True) or "__ALL__"
    return _method("apply_nodes", lambda n: {"s": n.data["h"] * n.nodes()[:, None]}, ids, ntype)
