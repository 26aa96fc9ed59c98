"""Trains a two-convolution net on Fashion-MNIST's 60,000 training images, and tests it on the other 10,000."""

from pathlib import Path

import hetu as ht
import training
from classifier import argument_parser, train_and_test
from convnet import classify


def main() -> None:
    parser = argument_parser(__doc__, epochs=5)
    parser.add_argument("--data", type=Path, help="the idx files' folder, if not Debian's or a download")
    args = parser.parse_args()
    train, test = ht.data.fashion_mnist(args.data)
    train_and_test(classify, train, test, args)


if __name__ == "__main__":
    training.run(main)
