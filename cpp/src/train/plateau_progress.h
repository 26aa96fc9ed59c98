// How the copies of a plateau schedule, which have been stepped with different values, become one again.
#pragma once

#include "hetu/train/schedules.h"

namespace hetu {

/// `all` has the `progress` of each copy in turn. It goes on from the first of those that have had the most values,
/// unless their rates differ by more than their reductions explain, as when one was set by hand.
void follow_first_copy(ReduceOnPlateauScheduler& schedule, std::span<const double> all);

}  // namespace hetu
