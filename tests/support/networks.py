"""Random networks, whose layers meet in the many ways that fusion and layout must handle."""

import numpy as np

import ringlet


class Network:
    def __init__(self, rng):
        self.rng, self.net = rng, ringlet.Builder()
        size = rng.integers((5, 5, 1), (20, 20, 20)).tolist()
        self.tensors = [self.net.input((int(rng.integers(1, 3)), *size))]

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def weights(self, *shape, terms):
        return (self.rng.standard_normal(shape) / np.sqrt(terms)).astype(np.float32)

    def window(self):
        stride = self.pick(1, 1, 1, 2)
        activation = self.pick("NONE", "RELU", "RELU6")
        return {"stride_h": stride, "stride_w": stride, "fused_activation_function": activation}

    def convolution(self, x, channels=None, **options):
        channels, side = channels or self.pick(3, 8, 16, 21, 40, 70), self.pick(1, 3, 3)
        weights = self.weights(channels, side, side, x.shape[3], terms=side * side * x.shape[3])
        bias = self.weights(channels, terms=9)
        return self.net.add("CONV_2D", x, weights, bias, **(options or self.window()))

    def depthwise(self, x):
        side, channels = self.pick(3, 5), x.shape[3]
        weights = self.weights(1, side, side, channels, terms=side * side)
        bias = self.weights(channels, terms=9)
        return self.net.add(
            "DEPTHWISE_CONV_2D", x, weights, bias, depth_multiplier=1, **self.window()
        )

    def residual(self, x):
        return self.net.add(self.pick("ADD", "MUL"), x, self.convolution(x, x.shape[3], stride_h=1))

    def swish(self, x):
        return self.net.add("MUL", x, self.net.add("LOGISTIC", x))

    def padded(self, x):
        margins = [[0, 0], *self.rng.integers(0, 3, (3, 2)).tolist()]
        return self.net.add("PAD", x, margins)

    def sliced(self, x):
        begin = [0, *(int(self.rng.integers(size // 2 + 1)) for size in x.shape[1:])]
        return self.net.add("SLICE", x, begin, [-1] * 4)

    def joined(self, x):
        other = self.pick(*[each for each in self.tensors if each.shape[:3] == x.shape[:3]])
        return self.net.add("CONCATENATION", self.convolution(x, stride_h=1), other, x, axis=3)

    def reshaped(self, x):
        return self.net.add("RESHAPE", x, [x.shape[0], x.shape[2], x.shape[1], x.shape[3]])

    def transposed(self, x):
        return self.net.add("TRANSPOSE", x, self.pick([0, 2, 1, 3], [0, 3, 1, 2]))

    def pooled(self, x):
        return self.net.add("MAX_POOL_2D", x, filter_height=2, filter_width=3)


def random_network(rng, dtype="float32", layers=7):
    network = Network(rng)
    kinds = "convolution depthwise residual swish padded sliced joined reshaped transposed pooled"
    for _ in range(layers):
        kind = network.pick("convolution", *kinds.split())
        source = network.pick(*network.tensors[-2:], network.tensors[-1])
        network.tensors.append(getattr(network, kind)(source))
    model = network.net.model(*network.tensors[-2:])
    if dtype == "float32":
        return model
    samples = rng.standard_normal((2, *model.main.inputs[0].shape)).astype(np.float32)
    granularity = "layer" if dtype == "uint8" else "channel"
    return ringlet.quantize(
        model, samples, dtype=dtype, granularity=granularity, fast=True, keep_graph=True
    )
