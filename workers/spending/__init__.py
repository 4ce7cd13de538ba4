"""Dollars: the budgets that an attempt must fit, and the usage record that it leaves."""
