// Works out, during specialisation, the small tensors that follow from constants and shapes alone.
#pragma once

#include "graph/typed_graph.h"

namespace hetu {

/// It holds every int64 and every double.
using KnownNumber = long double;

/// The elements of `x` in row-major order. If they depend on data, the error calls them `what`.
std::vector<KnownNumber> known_numbers(Value x, std::string_view what);

std::vector<int64_t> known_integers(Value x, std::string_view what);

/// The one element of `x`.
KnownNumber known_number(Value x, std::string_view what);

/// At most one integer for each axis that a tensor can have.
Shape known_list(Value x, std::string_view what);

}  // namespace hetu
