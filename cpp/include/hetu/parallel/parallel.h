// How the workers of a job share the work of one process's program. See docs/parallel.md.
#pragma once

#include <cstddef>
#include <string>

namespace hetu {

/// The product of the first five is the count of workers. Those that they leave over join `data`, if that is 1.
struct Parallel {
  /// Lets the first training run choose the fastest one that fits the workers' memory.
  static Parallel automatic() { return {.is_automatic = true}; }

  /// As Python spells it.
  std::string str() const;
  bool operator==(const Parallel&) const = default;

  int data = 1;      ///< Splits the batch.
  int tensor = 1;    ///< Splits weights by columns and rows, and attention by heads.
  int pipeline = 1;  ///< Splits the layers into stages.
  int context = 1;   ///< Splits the sequence.
  int expert = 1;    ///< Splits the experts, and elsewhere the batch.

  /// What the workers that would have equal copies share out: from 1 on the optimizer's state, from 2 on the
  /// gradients too, and with 3 the weights.
  int zero = 0;

  /// The parts in which a worker takes its rows. With 0 a pipeline has up to four for each stage, and any other one.
  int micro_batches = 0;

  bool is_automatic = false;
};

/// What estimates of a step's time go by. The defaults stand for H100s in bf16, eight to a host, on 400 Gb/s links.
struct Cluster {
  double flops = 6.5e14;              ///< What one worker's large matrix products reach, in a second.
  double memory_bandwidth = 2.6e12;   ///< In bytes a second, like the next two.
  double link_bandwidth = 3.5e11;     ///< What each worker can send within its host.
  double network_bandwidth = 4.5e10;  ///< What each can send to other hosts.
  double latency = 2e-5;              ///< The seconds that any collective or message takes.
  size_t memory = size_t{72} << 30;   ///< The bytes that a plan may take on each worker.
  int workers_per_host = 8;
  bool overlaps = true;  ///< Whether weights and gradients travel at no cost to the arithmetic.
};

}  // namespace hetu
