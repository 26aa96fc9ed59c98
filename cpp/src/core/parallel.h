#pragma once

#include <cstdint>

namespace hetu {

/// How many forks lie between the process that loaded Hetu and this one.
int fork_generation();

constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

struct Range {
  int64_t begin = 0;
  int64_t end = 0;

  int64_t size() const { return end - begin; }
};

/// Share `part` of `count` items cut into `parts` nearly equal runs, whose borders are multiples of `step`.
Range share_of(int64_t count, int part, int parts, int64_t step = 1);

/// The parts to cut `work` into, given at least `grain` for each and at most `threads` of them.
int parts_for(int64_t work, int64_t grain, int threads);

void run_parts(int parts, void (*body)(const void* context, int part), const void* context);

/// Calls `body(part)` for each part, on up to as many threads. A result depends on the count of parts, which a kernel
/// fixes when it is prepared, and never on who computes them. `body` must not throw, or wait for another part.
template <class Body>
void parallel_parts(int parts, const Body& body) {
  if (parts == 1) body(0);
  else run_parts(parts, [](const void* context, int part) { (*static_cast<const Body*>(context))(part); }, &body);
}

/// Calls `body(range)` for each part's share of `count` items.
template <class Body>
void parallel_for(int64_t count, int parts, const Body& body) {
  parallel_parts(parts, [&](int part) { body(share_of(count, part, parts)); });
}

}  // namespace hetu
