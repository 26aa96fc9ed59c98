// The leaves of a graph. Names need not be unique, and equal names never share storage.
#pragma once

#include "hetu/graph/node.h"

namespace hetu {

/// An input that each run feeds, with any shape. It is converted to `dtype`; without one, floats become float32, and
/// integers and bools stay as they are.
Node placeholder(const std::string& name, std::optional<DType> dtype = std::nullopt, const Site& site = {});

/// The same, for feeds of one `shape`, where -1 is any size. The nodes that follow from it then know their types.
Node shaped_placeholder(const std::string& name, std::optional<Shape> shape, std::optional<DType> dtype = std::nullopt,
                        const Site& site = {});

/// A copy of `value`, with its dtype and shape, that is part of the graph: no checkpoint or state dict holds it.
Node constant_op(const Tensor& value, const Site& site = {});

/// State that each executor keeps, starting from a copy of `value`. The dtype follows the rule above, but that
/// trainable integers and bools become float32. A variable with an integer `dtype` is never trainable.
Node variable(const std::string& name, const Tensor& value, bool trainable = true,
              std::optional<DType> dtype = std::nullopt, const Site& site = {});

/// A new variable that starts as the variable `model` does. If that is random, it draws values of its own.
Node variable_like(const std::string& name, const Node& model, bool trainable = true,
                   std::optional<DType> dtype = std::nullopt, const Site& site = {});

/// The same, but that it draws the very values that `model` and its other copies draw in one executor.
Node variable_copy(const std::string& name, const Node& model, bool trainable = true, const Site& site = {});

}  // namespace hetu
