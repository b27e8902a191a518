"""The errors that the command line reports as a message, with exit status 2."""


class OrtfuzzError(Exception):
    """The tool could not do its job; the message names the cause."""


class BadInput(OrtfuzzError):
    """A file or option from the user cannot be used."""


class BuildUnavailable(OrtfuzzError):
    """A build could not be found, fetched or unpacked."""


class UnusableBuild(OrtfuzzError):
    """A build failed the canary, so nothing it does counts as a finding."""


class CudaUnavailable(UnusableBuild):
    """The CUDA mode that was asked for needs a GPU, a compiler or a provider that is not there."""
