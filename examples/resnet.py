"""ResNet-18, with the parameter names of torchvision and timm."""

import hetu as ht
from hetu import nn


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        projection = nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential(*projection) if stride > 1 else nn.Sequential()

    def forward(self, x: ht.Op) -> ht.Op:
        y = ht.relu_op(self.bn1(self.conv1(x)))
        return ht.relu_op(self.bn2(self.conv2(y)) + self.downsample(x))


def stage(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(Block(inputs, outputs, stride=outputs // inputs), Block(outputs, outputs, stride=1))


class ResNet18(nn.Module):
    """ImageNet's stem shrinks each side to a quarter. With `small_images` it keeps the size."""

    def __init__(self, channels: int = 3, classes: int = 1000, width: int = 64, small_images: bool = False) -> None:
        window, stride = (3, 1) if small_images else (7, 2)
        self.conv1 = nn.Conv2d(channels, width, window, stride, padding=window // 2, bias=False)
        self.bn1 = nn.BatchNorm2d(width)
        self.maxpool = nn.Identity() if small_images else nn.MaxPool2d(3, stride=2, padding=1)
        self.layer1 = stage(width, width)
        self.layer2 = stage(width, 2 * width)
        self.layer3 = stage(2 * width, 4 * width)
        self.layer4 = stage(4 * width, 8 * width)
        self.fc = nn.Linear(8 * width, classes)

    def forward(self, x: ht.Op) -> ht.Op:
        x = self.maxpool(ht.relu_op(self.bn1(self.conv1(x))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(ht.reduce_mean_op(x, [2, 3]))
