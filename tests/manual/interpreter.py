"""Runs a page's Python in one namespace. It reads and answers in lines of JSON."""

import ast
import asyncio
import contextlib
import inspect
import io
import json
import os
import sys
import traceback
import types


def serve():
    requests, replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    sys.path[0] = os.getcwd()
    sys.modules["example"] = module = types.ModuleType("example")
    loop = asyncio.new_event_loop()
    for request in requests:
        name, source = json.loads(request)
        failed, output = False, io.StringIO()
        try:
            with contextlib.redirect_stdout(output):
                code = compile(source, name, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)
                if inspect.iscoroutine(running := eval(code, vars(module))):
                    loop.run_until_complete(running)
        except Exception:
            failed = True
            traceback.print_exc(file=output)
        print(json.dumps([failed, output.getvalue()]), file=replies)


if __name__ == "__main__":
    serve()
