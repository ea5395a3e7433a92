"""Steps envs with a policy. It knows nothing of learning."""
