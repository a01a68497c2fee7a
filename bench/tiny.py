"""Races networks that take microseconds, in fp32, against ONNX Runtime and OpenVINO.

    ./dev bench tiny [NAME...]

They have random weights and a free batch. Each time includes the call from Python, which is most of the shortest.
"""

import itertools
from collections.abc import Callable

import field
from catalog import randomised
from torch import Tensor, nn


def exported(model: nn.Module, *shape: int) -> field.Builder:
    feed = {"x": field.noise(*shape)}
    return lambda path: field.export(path, randomised(model), lambda m, x: m(x), feed, {0: "batch"})


def perceptron(*widths: int, activation: Callable[[], nn.Module] = nn.ReLU) -> nn.Sequential:
    layers = [layer for pair in itertools.pairwise(widths) for layer in (nn.Linear(*pair), activation())]
    return nn.Sequential(*layers[:-1])


def pooled_stages(*channels: int, window: int) -> list[nn.Module]:
    pairs = itertools.pairwise(channels)
    return [layer for pair in pairs for layer in (nn.Conv2d(*pair, window), nn.ReLU(), nn.MaxPool2d(2))]


class Residual(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.first = nn.Conv2d(channels, channels, 3, padding=1)
        self.second = nn.Conv2d(channels, channels, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        return (x + self.second(self.first(x).relu())).relu()


class Duelling(nn.Module):
    """The network of a duelling DQN."""

    def __init__(self) -> None:
        super().__init__()
        self.trunk = perceptron(24, 128, 128)
        self.value = perceptron(128, 64, 1)
        self.advantage = perceptron(128, 64, 6)

    def forward(self, x: Tensor) -> Tensor:
        features = self.trunk(x).relu()
        advantage = self.advantage(features)
        return self.value(features) + advantage - advantage.mean(1, keepdim=True)


class Forecaster(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(4, 32, batch_first=True)
        self.head = nn.Linear(32, 4)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.lstm(x)[0][:, -1])


def cifar_resnet() -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs, stride in (3, 16, 1), (16, 32, 2), (32, 64, 2):
        layers += [nn.Conv2d(inputs, outputs, 3, stride, 1), nn.ReLU(), Residual(outputs)]
    return nn.Sequential(*layers, nn.AvgPool2d(8), nn.Flatten(), nn.Linear(64, 10))


TINY = {
    "logistic": exported(nn.Sequential(nn.Linear(20, 3), nn.Softmax(1)), 1, 20),
    "policy": exported(perceptron(8, 64, 64, 4, activation=nn.Tanh), 1, 8),
    "duelling": exported(Duelling(), 1, 24),
    "tabular": exported(nn.Sequential(perceptron(30, 128, 64, 1), nn.Sigmoid()), 32, 30),
    "forecaster": exported(Forecaster(), 1, 20, 4),
    "autoencoder": exported(perceptron(640, *[128] * 4, 8, *[128] * 4, 640), 1, 640),
    "mnist-mlp": exported(perceptron(784, 512, 256, 10), 1, 784),
    "lenet5": exported(
        nn.Sequential(*pooled_stages(1, 6, 16, window=5), nn.Flatten(), perceptron(400, 120, 84, 10)), 1, 1, 32, 32
    ),
    "mnist-cnn": exported(
        nn.Sequential(*pooled_stages(1, 32, 64, window=3), nn.Flatten(), nn.Linear(1600, 10)), 1, 1, 28, 28
    ),
    "cifar-resnet": exported(cifar_resnet(), 1, 3, 32, 32),
}

if __name__ == "__main__":
    field.main(TINY, "./dev bench tiny", __doc__)
