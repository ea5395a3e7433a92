"""From observations to actions: in NumPy, in TensorFlow, or as an export."""
