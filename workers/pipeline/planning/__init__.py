"""From a call and a target to the request that is sent. Start with `plan`."""
