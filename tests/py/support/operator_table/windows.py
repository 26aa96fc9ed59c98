"""The sliding-window geometry that the convolution and pooling references share."""

import numpy as np


class Windows:
    """Windows over the last two axes. Padding, stride and dilation are each a number or a pair."""

    def __init__(self, image, kernel, padding, stride, dilation=1):
        self.image, self.kernel, self.padding, self.stride, self.dilation = (
            np.broadcast_to(value, 2) for value in (image, kernel, padding, stride, dilation)
        )
        self.padded = self.image + 2 * self.padding
        self.output = (self.padded - self.dilation * (self.kernel - 1) - 1) // self.stride + 1

    def _taps(self):
        for tap in np.ndindex(*self.kernel):
            start = tap * self.dilation
            yield (..., *map(slice, start, start + (self.output - 1) * self.stride + 1, self.stride))

    def _interior(self):
        return (..., *map(slice, self.padding, self.padding + self.image))

    def gather(self, x, fill=0.0):
        """(..., H, W) to (..., outH, outW, kH * kW)."""
        padded = np.full((*x.shape[:-2], *self.padded), fill)
        padded[self._interior()] = x
        return np.stack([padded[tap] for tap in self._taps()], axis=-1)

    def scatter(self, windows):
        """The transpose of `gather`: overlapping windows add."""
        padded = np.zeros((*windows.shape[:-3], *self.padded))
        for position, tap in enumerate(self._taps()):
            padded[tap] += windows[..., position]
        return padded[self._interior()]
