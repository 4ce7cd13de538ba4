"""The steps of a call that wait for Redis or a provider, between which `pipeline` decides.

`workers.gateway` runs them in this order: `prepare`, `failover`, `exchange`, `recorder`.
"""
