"""Child processes, which start under the tracer and never outlive the run."""
