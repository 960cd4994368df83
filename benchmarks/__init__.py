"""Speed against peers, and accuracy experiments. Run one as `python -m benchmarks.NAME`."""
