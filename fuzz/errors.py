"""The errors that the command line reports as a message, with exit status 2."""

import shlex


class OrtfuzzError(Exception):
    """The tool could not do its job; the message names the cause."""


class Interrupted(BaseException):
    """Ctrl-C or SIGTERM. Unlike KeyboardInterrupt, it passes through typer as it is."""


class BadInput(OrtfuzzError):
    """A file or option from the user cannot be used."""


class DamagedCrasher(BadInput):
    """A file of a crasher is missing or truncated."""

    def __str__(self) -> str:
        return "{} is damaged: {}".format(*self.args)


class BuildUnavailable(OrtfuzzError):
    """A build could not be found, fetched or unpacked."""


class UnusableBuild(OrtfuzzError):
    """A build failed the canary, so nothing it does counts as a finding."""


class DamagedBuild(UnusableBuild):
    """Files of a build in ortfuzz's own cache are missing or changed. `entry` is their section and name there."""

    def __init__(self, label: str, damage: str, entry: tuple[str, str]) -> None:
        super().__init__(label, damage, entry)
        self.label, self.damage, self.entry = label, damage, entry

    def __str__(self) -> str:
        mend = f"`ortfuzz builds fetch {shlex.quote(self.label)}` mends it"
        return f"the cached build {self.label} is damaged: {self.damage}. {mend}"


class Unavailable(OrtfuzzError):
    """This machine or build does not let us see inside ORT. Testing can go on without that."""


class ProviderUnavailable(UnusableBuild):
    """A provider that was asked for needs a device, a driver, a compiler or a library that is not there."""
