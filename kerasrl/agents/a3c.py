"""A3C (Mnih et al., arXiv:1602.01783): A2C's update, with the gradients computed by workers.

The learner applies each gradient as it comes, with one Adam, and sends that worker fresh weights.
The paper's threads share RMSProp and their memory instead.
"""

from kerasrl.agents.a2c import A2C


class A3C(A2C):
    """Asynchronous A2C, for `fit(..., workers=N)`. Without workers it is the same as A2C."""

    class Config(A2C.Config):
        sends_gradients = True
