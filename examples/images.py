"""Trains one of seven classifiers on Fashion-MNIST, MNIST or CIFAR."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

import hetu as ht
import training
from classifier import argument_parser, train_and_test
from hetu import nn
from hetu.data import Images
from resnet import ResNet18


def logistic(channels: int, side: int, classes: int) -> nn.Sequential:
    return nn.Sequential(nn.Flatten(), nn.Linear(channels * side * side, classes))


def head(inputs: int, first: int, second: int, classes: int) -> nn.Sequential:
    hidden = nn.Linear(inputs, first), nn.ReLU(), nn.Linear(first, second), nn.ReLU()
    return nn.Sequential(nn.Flatten(), *hidden, nn.Linear(second, classes))


def mlp(channels: int, side: int, classes: int) -> nn.Sequential:
    return head(channels * side * side, 256, 256, classes)


def lenet(channels: int, side: int, classes: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Sequential(nn.Conv2d(channels, 6, 5, padding=2), nn.ReLU(), nn.MaxPool2d(2)),
        nn.Sequential(nn.Conv2d(6, 16, 5), nn.ReLU(), nn.MaxPool2d(2)),
        head(16 * (side // 4 - 2) ** 2, 120, 84, classes),
    )


def vgg(channels: int, side: int, classes: int) -> nn.Sequential:
    """VGG-11 with batch norm, at a quarter of its width. The mean of the last, small images replaces its fifth pool."""
    layers = nn.Sequential()
    for number, width in enumerate([16, 32, 64, 64, 128, 128, 128, 128]):
        convolution = nn.Conv2d(channels, width, 3, padding=1, bias=False)
        layers.append(nn.Sequential(convolution, nn.BatchNorm2d(width), nn.ReLU()))
        if number in (0, 1, 3, 5):
            layers.append(nn.MaxPool2d(2))
        channels = width
    return nn.Sequential(layers, nn.AvgPool2d(side // 16), head(128, 128, 128, classes))


def resnet(channels: int, side: int, classes: int) -> ResNet18:
    """At a quarter of its width."""
    return ResNet18(channels, classes, width=16, small_images=True)


class RowReader(nn.Module):
    """Reads an image row by row, and classifies the last output."""

    def __init__(self, recurrent: nn.RNN | nn.LSTM, classes: int) -> None:
        self.recurrent = recurrent
        self.fc = nn.Linear(recurrent.hidden_size, classes)

    def forward(self, x: ht.Op) -> ht.Op:
        rows = ht.flatten_op(ht.transpose_op(x, (2, 0, 1, 3)), 2)
        return self.fc(self.recurrent(rows)[0][-1])


def rnn(channels: int, side: int, classes: int) -> RowReader:
    return RowReader(nn.RNN(channels * side, 128), classes)


def lstm(channels: int, side: int, classes: int) -> RowReader:
    return RowReader(nn.LSTM(channels * side, 128), classes)


MODELS: dict[str, Callable[[int, int, int], Callable[[ht.Op], ht.Op]]] = {
    make.__name__: make for make in (logistic, mlp, lenet, vgg, resnet, rnn, lstm)
}
DATASETS = {"fashion-mnist": (1, 28, 10), "mnist": (1, 28, 10), "cifar10": (3, 32, 10), "cifar100": (3, 32, 100)}


def read(dataset: str, folder: Path | None) -> tuple[Images, Images]:
    if dataset == "fashion-mnist":
        return ht.data.fashion_mnist(folder)
    folder = folder or Path("datasets")
    if dataset == "mnist":
        (x, y), _, (test_x, test_y) = ht.data.mnist(folder / "mnist.pkl.gz", onehot=False)
        x, test_x = x * 256, test_x * 256
    else:
        x, y, test_x, test_y = getattr(ht.data, dataset)(folder, onehot=False)
    return Images(x.astype(np.uint8), y), Images(test_x.astype(np.uint8), test_y)


def main() -> None:
    parser = argument_parser(__doc__, epochs=5)
    parser.add_argument("--model", choices=MODELS, default="lenet", help="the classifier")
    parser.add_argument("--dataset", choices=DATASETS, default="fashion-mnist", help="the images")
    parser.add_argument("--data", type=Path, help="their folder, if not a download")
    args = parser.parse_args()
    train, test = read(args.dataset, args.data)
    channels, side, classes = DATASETS[args.dataset]
    model = MODELS[args.model](channels, side, classes)

    def classify(pixels: ht.Op) -> ht.Op:
        return model(ht.array_reshape_op(pixels / 127.5 - 1, (-1, channels, side, side)))

    train_and_test(classify, train, test, args, classes)


if __name__ == "__main__":
    training.run(main)
