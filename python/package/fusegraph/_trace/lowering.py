"""From traced expressions to the engine's calls.

A traced expression may hold a step that the engine lacks, the softmax over each node's edges. Where
a summed message is that softmax times something else, the sum is one `attend`. Anywhere else, the
weights are computed first, and read as a tensor.
"""

import math
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from .. import ops
from .._axes import broadcast, reshaped
from .._expr import Expr, e, shared
from .._graph import Graph
from .._printing import steps_of
from .._shapes import Shape, shape_of
from .forms import Form, Recipe, form_of

SOFTMAX = "edge_softmax"
_ACTIVATIONS = {"elu", "gelu", "leaky_relu", "relu", "sigmoid", "silu", "softplus", "tanh"}
# Up to so many elements, an edge's vector is copied for each head. Past that, memory matters more.
_SMALL_COPY = 1 << 22


def softmax(score: Expr, norm_by: str = "dst") -> Expr:
    return Expr(SOFTMAX, (score,), setting=norm_by)


def rebuilt(root: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """The expression in which `change` has replaced each step, operands first."""
    new: dict[int, Expr] = {}
    for step in steps_of(root):
        children = [new[id(child)] for child in step._children]
        same = all(a is b for a, b in zip(children, step._children))
        own = step if same else Expr(step._name, children, step._tensors, step._setting)
        new[id(step)] = change(own)
    return new[id(root)]


def substituted(root: Expr, replace: Callable[[Tensor], Tensor]) -> Expr:
    """The expression that reads `replace(tensor)`, which is called once, for each tensor."""
    known: dict[int, Tensor] = {}

    def change(step: Expr) -> Expr:
        for tensor in step._tensors:
            if id(tensor) not in known:
                known[id(tensor)] = replace(tensor)
        if all(known[id(tensor)] is tensor for tensor in step._tensors):
            return step
        return Expr(
            step._name, step._children, [known[id(t)] for t in step._tensors], step._setting
        )

    return rebuilt(root, change)


def tensors_of(root: Expr) -> list[Tensor]:
    return list({id(t): t for step in steps_of(root) for t in step._tensors}.values())


def _has_softmax(node: Expr) -> bool:
    return any(step._name == SOFTMAX for step in steps_of(node))


def plain(graph: Graph, root: Expr) -> Expr:
    """The expression without a softmax over edges."""
    if not _has_softmax(root):
        return root

    def change(step: Expr) -> Expr:
        if step._name != SOFTMAX:
            return step
        score = _as_score(step._children[0]) if step._setting == "dst" else step._children[0]
        return e(ops.edge_softmax(graph, score, norm_by=step._setting))

    return rebuilt(root, change)


def edge_rows(graph: Graph, root: Expr) -> Tensor:
    root = plain(graph, root)
    inner = _bare(root)
    if inner._name == "e" and inner is not root:
        return inner._tensors[0].reshape(graph.num_edges(), *shape_of(root))
    return inner._tensors[0] if root._name == "e" else ops.apply_edges(graph, root)


def _bare(node: Expr) -> Expr:
    while node._name == "reshape":
        node = node._children[0]
    return node


def _padded_leaf(node: Expr) -> Expr | None:
    """The `x` of `concat([x, 1])`, if it is a node's vector."""
    node = _bare(node)
    if node._name != "concat" or len(node._children) != 2:
        return None
    leaf, one = map(_bare, node._children)
    fits = leaf._name in ("u", "v") and leaf._tensors[0].dim() == 2
    return leaf if fits and (one._name, one._setting) == ("number", 1) else None


def _as_score(score: Expr) -> Expr:
    """A score with the same softmax at the destinations.

    `[x; 1]' W [y; 1]` is a dot product of the nodes' own width, and a part that cancels.
    """
    product = _bare(score)
    if product._name == "sum":
        product = _bare(product._children[0])
    if product._name not in ("mul", "dot") or math.prod(shape_of(score)) != 1:
        return score
    for half, other in (product._children, product._children[::-1]):
        half = _bare(half)
        if half._name not in ("matmul", "linear"):
            continue
        left, right, weight = _padded_leaf(half._children[0]), _padded_leaf(other), half._tensors[0]
        if left is None or right is None or left._name == right._name:
            continue
        if weight.shape[0] == weight.shape[1] == shape_of(left)[0] + 1 == shape_of(right)[0] + 1:
            src, dst = (left, right) if left._name == "u" else (right, left)
            weight = weight if (half._name == "matmul") == (src is left) else weight.t()
            whole = Expr("biaffine", (), (src._tensors[0], dst._tensors[0], weight))
            whole._shape = (1,)
            return reshaped(whole, shape_of(score))
    return score


class _Weighted(NamedTuple):
    """`softmax(score) * rest`, with dropouts that each have one draw for each weight."""

    score: Expr
    rest: Expr | None
    dropouts: tuple[Any, ...]


def _refitted(part: Expr, old: Shape, new: Shape) -> Expr | None:
    """What an operand that broadcasts to `old` becomes when the result is reshaped to `new`."""
    shape = shape_of(part)
    if math.prod(shape) == math.prod(old):
        return reshaped(part, new)
    if math.prod(shape) == 1:
        return reshaped(part, (1,) * len(new))
    if [size for size in old if size != 1] != [size for size in new if size != 1]:
        return None
    padded = (1,) * (len(old) - len(shape)) + shape
    sizes = iter([own for own, size in zip(padded, old) if size != 1])
    return reshaped(part, [1 if size == 1 else next(sizes) for size in new])


def _weighted(node: Expr) -> _Weighted | None:
    name, children = node._name, node._children
    if name == SOFTMAX:
        return _Weighted(children[0], None, ()) if node._setting == "dst" else None
    if name in ("mul", "div"):
        for own, other in (children, children[::-1])[: 1 + (name == "mul")]:
            if found := _weighted(own):
                if name == "div":
                    return found._replace(rest=(1 if found.rest is None else found.rest) / other)
                return found._replace(rest=other if found.rest is None else found.rest * other)
    elif name in ("reshape", "dropout") and (found := _weighted(children[0])):
        old, new = shape_of(children[0]), shape_of(node)
        if name == "dropout":
            fits = math.prod(old[:-1]) == math.prod(old) == math.prod(shape_of(found.score))
            return found._replace(dropouts=(*found.dropouts, node._setting)) if fits else None
        score = _refitted(found.score, old, new)
        rest = None if found.rest is None else _refitted(found.rest, old, new)
        if score is not None and (rest is None) == (found.rest is None):
            return _Weighted(score, rest, found.dropouts)
    return None


def _for_kernel(step: Expr) -> Expr:
    """Spellings that let attention run as one kernel, which is about twice as quick as strips."""
    name, children, shape = step._name, step._children, shape_of(step)
    if name == "linear" and shape[-1] == 1 and children[0]._name in _ACTIVATIONS:
        if shape_of(children[0]) and not has_product(children[0]):
            return children[0].dot(reshaped(shared(step._tensors[0]), shape_of(children[0])[-1:]))
    elif name in ("add", "sub", "mul") and len(shape) == 2 and min(shape) > 1:

        def for_each_head(own: Expr) -> Expr:
            if own._name != "e" or shape_of(own) != (1, shape[1]):
                return own
            rows = own._tensors[0].expand(-1, *shape)
            return e(rows) if rows.numel() <= _SMALL_COPY else own

        spread = list(map(for_each_head, children))
        return step if all(a is b for a, b in zip(spread, children)) else Expr(name, spread)
    return step


def _attention(graph: Graph, root: Expr) -> tuple[Expr, Expr] | None:
    """The score and the message of a root that is weighted by a softmax."""
    found, whole = _weighted(root), shape_of(root)
    if found is None or found.rest is None:
        return None
    # Axes of size 1, such as the one that stands for a mailbox's neighbours, are of no use now.
    shape = tuple(size for size in whole if size != 1) or (1,)
    score, message = (_refitted(own, whole, shape) for own in (found.score, found.rest))
    assert score is not None and message is not None
    message = plain(graph, message)
    if shape_of(message) != shape:
        if not tensors_of(message):
            return None
        message = broadcast(message, shape)
    if found.dropouts:
        heads = math.prod(shape_of(score))
        lead = next((i for i in range(len(shape) + 1) if math.prod(shape[:i]) == heads), None)
        if lead is None or shape_of(score)[:lead] != shape[:lead]:
            return None
        shape = (*shape[:lead], math.prod(shape[lead:]))
        score, message = reshaped(score, (*shape[:-1], 1)), reshaped(message, shape)
        for setting in found.dropouts:
            message = Expr("dropout", (message,), setting=setting)
    return rebuilt(_as_score(plain(graph, score)), _for_kernel), rebuilt(message, _for_kernel)


def _attended(graph: Graph, root: Expr) -> Tensor | None:
    """The sum of the root at each destination, if it is linear in attentions."""
    shape, name, children = shape_of(root), root._name, root._children
    if pair := _attention(graph, root):
        return ops.attend(graph, *pair).reshape(graph.num_dst_nodes(), *shape)
    if name == "dot":
        name, children = "sum", [children[0] * children[1]]
    shapes = {shape_of(child)[:-1] if name == "concat" else shape_of(child) for child in children}
    if len(shapes) != 1 or not all(map(shape_of, children)) or not _has_softmax(root):
        return None
    after: dict[str, Callable[..., Tensor]] = {
        "reshape": lambda x: x.reshape(len(x), *shape),
        "sum": lambda x: x.sum(-1, keepdim=True),
        "sum_over": lambda x: x.sum(root._setting + 1, keepdim=True),
        "matmul": lambda x: x @ root._tensors[0],
        "linear": lambda x: F.linear(x, root._tensors[0]),
        "add": torch.add,
        "concat": lambda *parts: torch.cat(parts, -1),
    }
    if name not in after or not all(map(tensors_of, children)):
        return None
    return after[name](*(reduce(graph, child, "sum") for child in children))


def with_rows_of(result: Tensor, shape: Sequence[int]) -> Tensor:
    return result if result.shape[1:] == shape else result.reshape(len(result), *shape)


def _own(result: Tensor) -> Tensor:
    """Backward reads what `attend` gave, but its caller may change a result in place."""
    return result.clone() if result.requires_grad else result


class Job:
    """A reduction that waits, so that it can share a visit to the edges with others."""

    __slots__ = ("form", "graph", "how", "is_saved", "result", "root", "shape")

    def __init__(self, graph: Graph, root: Expr, how: str, form: Form | None = None) -> None:
        self.graph, self.root, self.how, self.form = graph, root, how, form
        self.result: Tensor | None = None
        self.is_saved = False
        # The shape that the caller will give the rows, which spares a reshape and its derivative.
        self.shape: Shape | None = None

    def names(self) -> set[str]:
        return self.form.template.names if self.form else {s._name for s in steps_of(self.root)}

    def take(self, may_change: bool = True) -> Tensor:
        """The result, as a tensor that may be changed in place unless the caller will not."""
        if self.result is None:
            run([self])
        assert self.result is not None
        return _own(self.result) if may_change and self.is_saved else self.result


def reduce(graph: Graph, root: Expr, how: str) -> Tensor:
    return Job(graph, root, how).take(may_change=False)


def _origin(tensor: Tensor) -> Hashable:
    """Equal for the copies of one parameter."""
    return vars(tensor).get("_origin", id(tensor))


def _form(roots: Sequence[Expr]) -> Hashable:
    """Equal for expressions that have the same value."""
    numbers: dict[int, int] = {}
    forms: dict[Hashable, int] = {}
    for step in steps_of(*roots):
        reads = tuple(map(_origin, step._tensors))
        form = (step._name, tuple(numbers[id(own)] for own in step._children), reads, step._setting)
        numbers[id(step)] = forms.setdefault(form, len(forms))
    return tuple(forms), tuple(numbers[id(root)] for root in roots)


def _portable_attention(job: Job) -> tuple[Expr, Expr] | None:
    """The score and the message, if they would serve any relation between the same nodes."""
    form = job.form
    if form and (known := form.template.derived.get("attention")):
        return known[0].build(form.tensors).expr, known[1].build(form.tensors).expr
    names = [step._name for step in steps_of(job.root)]
    # An edge's own data, or weights within the score, belong to one relation.
    if "e" in names or "lookup" in names or names.count(SOFTMAX) != 1:
        return None
    pair = _attention(job.graph, job.root)
    if form and pair and all(recipes := [Recipe.of(form_of(own), form.tensors) for own in pair]):
        form.template.derived["attention"] = recipes
    return pair


def _attend_together(jobs: Sequence[Job]) -> None:
    """Relations between the same nodes with one score and message share a call."""
    groups: dict[Hashable, list[Job]] = {}
    for job in jobs:
        ((src, _, dst),) = job.graph._relations
        form = job.form
        same = (form.template, *map(_origin, form.tensors)) if form else _form([job.root])
        groups.setdefault((id(job.graph._structure), src, dst, same), []).append(job)
    for group in groups.values():
        first = group[0]
        relations = {name: own for job in group for name, own in job.graph._relations.items()}
        if len(relations) == len(group) > 1 and (pair := _portable_attention(first)):
            union = first.graph.__copy__()
            union._relations = relations
            for job, result in zip(group, ops.attend_each(union, *pair)):
                job.result = with_rows_of(
                    result, shape_of(job.root) if job.shape is None else job.shape
                )


def run(jobs: Sequence[Job]) -> None:
    """Gives each job its result."""
    waiting = [job for job in jobs if job.result is None]
    weighted = [job for job in waiting if job.how == "sum" and SOFTMAX in job.names()]
    if len(weighted) > 1:
        _attend_together(weighted)
    for job in weighted:
        job.is_saved = True
        if job.result is None:
            job.result = _attended(job.graph, job.root)
    by_graph: dict[int, list[Job]] = {}
    for job in waiting:
        if job.result is None:
            by_graph.setdefault(id(job.graph), []).append(job)
    for group in by_graph.values():
        graph = group[0].graph
        roots = {id(job.root): job.root for job in group}
        ready = {key: plain(graph, root) for key, root in roots.items()}
        messages: list[Any] = [(ready[id(job.root)], job.how) for job in group]
        # Only a product on the edges costs enough to be worth sharing.
        if len(group) > 1 and any(map(has_product, ready.values())):
            results = ops.update_many(graph, messages)
        else:
            results = [ops.update_all(graph, *message) for message in messages]
        for job, result in zip(group, results):
            job.result, job.is_saved = result, any(own.how == "std" for own in group)


def has_product(root: Expr) -> bool:
    return any(step._name in ("linear", "matmul", "matmul_each") for step in steps_of(root))


def anchored(root: Expr, dtype: torch.dtype, device: torch.device) -> Expr:
    """The same value, reading a tensor, from which the engine takes its type and device."""
    if root._tensors or tensors_of(root):
        return root
    return root + shared(torch.zeros((), dtype=dtype, device=device))
