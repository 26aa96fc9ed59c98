"""Fine-tunes a ResNet-18 that was trained on ImageNet, on a few of Fashion-MNIST's images."""

from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

import hetu as ht
import training
from classifier import argument_parser, train_and_test
from hetu.data import Images
from pretrained import model_file
from resnet import ResNet18


def like_imagenet(grey: ht.Op, side: int) -> ht.Op:
    """Three channels, scaled by the means and deviations of ImageNet's."""
    mean = ht.Variable("mean", np.reshape([0.485, 0.456, 0.406], (3, 1, 1)), trainable=False)
    deviation = ht.Variable("deviation", np.reshape([0.229, 0.224, 0.225], (3, 1, 1)), trainable=False)
    return (ht.resize_op(grey[:, None] / 255, side) - mean) / deviation


def main() -> None:
    parser = argument_parser(__doc__, epochs=2)
    parser.add_argument("--model", default="timm/resnet18.a1_in1k", help="a name on the Hugging Face Hub, or a folder")
    parser.add_argument("--data", type=Path, help="the idx files' folder, if not Debian's or a download")
    parser.add_argument("--images", type=training.positive, default=1000, help="how many to train on, and to test on")
    parser.add_argument("--side", type=training.positive, default=64, help="to which they are resized")
    args = parser.parse_args()
    first = slice(args.images)
    train, test = (Images(images[first], labels[first]) for images, labels in ht.data.fashion_mnist(args.data))
    weights = load_file(model_file(args.model, "model.safetensors"))
    model = ResNet18(classes=10)

    def load_all_but_the_head(executor: ht.Executor) -> None:
        new_head = {f"fc.{name}": value for name, value in model.fc.state_dict(executor).items()}
        model.load_state_dict(executor, weights | new_head)

    def classify(pixels: ht.Op) -> ht.Op:
        return model(like_imagenet(pixels, args.side))

    train_and_test(classify, train, test, args, rate=0.001, prepare=load_all_but_the_head)


if __name__ == "__main__":
    training.run(main)
