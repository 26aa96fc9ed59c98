#include <cmath>
#include <limits>

#include "cpu/kernels/normalization/activation.h"
#include "cpu/kernels/normalization/channel_work.h"
#include "cpu/kernels/normalization/normalization_kernels.h"
#include "cpu/kernels/normalization/stored_operand.h"

namespace hetu::cpu_kernels {
namespace {

template <class T>
constexpr simd::Interval<T> kUnbounded{-std::numeric_limits<T>::infinity(), std::numeric_limits<T>::infinity()};

/// The second half of a norm: from x, the factors and perhaps an addend to y. As a kernel it has those inputs.
template <class T>
class ChannelMap {
 public:
  ChannelMap(const KernelSpec& spec, WorkspaceLayout& layout, size_t addend = 2)
      : work_(spec, layout),
        activation_(spec.program, work_.tile_rows * work_.width, work_.parts, layout),
        x_(StoredOperand<T>::input(spec, 0)),
        addend_(StoredOperand<T>::input(spec, addend)),
        y_(StoredOperand<T>::first_output(spec)),
        repeated_(layout.add<T>(3 * work_.width, work_.parts)) {}

  const ChannelWork& work() const { return work_; }
  bool interprets() const { return activation_.is_interpreted(); }

  void operator()(const Launch& launch) const {
    work_.for_pieces([&](const ChannelPiece& piece, int64_t /*number*/) { run(launch, piece, launch.get<T>(1)); });
  }

  /// `of_samples` has the factors of all.
  void run(const Launch& launch, const ChannelPiece& piece, const T* of_samples) const {
    T* factors = repeated_.in(launch, piece.part);
    work_.repeat(factors, of_samples + piece.sample * 3 * work_.channels, 3);
    const simd::Interval<T> bounds = activation_.interval() != nullptr ? *activation_.interval() : kUnbounded<T>;
    const auto affine = [&](simd::StoredFloats to, int64_t place, simd::Rows rows) {
      routines_->affine(to, x_.at(launch, place), factors, addend_.at(launch, place), bounds, rows);
    };
    if (!activation_.is_interpreted()) {
      const int64_t place = work_.place_of(piece, piece.rows.begin);
      const simd::Rows rows{piece.rows.size(), work_.width};
      const simd::StoredFloats y = y_.at(launch, place);
      if (activation_.is_silu())
        routines_->affine_silu(y, x_.at(launch, place), factors, addend_.at(launch, place), rows);
      else affine(y, place, rows);
      return;
    }
    auto frame = activation_.frame(launch, piece.part);
    T* tile = activation_.tile(launch, piece.part, 0);
    work_.for_runs(piece, piece.rows, work_.tile_rows, [&](int64_t place, simd::Rows rows) {
      affine({tile}, place, rows);
      frame.bind(0, tile);
      frame.bind(1, y_.target(launch, place, tile));
      frame.run({1, rows.count * rows.width});
      y_.commit(launch, place, rows.count * rows.width, tile);
    });
  }

 private:
  const simd::ChannelRoutines<T>* routines_ = &simd::channel_routines<T>();
  ChannelWork work_;
  Activation<T> activation_;
  StoredOperand<T> x_;
  StoredOperand<T> addend_;
  StoredOperand<T> y_;
  WorkspaceLayout::Array<T> repeated_;
};

/// (x, scale, bias, addend?) to (y, mean, variance, factors?).
template <class T>
class ChannelNorm {
 public:
  ChannelNorm(const KernelSpec& spec, WorkspaceLayout& layout)
      : map_(spec, layout, 3),
        work_(map_.work()),
        x_(StoredOperand<T>::input(spec, 0)),
        first_output_(spec.inputs.size()),
        gives_factors_(spec.outputs.size() == 4),
        own_factors_(layout.add<T>(gives_factors_ ? 0 : work_.samples * 3 * work_.channels)),
        eps_(spec.attributes.number("eps")) {}

  bool interprets() const { return map_.interprets(); }

  void operator()(const Launch& launch) const {
    work_.run(launch, [&](const ChannelPiece& piece, double* moments) { add(launch, piece, moments); },
              [&](int64_t sample, Range groups, const double* moments) { conclude(launch, sample, groups, moments); },
              [&](const ChannelPiece& piece) { map_.run(launch, piece, factors_of(launch, 0)); });
  }

 private:
  T* factors_of(const Launch& launch, int64_t sample) const {
    return (gives_factors_ ? launch.get<T>(first_output_ + 3) : own_factors_.in(launch)) + sample * 3 * work_.channels;
  }

  void add(const Launch& launch, const ChannelPiece& piece, double* moments) const {
    ChannelWork::backwards(piece.rows, simd::ChannelRoutines<T>::kRun, [&](Range run) {
      routines_->moments(moments, piece.rows.end - run.end, x_.at(launch, work_.place_of(piece, run.begin)),
                         {run.size(), work_.width});
    });
  }

  void conclude(const Launch& launch, int64_t sample, Range groups, const double* moments) const {
    const T* scale = launch.get<T>(1);
    const T* bias = launch.get<T>(2);
    T* factors = factors_of(launch, sample);
    const double share = 1 / work_.elements_of_group();
    for (int64_t group = groups.begin; group < groups.end; ++group) {
      const Range channels = work_.channels_of(group);
      const double origin = moments[channels.begin];
      double distances = 0;
      double squares = 0;
      for (int64_t c = channels.begin; c < channels.end; ++c) {
        work_.for_sums(moments, c, [&](double mean, double own_squares, double count) {
          distances += count * (mean - origin);
          squares += own_squares + count * (mean - origin) * (mean - origin);
        });
      }
      const double shift = distances * share;
      const double variance = std::max(squares * share - shift * shift, 0.0);
      const double inverse = 1 / std::sqrt(variance + eps_);
      const auto center = static_cast<T>(origin + shift);
      launch.get<T>(first_output_ + 1)[sample * work_.groups + group] = center;
      launch.get<T>(first_output_ + 2)[sample * work_.groups + group] = static_cast<T>(variance);
      for (int64_t c = channels.begin; c < channels.end; ++c) {
        factors[c] = center;
        factors[work_.channels + c] = static_cast<T>(scale[c] * inverse);
        // The offset makes up for the rounding of the center.
        factors[2 * work_.channels + c] = static_cast<T>(bias[c] - (origin - center + shift) * scale[c] * inverse);
      }
    }
  }

  const simd::ChannelRoutines<T>* routines_ = &simd::channel_routines<T>();
  ChannelMap<T> map_;
  ChannelWork work_;
  StoredOperand<T> x_;
  size_t first_output_;
  bool gives_factors_;
  WorkspaceLayout::Array<T> own_factors_;
  double eps_;
};

/// (g, x, scale, mean, variance, factors?) to the gradients of x, scale and bias. Both passes apply a gate. Any other
/// activation's gradient is computed once, and waits in the memory of dx.
template <class T>
class ChannelNormGradient {
 public:
  ChannelNormGradient(const KernelSpec& spec, WorkspaceLayout& layout)
      : work_(spec, layout),
        activation_(spec.program, work_.tile_rows * work_.width, work_.parts, layout),
        g_(StoredOperand<T>::input(spec, 0)),
        x_(StoredOperand<T>::input(spec, 1)),
        dx_(StoredOperand<T>::first_output(spec)),
        first_output_(spec.inputs.size()),
        weights_(layout.add<T>(work_.samples * 3 * work_.channels)),
        terms_(layout.add<double>(work_.samples * 2 * work_.channels)),
        repeated_(layout.add<T>(6 * work_.width, work_.parts)),
        summing_parts_(parts_for(work_.samples * work_.channels, kGrain, work_.parts)),
        eps_(spec.attributes.number("eps")) {}

  bool interprets() const { return activation_.is_interpreted(); }

  void operator()(const Launch& launch) const {
    work_.run(launch, [&](const ChannelPiece& piece, double* sums) { add(launch, piece, sums); },
              [&](int64_t sample, Range groups, const double* sums) { conclude(launch, sample, groups, sums); },
              [&](const ChannelPiece& piece) { map(launch, piece); });
    parallel_for(work_.channels, summing_parts_, [&](Range channels) { sum_over_samples(launch, channels); });
  }

 private:
  static constexpr size_t kFactors = 5;

  /// Without an activation only the centers are needed.
  const T* repeat_factors(const Launch& launch, const ChannelPiece& piece) const {
    T* factors = repeated_.in(launch, piece.part);
    if (first_output_ > kFactors) {
      work_.repeat(factors, launch.get<T>(kFactors) + piece.sample * 3 * work_.channels, 3);
      return factors;
    }
    const T* centers = launch.get<T>(3) + piece.sample * work_.groups;
    if (work_.group_size > 1) {
      T* spare = factors + work_.width;
      for (int64_t group = 0; group < work_.groups; ++group)
        std::fill_n(spare + group * work_.group_size, work_.group_size, centers[group]);
      centers = spare;
    }
    work_.repeat(factors, centers, 1);
    return factors;
  }

  simd::AffineGradient<T> gradient_at(const Launch& launch, int64_t place, const T* factors) const {
    const StoredOperand<T>& g = activation_.is_interpreted() || activation_.is_silu() ? dx_ : g_;
    return {g.at(launch, place), x_.at(launch, place), factors, activation_.interval()};
  }

  void add(const Launch& launch, const ChannelPiece& piece, double* sums) const {
    const T* factors = repeat_factors(launch, piece);
    ChannelWork::backwards(piece.rows, simd::ChannelRoutines<T>::kRun, [&](Range run) {
      const int64_t place = work_.place_of(piece, run.begin);
      const simd::Rows rows{run.size(), work_.width};
      if (activation_.is_interpreted()) through_activation(launch, piece, run, factors);
      if (activation_.is_silu())
        routines_->through_silu(dx_.at(launch, place), {g_.at(launch, place), x_.at(launch, place), factors, nullptr},
                                rows);
      routines_->gradient_sums(sums, gradient_at(launch, place, factors), rows);
    });
  }

  void through_activation(const Launch& launch, const ChannelPiece& piece, Range run, const T* factors) const {
    auto frame = activation_.frame(launch, piece.part);
    T* y = activation_.tile(launch, piece.part, 0);
    T* tile = activation_.tile(launch, piece.part, 1);
    work_.for_runs(piece, run, work_.tile_rows, [&](int64_t place, simd::Rows rows) {
      const int64_t count = rows.count * rows.width;
      routines_->affine({y}, x_.at(launch, place), factors, {}, kUnbounded<T>, rows);
      frame.bind(0, y);
      frame.bind(1, g_.read(launch, place, count, tile));
      frame.bind(2, dx_.target(launch, place, tile));
      frame.run({1, count});
      dx_.commit(launch, place, count, tile);
    });
  }

  void conclude(const Launch& launch, int64_t sample, Range groups, const double* sums) const {
    const T* scale = launch.get<T>(2);
    T* weights = weights_.in(launch) + sample * 3 * work_.channels;
    double* terms = terms_.in(launch) + sample * 2 * work_.channels;
    const double share = 1 / work_.elements_of_group();
    for (int64_t group = groups.begin; group < groups.end; ++group) {
      const Range channels = work_.channels_of(group);
      const double inverse = 1 / std::sqrt(launch.get<T>(4)[sample * work_.groups + group] + eps_);
      double shift = 0;
      double slope = 0;
      for (int64_t c = channels.begin; c < channels.end; ++c) {
        double plain = 0;
        double aligned = 0;
        work_.for_sums(sums, c, [&](double first, double second, double /*count*/) {
          plain += first;
          aligned += second;
        });
        terms[2 * c] = aligned * inverse;
        terms[2 * c + 1] = plain;
        slope += scale[c] * aligned * inverse;
        shift += scale[c] * plain;
      }
      for (int64_t c = channels.begin; c < channels.end; ++c) {
        weights[c] = static_cast<T>(scale[c] * inverse);
        weights[work_.channels + c] = static_cast<T>(-slope * share * inverse * inverse);
        weights[2 * work_.channels + c] = static_cast<T>(-shift * share * inverse);
      }
    }
  }

  void map(const Launch& launch, const ChannelPiece& piece) const {
    const T* factors = repeat_factors(launch, piece);
    T* weights = repeated_.in(launch, piece.part) + 3 * work_.width;
    work_.repeat(weights, weights_.in(launch) + piece.sample * 3 * work_.channels, 3);
    const int64_t place = work_.place_of(piece, piece.rows.begin);
    routines_->gradient(dx_.at(launch, place), gradient_at(launch, place, factors), weights,
                        {piece.rows.size(), work_.width});
  }

  void sum_over_samples(const Launch& launch, Range channels) const {
    for (int64_t c = channels.begin; c < channels.end; ++c) {
      const double* terms = terms_.in(launch) + 2 * c;
      double of_scale = 0;
      double of_bias = 0;
      for (int64_t sample = 0; sample < work_.samples; ++sample, terms += 2 * work_.channels) {
        of_scale += terms[0];
        of_bias += terms[1];
      }
      launch.get<T>(first_output_ + 1)[c] = static_cast<T>(of_scale);
      launch.get<T>(first_output_ + 2)[c] = static_cast<T>(of_bias);
    }
  }

  const simd::ChannelRoutines<T>* routines_ = &simd::channel_routines<T>();
  ChannelWork work_;
  Activation<T> activation_;
  StoredOperand<T> g_;
  StoredOperand<T> x_;
  StoredOperand<T> dx_;
  size_t first_output_;
  WorkspaceLayout::Array<T> weights_;
  WorkspaceLayout::Array<double> terms_;  // each sample's, of the gradients of scale and bias
  WorkspaceLayout::Array<T> repeated_;
  int summing_parts_;
  double eps_;
};

template <template <class> class Norm>
Prepared channel_kernel(const KernelSpec& spec, std::span<const View> parameters) {
  return for_stored_operands(spec, parameters, [&]<class T>(T) {
    WorkspaceLayout layout;
    Norm<T> norm(spec, layout);
    const bool interprets = norm.interprets();
    Prepared kernel = make_kernel(std::move(norm), layout.bytes);
    return interprets ? named("Hetu's interpreter", std::move(kernel)) : std::move(kernel);
  });
}

}  // namespace

Prepared prepare_channel_norm(const KernelSpec& spec) {
  return channel_kernel<ChannelNorm>(spec, spec.inputs.subspan(1, 2));
}

Prepared prepare_channel_map(const KernelSpec& spec) { return channel_kernel<ChannelMap>(spec, {}); }

Prepared prepare_channel_norm_gradient(const KernelSpec& spec) {
  return channel_kernel<ChannelNormGradient>(spec, spec.inputs.subspan(2));
}

}  // namespace hetu::cpu_kernels
