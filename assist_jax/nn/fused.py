"""Calls to the fused attention kernels that ship with JAX, for GPUs and TPUs.

Each takes `q`, `k` and `v` of shape [rows, tokens, heads, depth], with `tokens` a multiple of `BLOCK`, and
`segment_ids` of shape [rows, tokens]. cuDNN scales the scores itself, and the others need `q` scaled already. Each
returns the attended values in the shape of `q`. None of them drops attention weights. They are imported when they are
called, since not every version of JAX has all of them.
"""

from importlib import import_module
from importlib.util import find_spec

import jax
import jax.numpy as jnp

BLOCK = 128
_PALLAS = "jax.experimental.pallas.ops.gpu.attention"


def cudnn_with_mask(q: jax.Array, k: jax.Array, v: jax.Array, segment_ids: jax.Array) -> jax.Array:
    """Calls cuDNN with a dense mask. It then scores every pair of tokens, and computes a gradient for the mask too."""
    same_segment = segment_ids[:, None, :, None] == segment_ids[:, None, None, :]
    return jax.nn.dot_product_attention(q, k, v, mask=same_segment, implementation="cudnn")


def cudnn_with_offsets(
    q: jax.Array, k: jax.Array, v: jax.Array, segment_ids: jax.Array, max_segments: int
) -> jax.Array:
    """Calls cuDNN with each segment's start and length, so that it scores only the pairs within a segment.

    This needs a Hopper GPU or a later one, and a function that is private to JAX, as the public one takes no offsets.
    A row's padding is passed as one more segment, so that cuDNN writes an output and a gradient for every token.
    `max_segments` is the most segments that a row holds before its padding.
    """
    from jax._src.cudnn.fused_attention_stablehlo import dot_product_attention

    numbers = jnp.cumsum(jnp.diff(segment_ids, prepend=segment_ids[:, :1]) != 0, axis=1)
    # JAX wants [rows, segments] lengths and [rows, segments + 1] offsets, with -1 in the unused entries.
    counts = (numbers[:, :, None] == jnp.arange(max_segments + 2)).sum(1, dtype=jnp.int32)
    offsets = jnp.where(counts > 0, jnp.cumsum(counts, axis=1) - counts, -1)
    lengths = jnp.where(counts > 0, counts, -1)[:, :-1]
    attended: jax.Array = dot_product_attention(
        q, k, v, q_seqlen=lengths, kv_seqlen=lengths, q_offsets=offsets, kv_offsets=offsets, scale=q.shape[-1] ** -0.5
    )
    return attended


def has_pallas() -> bool:
    """Tells whether the installed JAX has Pallas's attention for GPUs, which version 0.12.1 removed."""
    return find_spec(_PALLAS) is not None


def pallas(q: jax.Array, k: jax.Array, v: jax.Array, segment_ids: jax.Array, interpret: bool) -> jax.Array:
    """Calls Pallas's Triton kernel for GPUs. With `interpret` it is emulated, on any device."""
    attention = import_module(_PALLAS)
    blocks = attention.BlockSizes(BLOCK, 64, 64, 64, 64, 64)
    attended: jax.Array = attention.mha(q, k, v, segment_ids, block_sizes=blocks, interpret=interpret)
    return attended


def splash(q: jax.Array, k: jax.Array, v: jax.Array, segment_ids: jax.Array, interpret: bool) -> jax.Array:
    """Calls Pallas's splash attention for TPUs. With `interpret` it is emulated, on any device."""
    from jax.experimental.pallas.ops.tpu import splash_attention as library

    _, tokens, heads, _ = q.shape
    block = max(size for size in (128, 256, 384, 512) if tokens % size == 0)
    kernel = library.make_splash_mha_single_device(
        library.MultiHeadMask([library.FullMask((tokens, tokens))] * heads),
        block_sizes=library.BlockSizes(block, block, block, block, block, block, use_fused_bwd_kernel=True),
        interpret=interpret,
    )
    attended = jax.vmap(kernel)(
        *(jnp.swapaxes(x, 1, 2) for x in (q, k, v)), library.SegmentIds(segment_ids, segment_ids)
    )
    return jnp.swapaxes(attended, 1, 2)
