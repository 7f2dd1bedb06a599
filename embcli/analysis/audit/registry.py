"""Every check, in the order in which findings of one severity are reported."""

from embcli.analysis.audit import duplicates, inputs, settings, tokens, undertrained, values

CHECKS = (
    values.non_finite,
    tokens.tokens_beyond_table,
    inputs.bad_input_ids,
    settings.config_mismatch,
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
