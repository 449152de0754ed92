"""The one streaming writer, behind `repair` and `convert`. From here on, NumPy is imported."""
