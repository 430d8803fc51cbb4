"""Makes the paired corpus from benchmark records."""
