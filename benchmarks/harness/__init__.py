"""What the benchmarks share: cases, routes and timing."""
