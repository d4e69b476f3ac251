"""Everything that knows a provider. `registry.py` lists them."""
