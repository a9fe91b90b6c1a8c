"""A transformers Llama or Qwen3, rewritten in the styles of hand-tuned code.

Each takes `[batch, length]` tokens and their `[length]` positions, and returns the last logits.
"""

import copy
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

import torch_xopt  # noqa: F401 (it registers torch.ops.xopt)

ops = torch.ops.xopt


class Int8Linear(nn.Module):
    def __init__(self, weight: Tensor) -> None:
        super().__init__()
        scales = weight.float().abs().amax(1) / 127
        self.weight = nn.Buffer((weight / scales[:, None]).round().to(torch.int8))
        self.scales = nn.Buffer(scales.to(weight.dtype))

    def forward(self, x: Tensor) -> Tensor:
        return F.linear(x, self.weight.to(x.dtype)) * self.scales


def _join(*parts: Any, int8: bool = False) -> nn.Module:
    """One projection that gives the results of several, side by side."""
    weight = torch.cat([part.weight for part in parts]) if parts[1:] else parts[0].weight
    if int8:
        return Int8Linear(weight.detach())
    columns, terms = weight.shape
    joined = nn.Linear(terms, columns, bias=parts[0].bias is not None, device="meta")
    joined.weight = nn.Parameter(weight)
    if joined.bias is not None:
        joined.bias = nn.Parameter(torch.cat([part.bias for part in parts]))
    return joined


def _get_rotations(source: Any, length: int) -> tuple[Tensor, Tensor]:
    """The cosine and the sine for each position and pair."""
    like = source.lm_head.weight
    cos, sin = source.model.rotary_emb(like, torch.arange(length, device=like.device)[None])
    return cos[0].chunk(2, -1)[0], sin[0].chunk(2, -1)[0]


class _Style(nn.Module):
    def __init__(self, source: Any, int8: bool) -> None:
        super().__init__()
        config = source.config
        self.embedding, self.norm = source.model.embed_tokens, source.model.norm
        self.head = _join(source.lm_head, int8=int8)
        self.head_size = source.model.layers[0].self_attn.head_dim
        self.heads = config.num_attention_heads, *[config.num_key_value_heads] * 2
        self.layers: Any = nn.ModuleList()
        for layer in source.model.layers:
            attention, mlp = layer.self_attn, layer.mlp
            parts = {
                "first_norm": layer.input_layernorm,
                "qkv": _join(attention.q_proj, attention.k_proj, attention.v_proj, int8=int8),
                "q_norm": getattr(attention, "q_norm", nn.Identity()),
                "k_norm": getattr(attention, "k_norm", nn.Identity()),
                "out": _join(attention.o_proj, int8=int8),
                "second_norm": layer.post_attention_layernorm,
                "gate_up": _join(mlp.gate_proj, mlp.up_proj, int8=int8),
                "down": _join(mlp.down_proj, int8=int8),
            }
            self.layers.append(nn.ModuleDict(parts))

    def _project(self, layer: Any, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        q, k, v = layer.qkv(x).unflatten(-1, (-1, self.head_size)).split(self.heads, -2)
        return layer.q_norm(q), layer.k_norm(k), v

    def _add_caches(self, *sizes: int) -> None:
        for layer in self.layers:
            layer.key_cache = nn.Buffer(self.norm.weight.new_zeros(sizes))
            layer.value_cache = nn.Buffer(self.norm.weight.new_zeros(sizes))


class Fast(_Style):
    """As gpt-fast has it: dense caches, a table of masks, and adjacent pairs rotated in f32."""

    def __init__(self, source: Any, batch: int, length: int, int8: bool = False) -> None:
        super().__init__(source, int8)
        self._add_caches(batch, self.heads[1], length, self.head_size)
        self.rotations = nn.Buffer(torch.stack(_get_rotations(source, length), -1))
        self.masks = nn.Buffer(self.rotations.new_ones(length, length, dtype=torch.bool).tril())
        # transformers pairs features half a head apart, so those of q and k are put side by side.
        order = torch.arange(self.head_size).view(2, -1).t().flatten()
        for layer in self.layers:
            for tensor in layer.qkv.state_dict().values():
                rotated = tensor.unflatten(0, (-1, self.head_size))[: sum(self.heads[:2])]
                rotated.copy_(rotated[:, order])
            for name in ("q_norm", "k_norm"):
                layer[name] = copy.deepcopy(layer[name])
                for tensor in layer[name].state_dict().values():
                    tensor.copy_(tensor[order])

    @staticmethod
    def _rotate(x: Tensor, rotations: Tensor) -> Tensor:
        first, second = x.float().unflatten(-1, (-1, 2)).unbind(-1)
        cos, sin = rotations[:, None].unbind(-1)
        pairs = first * cos - second * sin, second * cos + first * sin
        return torch.stack(pairs, -1).flatten(-2).to(x.dtype).transpose(1, 2)

    def forward(self, tokens: Tensor, positions: Tensor) -> Tensor:
        mask, rotations = self.masks[None, None, positions], self.rotations[positions]
        x = self.embedding(tokens)
        for layer in self.layers:
            q, k, v = self._project(layer, layer.first_norm(x))
            layer.key_cache[:, :, positions] = self._rotate(k, rotations)
            layer.value_cache[:, :, positions] = v.transpose(1, 2)
            keys, values = (
                cache.repeat_interleave(self.heads[0] // self.heads[1], 1)
                for cache in (layer.key_cache, layer.value_cache)
            )
            attended = F.scaled_dot_product_attention(
                self._rotate(q, rotations), keys, values, mask
            )
            x = x + layer.out(attended.transpose(1, 2).flatten(2))
            gate, up = layer.gate_up(layer.second_norm(x)).chunk(2, -1)
            x = x + layer.down(F.silu(gate) * up)
        logits: Tensor = self.head(self.norm(x[:, -1]))
        return logits


def attend_in_pytorch(q: Tensor, k: Tensor, v: Tensor, *others: Tensor) -> Tensor:
    """`unified_attention` for requests of one length, as a reference that owes xopt nothing."""
    key_cache, value_cache, slots, table, _, lengths = others
    ops.reshape_and_cache_flash(k, v, key_cache, value_cache, slots)
    q, end = q.unflatten(0, (len(table), -1)).transpose(1, 2), int(lengths[0])
    k, v = (x[table].flatten(1, 2)[:, :end].transpose(1, 2) for x in (key_cache, value_cache))
    mask = q.new_ones(q.shape[2], end, dtype=torch.bool).tril(end - q.shape[2])
    attended = F.scaled_dot_product_attention(q, k, v, mask, enable_gqa=True)
    return attended.transpose(1, 2).flatten(0, 1)


class Paged(_Style):
    """As vLLM has it: paged caches, and ops that work in place."""

    PAGE_SIZE = 16
    attend: Any = staticmethod(ops.unified_attention)

    def __init__(self, source: Any, batch: int, length: int, int8: bool = False) -> None:
        super().__init__(source, int8)
        pages = -(-length // self.PAGE_SIZE)
        self._add_caches(batch * pages, self.PAGE_SIZE, self.heads[1], self.head_size)
        self.rotations = nn.Buffer(torch.cat(_get_rotations(source, length), -1))
        table = torch.randperm(batch * pages, dtype=torch.int32).view(batch, pages)
        self.table = nn.Buffer(table.to(self.rotations.device))

    def forward(self, tokens: Tensor, positions: Tensor) -> Tensor:
        batch, length = tokens.shape
        pages = self.table[:, positions // self.PAGE_SIZE].long()
        slots = (pages * self.PAGE_SIZE + positions % self.PAGE_SIZE).flatten()
        starts = torch.arange(batch + 1, dtype=torch.int32, device=tokens.device) * length
        places = slots, self.table, starts, (positions[-1:] + 1).int().repeat(batch)
        positions = positions.repeat(batch)

        x = self.embedding(tokens.flatten())
        residual = torch.zeros_like(x)

        def normalize(norm: Any) -> None:
            ops.fused_add_rms_norm(x, residual, norm.weight, norm.variance_epsilon)

        for layer in self.layers:
            normalize(layer.first_norm)
            q, k, v = self._project(layer, x)
            ops.rotary_embedding(positions, q, k, self.head_size, self.rotations, True)
            attended = self.attend(q, k, v, layer.key_cache, layer.value_cache, *places)
            x = layer.out(attended.flatten(1))
            normalize(layer.second_norm)
            gate_up = layer.gate_up(x)
            gated = gate_up.new_empty(batch * length, gate_up.shape[1] // 2)
            ops.silu_and_mul(gated, gate_up)
            x = layer.down(gated)
        normalize(self.norm)
        logits: Tensor = self.head(x[length - 1 :: length])
        return logits
