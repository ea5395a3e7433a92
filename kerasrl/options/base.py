"""An option is a setting that makes an `Extension`."""

from kerasrl.base.settings import Settings
from kerasrl.updates.extension import Extension, Host


class Option(Settings):
    def refusal(self, config: Settings) -> str | None:
        """Why it cannot work with the agent's other settings, if it cannot."""
        return None

    def extension(self, host: Host) -> Extension:
        """Called before the agent builds its networks with `host.make`."""
        raise NotImplementedError
