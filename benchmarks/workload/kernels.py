"""Every distinct constant makes Triton compile a kernel anew."""

import torch
import triton
import triton.language as tl


@triton.jit
def _softmax(out, x, width: tl.constexpr, block: tl.constexpr, temperature: tl.constexpr):
    columns = tl.arange(0, block)
    places = tl.program_id(0).to(tl.int64) * width + columns
    row = tl.load(x + places, columns < width, other=-float("inf")) / temperature
    weights = tl.exp(row - tl.max(row))
    tl.store(out + places, weights / tl.sum(weights), columns < width)


def softmax(x, temperature):
    out = torch.empty_like(x)
    _softmax[(len(x),)](out, x, x.shape[1], triton.next_power_of_2(x.shape[1]), temperature)
    return out


@triton.jit
def _running_sum(out, x, width: tl.constexpr, block: tl.constexpr):
    start = tl.program_id(0) * width
    carry = 0.0
    for offset in tl.static_range(0, width, block):
        places = start + offset + tl.arange(0, block)
        part = tl.load(x + places)
        tl.store(out + places, carry + tl.cumsum(part))
        carry += tl.sum(part)


def running_sum(x, block):
    out = torch.empty_like(x)
    _running_sum[(len(x),)](out, x, x.shape[1], block)
    return out


@triton.jit
def _gated_linear(out, x, gate, up, depth: tl.constexpr, width: tl.constexpr, tile: tl.constexpr):
    rows = tl.program_id(0) * tile + tl.arange(0, tile)[:, None]
    columns = tl.program_id(1) * tile + tl.arange(0, tile)[None, :]
    gates, ups = tl.zeros((tile, tile), tl.float32), tl.zeros((tile, tile), tl.float32)
    for offset in range(0, depth, 32):
        inner = offset + tl.arange(0, 32)
        left = tl.load(x + rows * depth + inner[None, :])
        gates += tl.dot(left, tl.load(gate + inner[:, None] * width + columns))
        ups += tl.dot(left, tl.load(up + inner[:, None] * width + columns))
    tl.store(out + rows * width + columns, gates * tl.sigmoid(gates) * ups)


def gated_linear(x, gate, up, tile):
    out = x.new_empty(len(x), gate.shape[1], dtype=torch.float32)
    _gated_linear[len(x) // tile, gate.shape[1] // tile](out, x, gate, up, *gate.shape, tile)
    return out
