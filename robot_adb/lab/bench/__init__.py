"""One module for each section of `robot-adb bench`. Its `run_benchmarks` yields metrics."""
