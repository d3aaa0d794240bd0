"""A plugin that has a command train as the tests' own process does, so that it ends on the same bits."""

from support import one_device, optimised_stages

one_device().start()
optimised_stages().start()
