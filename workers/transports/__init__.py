"""How a request reaches a provider."""
