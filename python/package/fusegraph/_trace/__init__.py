"""Turns code that was written for tensors with a row for each edge into expressions.

The code runs on stand-ins: tensors without memory, which hold an expression. PyTorch hands each
operation on them to us, and it either extends the expression, or computes their rows and goes on
with those. So the code runs once for each call, as it would have. Only a function that has a guard
is not run again, until what it reads has another form.
`accelerate`, `fusegraph.pyg` and `fusegraph.dgl` all use this tracer.

| File | Job |
|---|---|
| `report` | what was fused, and why not |
| `forms` | an expression apart from its tensors |
| `lowering` | from an expression that may hold a softmax over edges to the engine's calls |
| `values` | what a stand-in stands for, and how it outlives its function |
| `kinds` | which axes each of PyTorch's functions mixes |
| `standin` | the tensor class, and the trace of one function |
| `edges`, `mailbox` | the operations on values of edges, and those within a reducer |
| `degree` | the size of a mailbox, as a number for each node |
| `guards` | all that a simple function can read besides its arguments |
| `effects` | finds a reducer's side effects before it runs |
"""

from . import edges, mailbox, standin

standin.HANDLERS[:] = edges.apply, mailbox.apply
