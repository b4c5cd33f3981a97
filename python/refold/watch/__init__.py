"""`--watch`: what a run has read, the loop, and merging ahead in idle time."""
