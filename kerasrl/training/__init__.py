"""The collector, and the cycle that runs it and the updates inside `keras.Model.fit`."""
