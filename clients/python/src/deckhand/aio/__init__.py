"""The asyncio classes. generate.py writes the blocking ones from these, all but `runtime`."""
