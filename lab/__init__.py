"""Looking back and trying out: usage reports, and replays under other policies."""
