"""SIGTERM ends a command even while its main thread is in native code, as it is while XLA compiles."""

import subprocess
import sys

import pytest
from support import ROOT

PROGRAM = """
import atexit, ctypes, os, signal, sys, threading
from assist_jax import commands

def compile_for_ever():
    lock = ctypes.create_string_buffer(128)
    threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGTERM)).start()
    for _ in range(2):
        ctypes.CDLL(None).pthread_mutex_lock(lock)

def setting_up():
    try:
        signal.raise_signal(signal.SIGTERM)
    finally:
        print("tidied")

def validating():
    from assist_jax.training.checkpoints import Preemption
    with Preemption() as preemption, preemption.at_once(lambda: print("saved")):
        compile_for_ever()

atexit.register(print, "Python shut down")
commands.run(globals()[sys.argv.pop()], compiles=True)
"""


@pytest.mark.parametrize(
    ("main", "said"), [("setting_up", "tidied\n"), ("compile_for_ever", ""), ("validating", "saved\n")]
)
def test_a_command_ends_with_one_line_and_without_shutting_python_down(main, said):
    done = subprocess.run([sys.executable, "-c", PROGRAM, main], cwd=ROOT, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (143, said, "stopped by SIGTERM; the same command goes on\n")
