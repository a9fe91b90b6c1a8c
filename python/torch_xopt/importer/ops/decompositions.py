"""Ops that take PyTorch's own decomposition."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from ... import _torch
from ..builder import UnsupportedError
from ..lowering import aten, decomposes, widen

_AS_THEY_ARE = """
    _chunk_cat _fused_rms_norm_backward _log_softmax_backward_data _prelu_kernel
    _prelu_kernel_backward _softmax_backward_data addcdiv addcmul addr alias_copy aminmax celu
    channel_shuffle count_nonzero deg2rad diag_embed diagonal_backward diagonal_copy elu
    elu_backward expand_copy eye gelu gelu_backward hardshrink hardsigmoid hardsigmoid_backward
    hardswish hardswish_backward hardtanh hardtanh_backward heaviside isinf isneginf isposinf
    leaky_relu leaky_relu_backward lerp linalg_cross log_sigmoid_backward log_sigmoid_forward
    logaddexp logaddexp2 logit logit_backward logsumexp mish mish_backward nan_to_num nansum
    narrow_copy native_batch_norm_backward native_group_norm_backward native_layer_norm_backward
    norm permute_copy pixel_shuffle pixel_unshuffle rad2deg reflection_pad1d reflection_pad2d
    reflection_pad3d renorm replication_pad1d replication_pad2d replication_pad3d rot90
    sigmoid_backward silu_backward sinc softplus softplus_backward softshrink softshrink_backward
    special_entr special_xlog1py split_with_sizes_copy squeeze_copy stack t_copy take tanh_backward
    threshold threshold_backward trace transpose_copy tril triu unbind_copy unfold_copy
    unsqueeze_copy view_copy xlogy
"""
# These would round more steps to 16 bits than eager's kernels do.
_WIDENED = """
    _native_batch_norm_legit_functional binary_cross_entropy_with_logits dist dot glu glu_backward
    huber_loss huber_loss_backward mse_loss mse_loss_backward mvlgamma native_dropout_backward
    nll_loss2d_forward nll_loss_forward smooth_l1_loss smooth_l1_loss_backward soft_margin_loss
    soft_margin_loss_backward vdot
"""


def _widen_float(x: torch.Tensor) -> torch.Tensor:
    return widen(x) if x.is_floating_point() else x


def _run(function: Callable[..., Any], widens: bool, *args: Any, **kwargs: Any) -> Any:
    if widens:
        args = _torch.pytree.tree_map_only(torch.Tensor, _widen_float, args)
    try:
        return function(*args, **kwargs)
    except (AssertionError, IndexError, RuntimeError, TypeError, ValueError) as error:
        # PyTorch's kernel either takes these arguments, or says best what is wrong with them.
        raise UnsupportedError(f"its decomposition refuses the arguments: {error}") from error


for _names, _widens in [(_AS_THEY_ARE, False), (_WIDENED, True)]:
    for _packet in [getattr(aten, name) for name in _names.split()]:
        for _op in [getattr(_packet, overload) for overload in _packet.overloads()]:
            if _op in _torch.decomposition_table:
                decomposes(_op)(functools.partial(_run, _torch.decomposition_table[_op], _widens))


@decomposes(aten._native_batch_norm_legit_no_training.default)
def _batch_norm(*args: Any) -> Any:
    # Its own decomposition calls an op that may update the statistics.
    *tensors, momentum, eps = args
    function = _torch.decomposition_table[aten._native_batch_norm_legit.default]
    return _run(function, False, *tensors, False, momentum, eps)


@decomposes(aten.mv.default)
def _mv(matrix: torch.Tensor, vector: torch.Tensor) -> Any:
    if matrix.dtype == torch.bool:
        raise UnsupportedError("there is no product of booleans")
    return _run(_torch.decomposition_table[aten.mv.default], False, matrix, vector)
