"""The estimates for an H100 count what a compiled program does."""

import importlib

import pytest
from support import ROOT

HLO = """
%reads_a_row (table: f32[1000,250], row: s32[]) -> f32[1,250] {
  %table = f32[1000,250]{1,0} parameter(0)
  %row = s32[] parameter(1)
  ROOT %own = f32[1,250]{1,0} dynamic-slice(%table, %row, %row), dynamic_slice_sizes={1,250}
}

%body (carried: (f32[1000,250], s32[])) -> f32[1,250] {
  %carried = (f32[1000,250]{1,0}, s32[]) parameter(0)
  %first = f32[1000,250]{1,0} get-tuple-element(%carried), index=0
  %second = s32[] get-tuple-element(%carried), index=1
  ROOT %slicing = f32[1,250]{1,0} fusion(%first, %second), kind=kLoop, calls=%reads_a_row
}

%goes_on (carried: (f32[1000,250], s32[])) -> pred[] {
  ROOT %yes = pred[] constant(true)
}

ENTRY %main (a: bf16[4000,1000], b: bf16[1000,2000]) -> bf16[4000,2000] {
  %a = bf16[4000,1000]{1,0} parameter(0)
  %b = bf16[1000,2000]{1,0} parameter(1)
  %loop = (f32[1000,250]{1,0}, s32[]) while(%a), condition=%goes_on, body=%body, backend_config={"known_trip_count":{"n":"7"}}
  %summed = bf16[1000,2000]{1,0} all-reduce-start(%b), replica_groups={}
  %done = bf16[1000,2000]{1,0} all-reduce-done(%summed)
  ROOT %product = (bf16[4000,2000]{1,0}, s8[4096]{0}) custom-call(%a, %done), custom_call_target="__cublas$gemm", backend_config={"lhs_contracting_dimensions":["1"]}
}
"""  # noqa: E501


def test_a_product_a_loop_and_a_collective_are_counted(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    slicing, summed, product = importlib.import_module("h100_costs").costs(HLO, gpus=4)
    assert (slicing.launches, slicing.bytes) == (7, 7 * (1000 + 1000 + 4))
    assert summed.seconds == pytest.approx(20e-6 + 2 * 4e6 * 3 / 4 / 370e9)
    assert (product.flops, product.bytes) == (1.6e10, 2.8e7)
    assert product.seconds == pytest.approx(3e-6 + 1.6e10 / 790e12)
