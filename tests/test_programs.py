"""Traced programs are kept from one start to the next."""

import jax
import numpy as np

from assist_jax.runtime import programs


def test_a_program_is_traced_again_only_for_other_settings_shapes_or_code_or_after_damage(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    made = []

    def make(factor):
        made.append(factor)
        return jax.jit(lambda arrays: {"y": factor * arrays["x"]})

    def traces(factor, size):
        programs.kept_program.cache_clear()
        made.clear()
        result = programs.kept_program(make, "cpu", factor)({"x": np.ones(size, np.float32)})
        assert result["y"].tolist() == [factor] * size
        return bool(made)

    assert [traces(2, 1), traces(2, 1), traces(3, 1), traces(2, 2)] == [True, False, True, True]
    for file in (tmp_path / "assist-jax" / "programs").iterdir():
        file.write_bytes(file.read_bytes()[:100])
    assert [traces(2, 1), traces(2, 1)] == [True, False]
    monkeypatch.setattr(programs, "_code", lambda: "other")
    assert traces(2, 1)
    monkeypatch.setenv("XDG_CACHE_HOME", str(file))  # Nothing can be written there.
    assert traces(2, 1)
