"""Every check, in the order in which findings of one severity are reported."""

from embcli.commands.check.audit import (
    added_tokens,
    collapsed,
    duplicates,
    files,
    heads,
    inputs,
    settings,
    special_tokens,
    tokens,
    undertrained,
    values,
)

CHECKS = (
    files.incomplete_table,
    values.non_finite,
    tokens.tokens_beyond_table,
    heads.head_mismatch,
    inputs.bad_input_ids,
    settings.config_mismatch,
    heads.tie_mismatch,
    special_tokens.special_token_mismatch,
    files.stale_weights,
    collapsed.collapsed,
    added_tokens.untrained_added_tokens,
    values.zero_rows,
    duplicates.duplicate_rows,
    tokens.duplicate_tokens,
    values.norm_outliers,
    values.dead_columns,
    undertrained.undertrained,
    tokens.rows_without_token,
    settings.padding_not_zero,
    settings.padding_is_eos,
)
CODES = {check.code: check for check in CHECKS}
