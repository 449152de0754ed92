"""What a training run read: `show --step`, and `triage`."""
