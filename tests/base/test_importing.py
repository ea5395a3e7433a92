"""Importing kerasrl, in a fresh process."""

import os
import subprocess
import sys


def python(code, **variables):
    inherited = {k: v for k, v in os.environ.items() if k != "TF_CPP_MIN_LOG_LEVEL"}
    command = [sys.executable, "-c", code]
    return subprocess.run(command, env=inherited | variables, capture_output=True, text=True)


def test_importing_and_a_silent_fit_print_nothing():
    result = python(
        "import kerasrl, sys\n"
        "kerasrl.DQN(learning_starts=4, hidden_units=()).fit('CartPole-v1', 8, verbose=0)\n"
        "print('still here', file=sys.stderr)"
    )
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "still here\n")


def test_tensorflow_probability_is_imported_only_when_asked_for_even_in_a_graph():
    result = python(
        "import kerasrl, sys, tensorflow as tf\n"
        "agent = kerasrl.PPO('Pendulum-v1', rollout_steps=8, batch_size=8)\n"
        "agent.fit('Pendulum-v1', 8, verbose=0)\n"
        "print('tensorflow_probability' in sys.modules)\n"
        "policy = lambda: agent.actor.policy(tf.zeros([1, 3]), None)\n"
        "print(abs(tf.function(lambda: policy().normal.stddev())() - policy().std).numpy())"
    )
    assert result.stdout == "False\n[[0.]]\n", result.stderr


def test_another_keras_backend_is_refused_with_the_fix():
    result = python("import kerasrl", KERAS_BACKEND="jax")
    assert result.returncode == 1
    assert "'jax'" in result.stderr and "KERAS_BACKEND=tensorflow" in result.stderr
