"""DuckDB's settings, by what refold knows of them. Under any other, DuckDB runs the query alone."""

from collections.abc import Iterable

# These change how fast an answer comes or what may be opened, and not the answer.
_TUNING = {
    *("threads", "worker_threads", "async_threads", "external_threads", "pin_threads"),
    *("memory_limit", "max_memory", "operator_memory_limit", "max_expression_depth"),
    *("write_buffer_row_group_memory_limit", "block_allocator_memory"),
    *("temp_directory", "max_temp_directory_size", "temp_file_encryption"),
    *("enable_progress_bar", "enable_progress_bar_print", "progress_bar_time"),
    *("enable_profiling", "profile_output", "profiling_output", "profiling_mode"),
    *("profiling_coverage", "tracked_metrics", "explain_output", "errors_as_json"),
    *("enable_logging", "logging_level", "logging_mode", "logging_sink", "logging_storage"),
    *("secret_directory", "default_secret_storage", "allow_persistent_secrets"),
    *("extension_directory", "extension_directories", "custom_extension_repository"),
    *("autoinstall_known_extensions", "autoload_known_extensions"),
    *("enable_object_cache", "checkpoint_threshold", "wal_autocheckpoint"),
    *("parquet_metadata_cache", "enable_http_metadata_cache", "disable_parquet_prefetching"),
    *("prefetch_all_parquet_files", "parquet_prefetch_column_gap"),
    *("partitioned_write_flush_threshold", "partitioned_write_max_open_files"),
    *("allowed_paths", "allowed_directories", "enable_external_access", "lock_configuration"),
}
_TUNING_PREFIXES = ("s3_", "http_")
# These change what an expression or an ORDER BY means, alike for a split and for a whole table.
_FOLLOWED = {
    *("TimeZone", "Calendar", "schema", "search_path", "preserve_insertion_order"),
    *("default_order", "default_null_order", "null_order", "default_collation"),
    *("integer_division", "ieee_floating_point_ops", "error_on_division_by_zero"),
    *("old_implicit_casting", "disable_timestamptz_casts", "regex_match_operator_semantics"),
    *("scalar_subquery_error_on_multiple_rows", "binary_as_string", "pivot_limit"),
}


def is_tuning(name: str) -> bool:
    return name in _TUNING or name.startswith(_TUNING_PREFIXES)


def is_followed(name: str) -> bool:
    return name in _FOLLOWED


def unknown(names: Iterable[str]) -> list[str]:
    return sorted(name for name in names if not (is_tuning(name) or is_followed(name)))
