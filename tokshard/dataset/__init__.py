"""The shards of a call: finding and opening them, their series and their roles."""
