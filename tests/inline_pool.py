"""A pool of one driver, which works in the calling process."""

from concurrent.futures import Future

from ortfuzz.fuzz.campaign.driver import Driver


class InlinePool(Driver):
    jobs = 1

    def submit(self, method, *arguments):
        future = Future()
        future.set_result(getattr(self, method)(*arguments))
        return future
