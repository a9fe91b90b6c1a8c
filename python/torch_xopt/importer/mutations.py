"""Brings each way in which a functional graph spells a mutation to one form.

That form is a `mutate` node. It runs an op on views of some bases, and its value is the op's
results followed by the bases' new values. Every read of such a base in the same call sees the
memory that is being written, as in eager.
"""

import dataclasses
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import fx

from .. import _torch
from .._torch import pytree
from . import collectives
from .symbols import get_strides, is_same
from .views import WRITE_BACKS, aten, get_base, get_consumers, get_viewed, window, window_scatter


@dataclasses.dataclass(frozen=True)
class Mutation:
    name: str
    function: Callable[..., Any]


def mutate(
    mutation: Mutation, updated: list[Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    return mutation.function(*args, **kwargs)


def get_updated_bases(node: fx.Node) -> list[fx.Node]:
    updated: Any = node.args[1] if node.target is mutate else []
    return list(dict.fromkeys(map(get_base, updated)))


def is_input_update(node: fx.Node) -> bool:
    target = node.args[0] if node.target is aten.copy_.default else None
    return isinstance(target, fx.Node) and target.op == "placeholder"


def get_fakes(arguments: Any) -> Any:
    return fx.node.map_arg(arguments, lambda node: node.meta["val"])


def insert(before: fx.Node, fake: Any, target: Any, *args: Any) -> fx.Node:
    with before.graph.inserting_before(before):
        node = before.graph.call_function(target)
    # Set afterwards, arguments may hold symbolic sizes: this graph is never turned into code.
    node.args = args
    node.meta = before.meta | {"val": fake}
    return node


def view_again(view: fx.Node, bases: Mapping[fx.Node, fx.Node], before: fx.Node) -> fx.Node:
    """The same view of the node that replaces its base, if one does."""
    viewed = get_viewed(view)
    if get_base(view) not in bases or viewed is None:
        return bases.get(view, view)
    node = insert(
        before, view.meta["val"], view.target, view_again(viewed, bases, before), *view.args[1:]
    )
    node.kwargs, node.meta = view.kwargs, dict(view.meta)
    return node


def _refresh_views(node: fx.Node) -> None:
    """Keeps the strides and offsets of fake views true to their base."""
    for user in node.users:
        if get_viewed(user) is node:
            view: Any = user.target
            user.meta["val"] = view(*get_fakes(user.args), **get_fakes(user.kwargs))
            _refresh_views(user)


def _replace(
    node: fx.Node,
    mutation: Mutation,
    arguments: tuple[Any, Any],
    updated: list[fx.Node],
    results: Any,
) -> fx.Node:
    """`results` has the form of the node's value, and gives what each new value replaces."""
    fake = node.meta["val"]
    outputs = [x for i, x in enumerate(fake) if i not in results] if isinstance(fake, tuple) else []
    new = insert(node, None, mutate, mutation, updated, *arguments)
    old = get_updated_bases(new)
    new.meta["val"] = (*outputs, *get_fakes(old))
    bases = {
        base: insert(node, base.meta["val"], operator.getitem, new, len(outputs) + i)
        for i, base in enumerate(old)
    }

    def redirect(part: fx.Node, replaced: Any) -> None:
        if isinstance(replaced, fx.Node):
            view = view_again(replaced, bases, node)
            part.replace_all_uses_with(view)
            _refresh_views(view)
        for user in list(part.users):
            key = user.args[1]
            if part is node and key not in replaced:
                user.args = (new, key)
            else:
                redirect(user, replaced[key])
        node.graph.erase_node(part)

    redirect(node, results)
    return new


def _from_custom_op(node: fx.Node, op: _torch.OpOverload) -> fx.Node:
    kwargs: dict[str, Any] = dict(node.kwargs)
    bases = kwargs.pop("_all_bases", None)
    if bases is not None:
        records = get_fakes({name: x for name, x in kwargs.items() if name.startswith("_")})

        def add_view(found: _torch.BaseAndView) -> fx.Node:
            base, view = bases[found.index], found.view
            if view is base.meta["val"]:
                return base  # type: ignore[no-any-return]
            offset = view.storage_offset() - base.meta["val"].storage_offset()
            added = insert(node, view, window, base, tuple(view.shape), view.stride(), offset)
            added.meta["is_inside"] = True
            return added

        views = _torch.read_views(op, dict(records), get_fakes(bases))
        kwargs |= pytree.tree_map_only(_torch.BaseAndView, add_view, views)

    written = [kwargs[name] for name in _torch.get_updated_names(op)]
    updated = [x for x in pytree.tree_leaves(written) if x is not None]
    replaced = written if bases is None else bases
    first = len(node.meta["val"]) - len(replaced)
    return _replace(
        node,
        Mutation(str(op), op),
        _torch.unbind(op, kwargs),
        updated,
        dict(enumerate(replaced, first)),
    )


def _from_triton(node: fx.Node) -> fx.Node:
    kwargs: dict[str, Any] = dict(node.kwargs)
    kwargs.pop("tensor_bases", None)
    written = {name: kwargs["kwargs"][name] for name in kwargs.pop("tensors_to_clone")}
    mutation = Mutation("a Triton kernel", _torch.triton_kernel_wrapper_mutation)
    return _replace(node, mutation, ((), kwargs), list(written.values()), written)


def normalize(node: fx.Node) -> fx.Node:
    """Returns the node, or the `mutate` node that replaces it. Earlier nodes must be final."""
    op: Any = node.args[0] if node.args else None
    if node.target is _torch.triton_kernel_wrapper_functional:
        return _from_triton(node)
    if collectives.is_collective(node) and (in_place := collectives.find_in_place_form(node)):
        mutation = Mutation(str(node.target), collectives.communicate)
        return _replace(node, mutation, ((in_place, *node.args), node.kwargs), [op], op)
    if (
        node.target in (_torch.auto_functionalized, _torch.auto_functionalized_v2)
        and isinstance(op, _torch.OpOverload)
        and node.kwargs.get("_all_bases", True)
    ):
        return _from_custom_op(node, op)
    return node


def _is_write_back(user: fx.Node) -> bool:
    return user.target in (*WRITE_BACKS, window_scatter) or is_input_update(user)


def make_in_place(node: fx.Node, has_run: Callable[[fx.Node], bool]) -> fx.Node | None:
    """Turns an ATen op back into its in-place form, if the old value is only written back to."""
    op, operand = node.target, node.args[0] if node.args else None
    if not isinstance(op, _torch.OpOverload) or not isinstance(operand, fx.Node):
        return None

    def write(x: Any, new: Any, *args: Any) -> None:
        WRITE_BACKS[op](x, *args).copy_(new)

    function = write if op in WRITE_BACKS else _torch.find_in_place_form(op)
    base, old, new = get_base(operand), operand.meta["val"], node.meta["val"]
    others = pytree.tree_leaves((node.args[1:], node.kwargs))
    if (
        function is None
        or old.dtype != new.dtype
        or not is_same(old.shape, new.shape)
        or any(isinstance(x, fx.Node) and get_base(x) is base for x in others)
        or not all(
            user is node or has_run(user) or (_is_write_back(user) and user.args[0] is used)
            for user, used in get_consumers(base)
        )
    ):
        return None
    # Nobody may notice that the result is now a view.
    is_alike = is_same(get_strides(old), get_strides(new)) and is_same(
        [old.numel() * old.itemsize], [base.meta["val"].numel() * base.meta["val"].itemsize]
    )
    if not is_alike and not all(
        _is_write_back(user) and user.args[1] is used for user, used in get_consumers(node)
    ):
        return None
    return _replace(node, Mutation(str(op), function), (node.args, node.kwargs), [operand], operand)


def clone_base(node: fx.Node, base: fx.Node) -> fx.Node:
    """Has a `mutate` node work on a clone of one of its bases."""
    clone = insert(node, base.meta["val"], _torch.clone_preserve_strides, base)
    node.args = fx.node.map_arg(node.args, lambda x: view_again(x, {base: clone}, node))
    return clone
