"""The `surefoot` command: a module for each verb, loaded only when that verb is used."""

import gc
import os
import sys


def run() -> None:
    gc.disable()  # loading makes many objects and no garbage, and the process is short-lived
    from surefoot.cli.dispatch import main

    code = main(sys.argv[1:])
    # Everything is closed and flushed; taking the interpreter apart would only cost time.
    os._exit(code)
