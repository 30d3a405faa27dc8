"""Settings, validated. They have the same names as flags, in TOML and in Python."""
