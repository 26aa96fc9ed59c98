// Starting a parallel region costs OpenMP some microseconds, which is much for a small step. So a run may hold its
// threads in one region from its first step to its last.
#pragma once

#include <cstdint>

namespace hetu {

void run_with_team(void (*body)(const void* context), const void* context);

/// Calls `body()` on this thread, while the others wait for its `parallel_parts`. It may throw.
template <class Body>
void with_team(const Body& body) {
  run_with_team([](const void* context) { (*static_cast<const Body*>(context))(); }, &body);
}

void run_items(int64_t count, void (*body)(const void* context, int64_t item, int part), const void* context);

/// Within one of `parallel_parts`, calls `body(item, part)` for each item in order. Cores differ in speed, so threads
/// that have finished their own parts take items from the end: a result must not depend on who computes it. `part`
/// names scratch memory that the call may use, and an item should take a microsecond or more.
template <class Body>
void offer_items(int64_t count, const Body& body) {
  run_items(count, [](const void* context, int64_t item, int part) {
    (*static_cast<const Body*>(context))(item, part);
  }, &body);
}

/// Marks a kernel that starts OpenMP regions of its own. Within `with_team` those would get one thread.
struct StartsOwnThreads {};

}  // namespace hetu
