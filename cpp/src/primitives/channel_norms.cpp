#include "primitives/channel_norms.h"

#include "primitives/primitives.h"
#include "primitives/reduction.h"

namespace hetu {
namespace {

/// Which elements share their statistics. Sums over x are taken for each channel, and for a group norm also for each
/// sample. All other work is on those small tensors.
class ChannelGroups {
 public:
  ChannelGroups(Value x, const Attributes& attributes) : channels_(Shape::filled(x.rank(), 1)) {
    const bool by_sample = attributes.has("groups");
    channels_[0] = by_sample ? x.shape()[0] : 1;
    channels_[1] = x.shape()[1];
    const int64_t groups = by_sample ? attributes.integer("groups") : channels_[1];
    groups_ = {channels_[0], groups, 1};
    members_ = {channels_[0], groups, by_sample ? channels_[1] / groups : 1};
    // With unknown sizes only types are wanted.
    if (x.shape().is_known() && groups_.elements() > 0)
      count_ = static_cast<double>(x.shape().elements()) / static_cast<double>(groups_.elements());
  }

  /// The shape of the sums, which broadcasts over x.
  const Shape& channels() const { return channels_; }

  /// The elements of a group.
  double count() const { return count_; }

  bool has_single_channels() const { return members_[2] == 1; }

  /// From a value for each group to one for each of its channels.
  Value spread(Value statistic) const {
    if (has_single_channels()) return reshape(statistic, channels_);
    return reshape(broadcast(reshape(statistic, groups_), members_), channels_);
  }

  /// From a value for each channel to their sum for each group.
  Value total(Value of_channels) const {
    return has_single_channels() ? of_channels : sum_to(reshape(of_channels, members_), groups_);
  }

  Value mean(Value of_channels) const { return total(of_channels) / static_cast<double>(members_[2]); }

 private:
  Shape channels_;
  Shape groups_;
  Shape members_;
  double count_ = 1;
};

}  // namespace

Values spell_out_channel_norm(const Values& inputs, const Attributes& attributes) {
  const Value x = inputs[0];
  const ChannelGroups groups(x, attributes);
  Value mean = moments(x, groups.channels());
  Value variance = mean.sibling(1);
  if (!groups.has_single_channels()) {
    const Value common = groups.mean(mean);
    const Value distance = mean - groups.spread(common);
    variance = groups.mean(variance + distance * distance);
    mean = common;
  }
  const Shape shape = attributes.has("groups") ? Shape{x.shape()[0], attributes.integer("groups")} : inputs[1].shape();
  mean = reshape(mean, shape);
  variance = reshape(variance, shape);
  const Value slope = rsqrt(groups.spread(variance) + attributes.number("eps")) * along_channels(inputs[1], x);
  return {(x - groups.spread(mean)) * slope + along_channels(inputs[2], x), mean, variance};
}

Values spell_out_channel_norm_gradient(const Values& inputs, const Attributes& attributes) {
  const Value g = inputs[0];
  const ChannelGroups groups(g, attributes);
  const Value inverse = rsqrt(groups.spread(inputs[4]) + attributes.number("eps"));
  const Value scale = along_channels(inputs[2], g);
  const Value slope = inverse * scale;
  const Value centred = inputs[1] - groups.spread(inputs[3]);
  const Value centred_sums = sum_to(g * centred, groups.channels());
  const Value sums = sum_to(g, groups.channels());
  const Value unit_sums = centred_sums * inverse;
  const auto in_group = [&](Value terms) { return groups.spread(groups.total(terms * slope)) / groups.count(); };
  const Value tilt = in_group(unit_sums) * inverse;
  const Value shift = in_group(sums);
  const auto per_parameter = [&](Value terms) { return reshape(sum_to(terms, scale.shape()), inputs[2].shape()); };
  return {g * slope - shift - centred * tilt, per_parameter(unit_sums), per_parameter(sums)};
}

Value add_gradients_of_statistics(Value dx, const Backward& norm) {
  const auto arrived = [&](size_t output) { return output < norm.gradients.size() ? norm.gradients[output] : Value{}; };
  if (!arrived(1) && !arrived(2)) return dx;
  const ChannelGroups groups(dx, norm.attributes);
  if (arrived(1)) dx = dx + groups.spread(arrived(1)) / groups.count();
  if (!arrived(2)) return dx;
  return dx + (norm[0] - groups.spread(norm.output.sibling(1))) * (groups.spread(arrived(2)) * (2 / groups.count()));
}

}  // namespace hetu
