// The threads that compute `parallel_parts`, and how those that finish early help the others.
#pragma once

#include <cstdint>

namespace hetu {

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

}  // namespace hetu
