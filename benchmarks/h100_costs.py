"""Estimates what a program that XLA has compiled for an H100 costs, from the text of its scheduled HLO.

Kernels, bytes and FLOPs are counted. A kernel's time is an estimate: a launch, and then the longer of its FLOPs at the
chip's peak and its bytes at the memory's speed. Nothing overlaps, not even the traffic between GPUs, and no cache
helps.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

LAUNCH_SECONDS, MEMORY_SPEED = 3e-6, 3.0e12
PEAKS = {"bfloat16": 790e12, "tf32": 395e12, "float32": 60e12}
LINK_SECONDS, LINK_SPEED = 20e-6, 370e9
"""What a collective takes to start, and the bytes a second that each GPU then sends over NVLink."""

_FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "after-all", "partition-id", "opt-barrier"}
_PART_READERS = {"slice", "dynamic-slice", "gather"}
_COLLECTIVE = re.compile(r"(all-reduce|all-gather|reduce-scatter|all-to-all|collective-permute)(-start)?")
_INSTRUCTION = re.compile(r"\s+(?:ROOT )?%(\S+) = (.*?) ([a-z][\w-]*)\((.*?)\)(?:, (.*))?")
_ARRAY = re.compile(r"\b(pred|[a-z]+\d+)\[([\d,]*)\]")


class Instruction(NamedTuple):
    """One line of HLO."""

    name: str
    shape: str
    operation: str
    operands: list[str]
    attributes: str

    def attribute(self, pattern: str) -> str:
        """Returns the first group of a pattern in the attributes, or an empty string."""
        return found[1] if (found := re.search(pattern, self.attributes)) else ""


@dataclass(frozen=True)
class Cost:
    """What one kernel costs, with all its launches. `source` is the path of JAX's names that led to it."""

    name: str
    source: str
    kind: str
    """`product`, `attention`, `collective` or `other`."""
    launches: int
    bytes: float
    flops: float
    seconds: float


def costs(hlo: str, gpus: int = 1) -> list[Cost]:
    """Returns the cost of each kernel that one of the GPUs runs."""
    program = _Program(hlo, gpus)
    return list(program.walk(program.entry, 1))


def _dimensions(shape: str) -> list[int]:
    found = _ARRAY.search(shape)
    return [int(size) for size in found[2].split(",") if size] if found else []


def _size(shape: str) -> int:
    """Returns the bytes of an array, or of a tuple's arrays."""
    return sum(
        math.prod(int(size) for size in sizes.split(",") if size) * max(8, int(re.sub(r"\D", "", kind) or 8)) // 8
        for kind, sizes in _ARRAY.findall(shape)
    )


class _Program:
    def __init__(self, hlo: str, gpus: int) -> None:
        self._gpus, self._computations = gpus, dict[str, dict[str, Instruction]]()
        for line in hlo.splitlines():
            if heading := re.match(r"(ENTRY )?%(\S+) \(.*\{$", line):
                own = self._computations.setdefault(heading[2], {})
                self.entry = heading[2] if heading[1] else getattr(self, "entry", "")
            elif found := _INSTRUCTION.fullmatch(line):
                name, shape, operation, operands, attributes = found.groups(default="")
                own[name] = Instruction(name, shape, operation, re.findall(r"%([^\s,)]+)", operands), attributes)

    def walk(self, name: str, launches: int) -> Iterator[Cost]:
        computation = self._computations[name]
        for own in computation.values():
            if own.operation == "while":
                trips = int(own.attribute(r'"known_trip_count":\{"n":"(\d+)"') or 1)
                for part in ("condition", "body"):
                    yield from self.walk(own.attribute(rf"{part}=%([^\s,]+)"), launches * trips)
            elif own.operation in ("call", "async-start", "reduce-scatter-start"):
                yield from self.walk(own.attribute(r"(?:to_apply|calls)=%([^\s,]+)"), launches)
            elif own.operation == "conditional":
                raise ValueError(f"the cost of {own.name} depends on the branch that it takes")
            elif own.operation not in _FREE and not own.operation.endswith("-done"):
                kind, moved, flops, seconds = self._kernel(own, [computation[operand] for operand in own.operands])
                source = own.attribute(r'op_name="([^"]*)"') or self._inner_source(own)
                yield Cost(own.name, source, kind, launches, launches * moved, launches * flops, launches * seconds)

    def _kernel(self, own: Instruction, operands: list[Instruction]) -> tuple[str, float, float, float]:
        """Returns a kernel's kind, and the bytes, the FLOPs and the estimated seconds of one launch."""
        read, target = sum(_size(operand.shape) for operand in operands), own.attribute(r'custom_call_target="([^"]*)"')
        if collective := _COLLECTIVE.fullmatch(own.operation):
            passes = {"all-reduce": 2, "all-gather": self._gpus}.get(collective[1], 1)
            return "collective", read, 0, LINK_SECONDS + passes * read * (1 - 1 / self._gpus) / LINK_SPEED
        kind, moved, flops, peak = "other", read + _size(own.shape), 0.0, PEAKS["bfloat16"]
        if "cublas" in target:  # The last of its results is scratch space, which it need not fill.
            results = _ARRAY.finditer(own.shape)
            kind, moved = "product", read + sum(_size(found[0]) for found in results if found[1] != "s8")
            flops, peak = self._product(own, operands, r'"lhs_contracting_dimensions":\[([^\]]*)\]')
        elif "fmha" in target:  # It is charged for whole rows, as the turns' lengths are not in the program.
            rows, tokens, heads, depth = _dimensions(operands[0].shape)
            kind, flops = "attention", (10 if "Backward" in target else 4) * rows * heads * depth * tokens**2
        elif own.operation == "fusion":
            inner = self._computations[own.attribute(r"calls=%([^\s,]+)")]
            moved = self._fused_bytes(inner)
            for dot in (each for each in inner.values() if each.operation == "dot"):
                more, peak = self._product(dot, [inner[n] for n in dot.operands], r"lhs_contracting_dims=\{([^}]*)\}")
                kind, flops = "product", flops + more
        return kind, moved, flops, LAUNCH_SECONDS + max(flops / peak, moved / MEMORY_SPEED)

    def _product(self, own: Instruction, operands: list[Instruction], summed: str) -> tuple[float, float]:
        """Returns a matrix product's FLOPs, and the peak for its type of number."""
        left = _dimensions(operands[0].shape)
        depth = math.prod(left[int(axis)] for axis in re.findall(r"\d+", own.attribute(summed)))
        is_exact = "highest" in own.attributes.lower()
        kind = "bfloat16" if operands[0].shape.startswith(("bf16", "f16")) else "float32" if is_exact else "tf32"
        return 2.0 * depth * math.prod(_dimensions(own.shape)), PEAKS[kind]

    def _fused_bytes(self, inner: dict[str, Instruction]) -> int:
        """Returns what a fusion reads and writes. It may read only part of an operand, and may update one in place."""

        def users(name: str) -> Iterator[tuple[Instruction, bool]]:
            for user in inner.values():
                if name in user.operands:
                    yield from users(user.name) if user.operation == "bitcast" else [(user, user.operands[0] == name)]

        moved = _size(list(inner.values())[-1].shape)
        for parameter in (each for each in inner.values() if each.operation == "parameter"):
            whole, found = _size(parameter.shape), list(users(parameter.name))
            if all(is_first and user.operation in _PART_READERS for user, is_first in found):
                moved += min(whole, sum(_size(user.shape) for user, _ in found))
            elif len(found) == 1 and found[0][1] and found[0][0].operation == "dynamic-update-slice":
                moved += _size(inner[found[0][0].operands[1]].shape) - whole
            else:
                moved += whole
        return moved

    def _inner_source(self, own: Instruction) -> str:
        inner = self._computations.get(own.attribute(r"calls=%([^\s,]+)"), {})
        return next(filter(None, (each.attribute(r'op_name="([^"]*)"') for each in reversed(inner.values()))), "")
