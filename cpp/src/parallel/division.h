// How the work of one instruction is divided among a team.
#pragma once

#include <map>

#include "graph/axis_labels.h"
#include "parallel/sharding.h"

namespace hetu {

/// It starts with every worker doing all of the work.
class Division {
 public:
  Division(const Instruction& instruction, ProcessGroup team);

  const AxisLabels& labels() const { return labels_; }

  /// Cuts the labels that are still whole as `sharding` cuts that input or output, unless the workers would then no
  /// longer cover the work evenly.
  void follow_input(size_t input, const Sharding& sharding);
  void follow_output(size_t output, const Sharding& sharding);

  Sharding input(size_t input) const;
  Sharding output(size_t output) const;

  /// What a worker does of a label: from `begin` to `end`, in parts of which there are `of`.
  struct Cut {
    int64_t begin = 0;
    int64_t end = 1;
    int64_t of = 1;

    auto operator<=>(const Cut&) const = default;
  };

  Cut cut(int rank, int64_t label) const;

 private:
  using Cuts = std::map<int64_t, std::vector<Cut>>;  // by label, then by place in the team

  void follow(const Shape& labels, const Shape& shape, const Sharding& sharding);
  bool cuts_between_elements(const Cuts& cuts) const;
  bool covers_evenly(const Cuts& cuts) const;
  Sharding sharding_of(const Shape& labels, const Shape& shape) const;

  const Instruction& instruction_;
  ProcessGroup team_;
  AxisLabels labels_;
  Cuts cuts_;
};

}  // namespace hetu
