"""`refold exec`: a pthreads program under the runtime of `crates/refold-threads`."""
