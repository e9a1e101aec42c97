"""saltgate beside salt-api, on one master and in one run. scripts/bench runs it."""
