"""Trying one intervention at a time: tune it, save it, steer with it, explain a text, export it."""

# These settings change an edit's dose or how a text is generated, so `monitor` has no use for them.
NOT_FOR_READING = {"strength", "alpha", "goal", "positions", "when", "keep_error", "schedule", "template"}
NOT_FOR_READING |= {"max_new_tokens", "temperature", "samples", "thinking", "tuned_lens", "lens_cutoff"}
