// What must hold after every pass. A failure is a fault of Hetu's, so these throw std::logic_error.
#pragma once

#include "compile/passes.h"

namespace hetu {

void verify(const Graph& graph);
void verify(const Schedule& schedule);

}  // namespace hetu
