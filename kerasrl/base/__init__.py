"""What every other part may use: settings, counters, replicas and the shapes of data."""
