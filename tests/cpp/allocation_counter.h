// Counts the heap allocations of all threads and libraries, by replacing malloc and its kin. `new` goes through them.
#pragma once

#include <cstdint>

namespace hetu::test {

struct Allocations {
  int64_t calls = 0;
  int64_t bytes = 0;
};

/// Null, or why this build cannot count.
const char* why_allocations_are_not_counted();
Allocations allocations_so_far();

}  // namespace hetu::test
