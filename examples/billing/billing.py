"""An application with one action. Usage: python billing.py ORDER CENTS"""

import json
import os
import sys
from contextlib import closing
from http.client import HTTPConnection

import surefoot

workspace = surefoot.Workspace(os.path.dirname(os.path.abspath(__file__)))


def request(method: str, body: str | None = None):
    with closing(HTTPConnection("127.0.0.1", int(os.environ["PAYMENTS_PORT"]), timeout=60)) as http:
        http.request(method, "/charges", body)
        reply = http.getresponse()
        if reply.status != 200:
            raise RuntimeError(f"the server answered {reply.status}")
        return json.load(reply)


def find_charge(order: str, cents: int) -> surefoot.Observed | surefoot.NotObserved:
    for each in request("GET"):
        if (each["order"], each["cents"]) == (order, cents):
            return surefoot.Observed(each["id"])
    return surefoot.NotObserved()


@workspace.action("billing.charge", key="order", observe=find_charge)
def charge(order: str, cents: int) -> str:
    return request("POST", json.dumps({"order": order, "cents": cents}))["id"]


if __name__ == "__main__":
    try:
        print(charge(sys.argv[1], int(sys.argv[2])))
    except surefoot.OutcomeUnknown as error:
        print(error)
        sys.exit(4)
