"""A real Salt fleet on loopback, with saltgate and salt-api in front of it. See docs/testing.md."""

from lab.accounts import PASSWORD
from lab.api import Api, Problem, refusal, results
from lab.client import Answer, Client
from lab.environment import DEFAULT_RELEASE, RELEASES
from lab.fleet import Lab
from lab.servers import Gateway, SaltApi
from lab.waiting import LabError, wait_until

__all__ = [
    "DEFAULT_RELEASE",
    "PASSWORD",
    "RELEASES",
    "Answer",
    "Api",
    "Client",
    "Gateway",
    "Lab",
    "LabError",
    "Problem",
    "SaltApi",
    "refusal",
    "results",
    "wait_until",
]
