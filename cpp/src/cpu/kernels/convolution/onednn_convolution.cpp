// Convolution through oneDNN, on channels-last images. Filters are reordered to and from its own layout.
#include <omp.h>

#include <algorithm>
#include <cstdlib>
#include <oneapi/dnnl/dnnl.hpp>

#include "core/library_call.h"
#include "cpu/kernels/convolution/convolution.h"

namespace hetu::cpu_kernels {
namespace {

using dnnl::memory;
using Tag = memory::format_tag;
using Unknown = Convolution::Unknown;

bool switched_off() {
  const char* setting = std::getenv("HETU_ONEDNN");
  return setting != nullptr && std::string_view(setting) == "0";
}

const dnnl::engine& engine() {
  static const auto* const cpu = new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return *cpu;
}

/// oneDNN asks OpenMP how many threads to use, a setting that other libraries in the process share.
class ThreadCount {
 public:
  explicit ThreadCount(int threads) : before_(omp_get_max_threads()) { omp_set_num_threads(threads); }
  ThreadCount(const ThreadCount&) = delete;
  ThreadCount& operator=(const ThreadCount&) = delete;
  ~ThreadCount() { omp_set_num_threads(before_); }

 private:
  int before_;
};

memory::desc describe(const Shape& shape, Tag tag) {
  return {{shape.begin(), shape.end()}, memory::data_type::f32, tag};
}

memory::desc describe_filter(const Convolution& p, bool row_major) {
  const int64_t groups = p.window.groups;
  if (groups == 1) return describe(p.filter.shape, row_major ? Tag::oihw : Tag::any);
  return describe(Shape{groups, p.filter.shape[0] / groups}.followed_by(p.filter.shape.slice(1)),
                  row_major ? Tag::goihw : Tag::any);
}

// With oneDNN's own, a primitive may run only on the thread that made it.
dnnl::primitive_attr with_our_scratch() {
  dnnl::primitive_attr attributes;
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  return attributes;
}

/// Empty if oneDNN cannot do it.
dnnl::primitive_desc choose_primitive(const Convolution& p) {
  const auto pair = [](const Shape& values, int64_t less = 0) {
    return memory::dims{values[0] - less, values[1] - less};
  };
  const memory::desc x = describe(p.x.shape, Tag::nhwc);
  const memory::desc y = describe(p.y.shape, Tag::nhwc);
  const memory::desc filter = describe_filter(p, false);
  const memory::dims stride = pair(p.window.stride);
  const memory::dims gaps = pair(p.window.dilation, 1);
  const memory::dims padding = pair(p.window.padding);
  constexpr auto kDirect = dnnl::algorithm::convolution_direct;
  const dnnl::primitive_attr attributes = with_our_scratch();
  dnnl::convolution_forward::primitive_desc forward(engine(), dnnl::prop_kind::forward_training, kDirect, x, filter, y,
                                                    stride, gaps, padding, padding, attributes, true);
  if (p.unknown == Unknown::Y || !forward) return forward;
  if (p.unknown == Unknown::X) {
    return dnnl::convolution_backward_data::primitive_desc(engine(), kDirect, x, filter, y, stride, gaps, padding,
                                                           padding, forward, attributes, true);
  }
  return dnnl::convolution_backward_weights::primitive_desc(engine(), kDirect, x, filter, y, stride, gaps, padding,
                                                            padding, forward, attributes, true);
}

// These are slower than the portable kernels.
bool is_fallback(std::string_view implementation) {
  return implementation.starts_with("ref") || implementation.starts_with("gemm") ||
         implementation.starts_with("x64:gemm");
}

// oneDNN 3.2 gets this wrong for some channel counts. It is a plain matrix product, which the portable kernel is good
// at.
bool is_strided_pointwise_filter_gradient(const Convolution& p) {
  return p.unknown == Unknown::Filter && p.window.kernel == Shape{1, 1} && p.window.stride != Shape{1, 1};
}

// Its filter gradient leaves out the share of any thread that OpenMP does not grant.
bool may_lack_threads(const Convolution& p) {
  return p.threads > 1 && (omp_get_dynamic() != 0 || omp_in_parallel() != 0 || omp_get_thread_limit() < p.threads);
}

class OneDnnConvolution final : public Kernel {
 public:
  OneDnnConvolution(const Convolution& problem, const dnnl::primitive_desc& chosen)
      : p_(problem),
        convolution_(chosen.get()),
        x_(describe(p_.x.shape, Tag::nhwc)),
        y_(describe(p_.y.shape, Tag::nhwc)),
        filter_(describe_filter(p_, true)),
        packed_(p_.unknown == Unknown::Filter ? chosen.diff_weights_desc(0) : chosen.weights_desc(0)),
        scratch_(chosen.scratchpad_desc()) {
    const bool unpacks = p_.unknown == Unknown::Filter;
    const dnnl::reorder::primitive_desc reorder(engine(), unpacks ? packed_ : filter_, engine(),
                                                unpacks ? filter_ : packed_, with_our_scratch());
    reorder_ = dnnl::reorder(reorder);
    reorder_scratch_ = reorder.scratchpad_desc();
    WorkspaceLayout layout;
    packed_bytes_ = layout.add<char>(static_cast<int64_t>(packed_.get_size()));
    scratch_bytes_ = layout.add<char>(static_cast<int64_t>(std::max(scratch_.get_size(), reorder_scratch_.get_size())));
    workspace_bytes = layout.bytes;
  }

  // Memory objects hold their pointers, so each launch has its own: runs may overlap.
  void launch(const Launch& launch) const override {
    const LibraryCall call;
    const ThreadCount threads(p_.threads);
    try {
      dnnl::stream stream(engine());
      const memory filter(filter_, engine(), launch.arguments[p_.filter.argument]);
      const memory packed(packed_, engine(), packed_bytes_.in(launch));
      const auto reorder = [&](const memory& from, const memory& to) {
        reorder_.execute(stream, {{DNNL_ARG_FROM, from},
                                  {DNNL_ARG_TO, to},
                                  {DNNL_ARG_SCRATCHPAD, {reorder_scratch_, engine(), scratch_bytes_.in(launch)}}});
      };
      if (p_.unknown != Unknown::Filter) reorder(filter, packed);
      convolution_.execute(stream, {{p_.unknown == Unknown::X ? DNNL_ARG_DIFF_SRC : DNNL_ARG_SRC,
                                     {x_, engine(), launch.arguments[p_.x.argument]}},
                                    {p_.unknown == Unknown::Y ? DNNL_ARG_DST : DNNL_ARG_DIFF_DST,
                                     {y_, engine(), launch.arguments[p_.y.argument]}},
                                    {p_.unknown == Unknown::Filter ? DNNL_ARG_DIFF_WEIGHTS : DNNL_ARG_WEIGHTS, packed},
                                    {DNNL_ARG_SCRATCHPAD, {scratch_, engine(), scratch_bytes_.in(launch)}}});
      if (p_.unknown == Unknown::Filter) reorder(packed, filter);
      stream.wait();
    } catch (const dnnl::error& error) {
      fail(ErrorKind::Device, "oneDNN failed in a convolution: {}", error.what());
    }
  }

 private:
  Convolution p_;
  dnnl::primitive convolution_;
  dnnl::reorder reorder_;
  memory::desc x_;
  memory::desc y_;
  memory::desc filter_;
  memory::desc packed_;
  memory::desc scratch_;
  memory::desc reorder_scratch_;
  WorkspaceLayout::Array<char> packed_bytes_;
  WorkspaceLayout::Array<char> scratch_bytes_;
};

}  // namespace

Prepared prepare_onednn_convolution(const Convolution& problem) {
  // Its kernels index with 32 bits.
  constexpr int64_t kMaxElements = int64_t{1} << 29;
  const int64_t largest =
      std::max({problem.x.shape.elements(), problem.y.shape.elements(), problem.filter.shape.elements()});
  if (switched_off() || largest >= kMaxElements || is_strided_pointwise_filter_gradient(problem)) return nullptr;
  if (may_lack_threads(problem)) return nullptr;
  const LibraryCall call;
  const ThreadCount threads(problem.threads);
  try {
    const dnnl::primitive_desc chosen = choose_primitive(problem);
    if (!chosen || is_fallback(chosen.impl_info_str())) return nullptr;
    return named("oneDNN", std::make_unique<OneDnnConvolution>(problem, chosen));
  } catch (const dnnl::error&) {
    return nullptr;
  }
}

std::string describe_onednn() {
  const dnnl::version_t& version = *dnnl::version();
  return message("{}.{}.{}{}", version.major, version.minor, version.patch,
                 switched_off() ? ", switched off by HETU_ONEDNN=0" : "");
}

}  // namespace hetu::cpu_kernels
