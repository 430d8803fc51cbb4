"""The one error that the private server raises."""


class PrivateServerError(Exception):
    """The private server cannot do what was asked. The message names the cause and the way on."""
