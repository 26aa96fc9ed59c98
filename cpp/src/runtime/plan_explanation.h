#pragma once

#include "hetu/runtime/explanation.h"

namespace hetu {

struct Plan;

Explanation explanation_of(const Plan& plan);

}  // namespace hetu
