"""The private parts of Keras and TensorFlow that kerasrl leans on still do what it needs."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from kerasrl.base import internals
from kerasrl.base.settings import Settings
from kerasrl.saving import identity


@pytest.mark.parametrize(("forgets", "epochs"), [(True, [0, 1]), (False, [])])
def test_a_later_fit_starts_at_its_own_first_epoch(tmp_path, forgets, epochs):
    model, rows = keras.Sequential([keras.Input((1,)), keras.layers.Dense(1)]), np.ones((1, 1))
    model.compile("sgd", "mse", run_eagerly=True)
    for length in (2, 3):
        backup = keras.callbacks.BackupAndRestore(tmp_path, delete_checkpoint=False)
        model.fit(rows, rows, epochs=length, callbacks=[backup], verbose=0)
    if forgets:
        internals.forget_initial_epoch(model)
    assert model.fit(rows, rows, epochs=2, verbose=0).epoch == epochs


def test_an_unchecked_call_reads_and_writes_captured_variables():
    total = tf.Variable(1.0)
    add = tf.function(lambda x: total.assign_add(x), autograph=False)
    traced = add.get_concrete_function(tf.TensorSpec([]))
    call = internals.unchecked(traced, traced.captured_inputs)
    assert [float(call(tf.constant(x))[0]) for x in (2.0, 4.0)] == [3, 7] and total == 7


def test_each_kind_of_write_is_announced():
    weight, seen = keras.Variable(np.zeros(2, np.float32)), []
    internals.after_each_write(weight.value, lambda: seen.append(weight.numpy().sum()))
    weight.assign([1, 1])
    weight.assign_add([1, 1])
    weight.value.scatter_update(tf.IndexedSlices([5.0], [0]))
    assert seen == [2, 4, 7] and weight.numpy().tolist() == [5, 2]


def test_a_class_that_moved_is_the_same_setting_and_another_value_is_not():
    def described(module, scale):
        return {"exploration": {"module": module, "config": {"scale": scale}}}

    assert identity.differences(described("old", 0.1), described("new", 0.1)) == {}
    assert len(identity.differences(described("old", 0.1), described("old", 0.2))) == 1


def test_two_of_the_packages_classes_cannot_share_a_saved_name():
    with pytest.raises(TypeError, match="kerasrl.schedules already has a class Linear"):
        type("Linear", (Settings,), {"__module__": "kerasrl.other", "__qualname__": "Linear"})
