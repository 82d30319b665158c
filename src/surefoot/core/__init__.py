"""Events, the resolver and other decisions. No I/O."""
